//! What lets one kernel serve two generations of tensor cores, and three formats of numbers.
//!
//! Copies, swizzles and `ldmatrix` only move bytes. So a kernel moves every operand as f16, where two
//! bytes take the place of one, and its [`Format`] decides how they are multiplied.

use crate::arch::hopper::Accumulator;
use crate::arch::{self, unpack_halves};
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

    /// A sum with its row's scale, and with the word that the epilogue holds as its column's bias.
    fn affine(sum: Self::Sum, row_scale: f32, column: f32) -> f32;
}

impl Format for Half {
    type Sum = f32;

    #[inline(always)]
    fn affine(sum: f32, row_scale: f32, bias: f32) -> f32 {
        sum * row_scale + bias
    }
}

impl Format for Fp8 {
    type Sum = f32;

    /// Each column has a scale too. It shares the bias's word, as two f16 values, so that the epilogue needs
    /// no more shared memory.
    #[inline(always)]
    fn affine(sum: f32, row_scale: f32, column: f32) -> f32 {
        let (column_scale, bias) = unpack_halves(column.to_bits());
        sum * row_scale * column_scale + bias
    }
}

impl Format for i8 {
    type Sum = i32;

    #[inline(always)]
    fn affine(sum: i32, row_scale: f32, column: f32) -> f32 {
        Fp8::affine(sum as f32, row_scale, column)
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
