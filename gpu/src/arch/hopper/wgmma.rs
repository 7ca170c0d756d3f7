//! Warpgroup matrix multiplication: asynchronous, 64 rows at a time, straight from shared memory.
//!
//! Each warp of the four holds 16 rows of the sums, as the fragments that `mma` would give.

#[cfg(not(target_os = "cuda"))]
use crate::arch::simulated::hopper::Numbers;
use crate::arch::Word;
use crate::element::{Fp8, Half};
use crate::registers::Registers;
use crate::view::Shared;
use core::marker::PhantomData;

/// The values in a *panel*: 64 rows of 64. A tile with more columns has 64 rows, and is a row of panels.
pub const PANEL: u32 = 64 * 64;

/// A tile in shared memory as wgmma names it: rows of 64 values, laid out as [`swizzled`] says, from
/// an address that is a multiple of 1024. Two values of an 8-bit format `F` count as one.
#[derive(Clone, Copy)]
pub struct Descriptor<F = Half>(u32, PhantomData<F>);

impl Descriptor {
    /// The tile that starts at `tile`.
    #[inline(always)]
    pub fn new(tile: Shared<Half>) -> Self {
        Self(tile.address() >> 4 & 0x3fff, PhantomData)
    }

    /// The same tile, read as another format.
    #[inline(always)]
    pub fn cast<F>(self) -> Descriptor<F> {
        Descriptor(self.0, PhantomData)
    }
}

impl<F: Copy> Descriptor<F> {
    /// The part from `row` and `column`, a multiple of 16. The swizzle goes by address, so any row will do.
    #[inline(always)]
    pub fn at(self, row: u32, column: u32) -> Self {
        Self(self.0 + row * 8 + column / 64 * (PANEL / 8) + column % 64 / 8, PhantomData)
    }

    #[inline(always)]
    fn bits(self) -> u64 {
        const SWIZZLE_128_BYTES: u64 = 1 << 62;
        const EIGHT_ROWS_APART: u64 = (1024 >> 4) << 32;
        SWIZZLE_128_BYTES | EIGHT_ROWS_APART | self.0 as u64
    }

    /// [`Self::bits`], for one instruction that reads so many `columns`, perhaps from several panels.
    #[inline(always)]
    fn bits_across(self, columns: u32) -> u64 {
        const PANELS_APART: u64 = ((2 * PANEL as u64) >> 4) << 16;
        self.bits() | if columns > 64 { PANELS_APART } else { 0 }
    }
}

/// Where a tile keeps the eight values from (`row`, `8 * chunk`): TMA's 128-byte swizzle, which
/// spreads each column over all the banks.
#[inline(always)]
pub fn swizzled(row: u32, chunk: u32) -> u32 {
    row * 64 + (chunk ^ (row % 8)) * 8
}

/// [`swizzled`], in a row of panels.
#[inline(always)]
pub fn in_panels(row: u32, chunk: u32) -> u32 {
    chunk / 8 * PANEL + swizzled(row, chunk % 8)
}

/// The block's dynamic shared memory from its first multiple of 1024 bytes. Ask for that much more.
#[inline(always)]
pub fn shared_tiles() -> Shared<Half> {
    let all = Shared::<u8>::dynamic();
    all.at(all.address().wrapping_neg() % 1024).cast()
}

/// A thread's share of a 64xN matrix of sums: one fragment for each eight columns.
pub type Sums<const FRAGMENTS: usize, Sum = f32> = Registers<[Sum; 4], FRAGMENTS>;

/// What wgmma adds up in: f32 for floats, and i32 for signed bytes.
pub trait Accumulator: Word {
    /// [`pin`] for one fragment.
    fn pin(fragment: &mut [Self; 4]);
    /// [`unset`] for one fragment.
    fn unset(fragment: &mut [Self; 4]);
}

macro_rules! accumulators {
    ($($Sum:ty),*) => {$(
        impl Accumulator for $Sum {
            #[inline(always)]
            fn pin([a, b, c, d]: &mut [$Sum; 4]) {
                ptx!("// {} {} {} {}", inlateout(reg32) *a, inlateout(reg32) *b, inlateout(reg32) *c, inlateout(reg32) *d);
            }

            #[inline(always)]
            fn unset([a, b, c, d]: &mut [$Sum; 4]) {
                ptx!("// {} {} {} {}", out(reg32) *a, out(reg32) *b, out(reg32) *c, out(reg32) *d);
            }
        }
    )*};
}
accumulators!(f32, i32);

/// The sizes of [`Sums`] that have an instruction for operands of format `F`.
pub trait Multiply<F = Half> {
    /// Starts `self = a[64, 16] x b[N, 16]ᵀ`, plus the old `self` if `accumulate`.
    fn multiply(&mut self, a: Descriptor<F>, b: Descriptor<F>, accumulate: bool);
}

