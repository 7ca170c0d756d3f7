//! The types that tensors store. Arithmetic is in f32, unless its name says halves.

use crate::arch;
use crate::registers::Registers;
use crate::view::{Space, View};
use glam::Vec4;

/// Eight consecutive elements, widened to f32. In memory as f16 they are a [`Packet`].
pub type Chunk = Registers<f32, 8>;

/// An IEEE binary16 value.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Half(pub u16);

/// An 8-bit float, E4M3: a sign, four bits of exponent and three of fraction. It has no infinity.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Fp8(pub u8);

impl Fp8 {
    /// The largest magnitude.
    pub const LARGEST: f32 = 448.0;
}

/// A colour sample. The byte `p` stands for `(p - 128) / 128`, which f16 holds exactly.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Pixel(pub u8);

/// Eight f16 values as four pairs: one 128-bit access.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(16))]
pub struct Packet(pub [u32; 4]);

impl Packet {
    /// Eight zeros.
    pub const ZERO: Self = Self([0; 4]);

    /// Rounds to f16.
    #[inline(always)]
    pub fn narrow(values: Chunk) -> Self {
        let pair = |i: u32| arch::pack_halves(values[i], values[i + 1]);
        Self([pair(0), pair(2), pair(4), pair(6)])
    }

    /// Converts to f32.
    #[inline(always)]
    pub fn widen(self) -> Chunk {
        let pair = |i: usize| arch::unpack_halves(self.0[i]);
        let ((a, b), (c, d), (e, f), (g, h)) = (pair(0), pair(1), pair(2), pair(3));
        Registers([a, b, c, d, e, f, g, h])
    }

    /// Rounds to FP8, with the first value in the lowest byte.
    #[inline(always)]
    pub fn to_fp8(self) -> u64 {
        let [a, b, c, d] = self.0;
        arch::halves_to_fp8(a, b) as u64 | (arch::halves_to_fp8(c, d) as u64) << 32
    }

    /// The eight sums, each rounded to f16.
    #[inline(always)]
    pub fn plus(self, other: Self) -> Self {
        let pair = |i: usize| arch::add_halves(self.0[i], other.0[i]);
        Self([pair(0), pair(1), pair(2), pair(3)])
    }

    /// The sum of the eight squares, in f32.
    #[inline(always)]
    pub fn sum_of_squares(self) -> f32 {
        let (values, mut sum) = (self.widen(), 0.0);
        unroll!(for i in 0..8 {
            sum += values[i] * values[i];
        });
        sum
    }
}

/// A type that kernels read.
pub trait Element: Copy + 'static {
    /// The value that it stands for.
    fn to_f32(self) -> f32;
    /// Reads elements `index..index + 8`, with vector loads. `index` is a multiple of 8.
    fn load_chunk(view: View<Self, impl Space>, index: u32) -> Chunk;
}

/// A type that kernels read and write.
pub trait Float: Element {
    /// What ends the name of a generic kernel's entry for this type.
    const SUFFIX: &'static str;
    /// Whether the GPU's fast approximations, good to 11 bits, lose nothing that the type would keep.
    const COARSE: bool;

    /// Rounds to nearest.
    fn from_f32(value: f32) -> Self;
    /// Writes elements `index..index + 8`, with 128-bit stores. `index` is a multiple of 8.
    fn store_chunk(view: View<Self, impl Space>, index: u32, values: Chunk);
}

impl Element for f32 {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        self
    }

    #[inline(always)]
    fn load_chunk(view: View<Self, impl Space>, index: u32) -> Chunk {
        let (low, high): (Vec4, Vec4) = (view.load(index), view.at(4).load(index));
        Registers([low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w])
    }
}

impl Float for f32 {
    const SUFFIX: &'static str = "_f32";
    const COARSE: bool = false;

    #[inline(always)]
    fn from_f32(value: f32) -> Self {
        value
    }

    #[inline(always)]
    fn store_chunk(view: View<Self, impl Space>, index: u32, v: Chunk) {
        view.store(index, Vec4::new(v[0], v[1], v[2], v[3]));
        view.at(4).store(index, Vec4::new(v[4], v[5], v[6], v[7]));
    }
}

impl Element for Half {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        arch::half_to_f32(self.0)
    }

    #[inline(always)]
    fn load_chunk(view: View<Self, impl Space>, index: u32) -> Chunk {
        view.load::<Packet>(index).widen()
    }
}

impl Float for Half {
    const SUFFIX: &'static str = "_f16";
    const COARSE: bool = true;

    #[inline(always)]
    fn from_f32(value: f32) -> Self {
        Self(arch::f32_to_half(value))
    }

    #[inline(always)]
    fn store_chunk(view: View<Self, impl Space>, index: u32, values: Chunk) {
        view.store(index, Packet::narrow(values));
    }
}

impl Element for Pixel {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        (self.0 as f32 - 128.0) / 128.0
    }

    #[inline(always)]
    fn load_chunk(view: View<Self, impl Space>, index: u32) -> Chunk {
        Self::halves(view.load(index)).widen()
    }
}

impl Pixel {
    /// Eight samples as f16, from their bytes, the first in the lowest.
    #[inline(always)]
    pub fn halves(bytes: u64) -> Packet {
        // As the low mantissa bits of 8.0 a byte counts 128ths, which saves a slow conversion.
        const EIGHTS: u32 = 0x4800_4800;
        const MINUS_NINES: u32 = 0xc880_c880;
        let pair = |i: u32| {
            let (four, order) = ((bytes >> (i / 2 * 32)) as u32, if i % 2 == 0 { 0x7150 } else { 0x7352 });
            arch::add_halves(arch::pick_bytes(four, EIGHTS, order), MINUS_NINES)
        };
        Packet([pair(0), pair(1), pair(2), pair(3)])
    }
}
