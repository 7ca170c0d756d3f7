//! What lets one kernel serve two generations of tensor cores, and three formats of numbers.
//!
//! Copies, swizzles and `ldmatrix` only move bytes. So a kernel moves every operand as f16, where two
//! bytes take the place of one, and its [`Format`] decides how they are multiplied.

use crate::arch::hopper::Accumulator;
use crate::arch::{self, pack_halves, unpack_halves};
use crate::element::{Fp8, Half};

/// The GPUs that a kernel is compiled for. It is a constant there, so tests of it fold away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    /// sm_75: small `mma` instructions, copies by way of registers, and 64 KB of shared memory.
    Turing,
    /// sm_80: asynchronous copies, and room for more of them to be under way.
    Ampere,
}

/// The numbers that tensor cores multiply.
pub trait Format: Copy {
    /// What their products add up in.
    type Sum: Accumulator;
    /// Whether its products err so much more than f16 does that the epilogue may calculate in f16.
    const IS_ROUGH: bool = false;

    /// Rearranges two neighbouring columns' biases for [`Self::affine`], once for all of a tile's rows.
    #[inline(always)]
    fn pair_up(biases: [f32; 2]) -> [f32; 2] {
        biases
    }

    /// Two neighbouring sums with their row's scale and their columns' biases, as a pair of f16.
    fn affine(sums: [Self::Sum; 2], row_scale: f32, biases: [f32; 2]) -> u32;
}

impl Format for Half {
    type Sum = f32;

    #[inline(always)]
    fn affine([a, b]: [f32; 2], row_scale: f32, [left, right]: [f32; 2]) -> u32 {
        pack_halves(a * row_scale + left, b * row_scale + right)
    }
}

/// In eight bits, each column has a scale too. It shares the bias's word, as two f16 values, so that the epilogue
/// needs no more shared memory.
impl Format for Fp8 {
    type Sum = f32;

    #[inline(always)]
    fn affine([a, b]: [f32; 2], row_scale: f32, [left, right]: [f32; 2]) -> u32 {
        let finish = |sum: f32, column: f32| {
            let (column_scale, bias) = unpack_halves(column.to_bits());
            sum * row_scale * column_scale + bias
        };
        pack_halves(finish(a, left), finish(b, right))
    }
}

/// Sums of bytes are divided by this to fit into f16, and their columns' scales make up for it. After a layernorm,
/// they are at most 127 times the depth.
const SHRINK: f32 = 1024.0;

/// Its columns are as [`Fp8`]'s. Its tiles are done in half the time of f16's, so the epilogue has to be quick.
impl Format for i8 {
    type Sum = i32;
    const IS_ROUGH: bool = true;

    /// Both scales in one word, and both biases in the other.
    #[inline(always)]
    fn pair_up([left, right]: [f32; 2]) -> [f32; 2] {
        let halves = |order| arch::pick_bytes(left.to_bits(), right.to_bits(), order);
        let scales = arch::multiply_halves(halves(0x5410), pack_halves(SHRINK, SHRINK));
        [f32::from_bits(scales), f32::from_bits(halves(0x7632))]
    }

    #[inline(always)]
    fn affine([a, b]: [i32; 2], row_scale: f32, [scales, biases]: [f32; 2]) -> u32 {
        let factor = row_scale * (1.0 / SHRINK);
        let sums = pack_halves(a as f32 * factor, b as f32 * factor);
        arch::multiply_add_halves(sums, scales.to_bits(), biases.to_bits())
    }
}

/// The formats that every [`Generation`] has.
pub trait Mma: Format {
    /// [`arch::mma`], or the same in as many smaller instructions as `generation` needs.
    fn mma(generation: Generation, sums: &mut [Self::Sum; 4], a: [u32; 4], b: [u32; 2]);
}

impl Mma for Half {
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    fn mma(generation: Generation, sums: &mut [f32; 4], a: [u32; 4], b: [u32; 2]) {
        if generation == Generation::Ampere {
            return arch::mma(sums, a, b);
        }
        arch::mma_shallow(sums, [a[0], a[1]], b[0]);
        arch::mma_shallow(sums, [a[2], a[3]], b[1]);
    }
}

impl Mma for i8 {
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    fn mma(generation: Generation, sums: &mut [i32; 4], a: [u32; 4], b: [u32; 2]) {
        if generation == Generation::Ampere {
            return arch::mma_int8(sums, a, b);
        }
        unroll!(for block in 0..4 {
            let (down, deep) = (block as usize % 2, block as usize / 2);
            [sums[2 * down], sums[2 * down + 1]] =
                arch::mma_int8_block([sums[2 * down], sums[2 * down + 1]], a[block as usize], b[deep]);
        });
    }
}