/// `asm!` wants each register named, so this lists them, four for each fragment.
macro_rules! multiply {
    ($($fragments:literal: $shape:literal $rest:tt)*) => {$(
        multiply!(@for Half, f32, Half, $fragments, $shape, "k16.f32.f16.f16", ", 1, 1, 0, 0", $rest);
        multiply!(@for i8, i32, Int8, $fragments, $shape, "k32.s32.s8.s8", "", $rest);
        multiply!(@for Fp8, f32, Fp8, $fragments, $shape, "k32.f32.e4m3.e4m3", ", 1, 1", $rest);
    )*};
    (@for $F:ty, $Sum:ty, $numbers:ident, $fragments:literal, $shape:literal, $types:literal, $scales:literal, [$($i:tt)*]) => {
        impl Multiply<$F> for Sums<$fragments, $Sum> {
            #[inline(always)]
            #[cfg_attr(not(target_os = "cuda"), track_caller)]
            fn multiply(&mut self, a: Descriptor<$F>, b: Descriptor<$F>, accumulate: bool) {
                let d = &mut self.0;
                ptx!(
                    "{{ .reg .pred p; setp.ne.u32 p, {accumulate}, 0;",
                    concat!("wgmma.mma_async.sync.aligned.", $shape, $types),
                    concat!("{{{}, {}, {}, {}", $(multiply!(@operands $i),)* "}}, {a}, {b}, p", $scales, "; }}"),
                    inlateout(reg32) d[0][0], inlateout(reg32) d[0][1],
                    inlateout(reg32) d[0][2], inlateout(reg32) d[0][3],
                    $(
                        inlateout(reg32) d[$i][0], inlateout(reg32) d[$i][1],
                        inlateout(reg32) d[$i][2], inlateout(reg32) d[$i][3],
                    )*
                    a = in(reg64) a.bits(), b = in(reg64) b.bits(), accumulate = in(reg32) accumulate as u32,
                );
                simulate!(multiply(d, [a.bits(), b.bits()], Numbers::$numbers, accumulate));
            }
        }
    };
    (@operands $i:tt) => { ", {}, {}, {}, {}" };
}

multiply! {
    2: "m64n16" [1]
    8: "m64n64" [1 2 3 4 5 6 7]
    16: "m64n128" [1 2 3 4 5 6 7 8 9 10 11 12 13 14 15]
    24: "m64n192" [1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23]
    32: "m64n256" [1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31]
}

/// The sizes of [`Sums`] that have an instruction whose left operand is in registers.
pub trait MultiplyFragment {
    /// Starts `self += a[64, 16] x b[16, N]`, with `a` laid out as for `mma`. `b` is not transposed.
    fn multiply_fragment(&mut self, a: [u32; 4], b: Descriptor);
}

macro_rules! multiply_fragment {
    ($($fragments:literal: $shape:literal [$($i:tt)*])*) => {$(
        impl MultiplyFragment for Sums<$fragments> {
            #[inline(always)]
            #[cfg_attr(not(target_os = "cuda"), track_caller)]
            fn multiply_fragment(&mut self, a: [u32; 4], b: Descriptor) {
                let (d, b) = (&mut self.0, b.bits_across(8 * $fragments));
                ptx!(
                    concat!("wgmma.mma_async.sync.aligned.", $shape, "k16.f32.f16.f16"),
                    concat!("{{{}, {}, {}, {}", $(multiply!(@operands $i),)* "}}, {{{}, {}, {}, {}}}, {}, 1, 1, 1, 1;"),
                    inlateout(reg32) d[0][0], inlateout(reg32) d[0][1],
                    inlateout(reg32) d[0][2], inlateout(reg32) d[0][3],
                    $(
                        inlateout(reg32) d[$i][0], inlateout(reg32) d[$i][1],
                        inlateout(reg32) d[$i][2], inlateout(reg32) d[$i][3],
                    )*
                    in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3], in(reg64) b,
                );
                simulate!(multiply_fragment(d, a, b));
            }
        }
    )*};
}

multiply_fragment! {
    8: "m64n64" [1 2 3 4 5 6 7]
    10: "m64n80" [1 2 3 4 5 6 7 8 9]
}

/// Opens a group of multiplications: what was written to their registers so far is what they read.
#[inline(always)]
#[cfg_attr(not(target_os = "cuda"), track_caller)]
pub fn begin_multiplies() {
    ptx!("wgmma.fence.sync.aligned;");
    simulate!(begin_multiplies());
}

/// Closes a group of multiplications.
#[inline(always)]
#[cfg_attr(not(target_os = "cuda"), track_caller)]
pub fn commit_multiplies() {
    ptx!("wgmma.commit_group.sync.aligned;");
    simulate!(commit_multiplies());
}

/// Waits until all but the last `PENDING` groups have finished.
#[inline(always)]
#[cfg_attr(not(target_os = "cuda"), track_caller)]
pub fn wait_multiplies<const PENDING: u32>() {
    ptx!("wgmma.wait_group.sync.aligned {};", const PENDING);
    simulate!(wait_multiplies(PENDING));
}

/// Emits nothing, but keeps the compiler from moving arithmetic on `sums` across this point.
///
/// It takes a multiplication's results for ready at once, so this goes after the wait for them.
#[inline(always)]
#[cfg_attr(not(target_os = "cuda"), track_caller)]
pub fn pin<const FRAGMENTS: usize, Sum: Accumulator>(sums: &mut Sums<FRAGMENTS, Sum>) {
    unroll!(for i in 0..FRAGMENTS as u32 {
        Sum::pin(&mut sums[i]);
    });
    simulate!(pin(&mut sums.0));
}

/// Sums with whatever their registers hold, for a multiplication that does not accumulate.
#[inline(always)]
pub fn unset<const FRAGMENTS: usize, Sum: Accumulator>() -> Sums<FRAGMENTS, Sum> {
    let mut sums = Sums::splat([Sum::from_word(0); 4]);
    unroll!(for i in 0..FRAGMENTS as u32 {
        Sum::unset(&mut sums[i]);
    });
    simulate!(unset(&mut sums.0));
    sums
}
