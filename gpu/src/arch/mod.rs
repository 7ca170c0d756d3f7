//! The hardware: the only place with `asm!`.
//!
//! `device` wraps each instruction once. `simulated` gives the same names the same meaning on the
//! CPU, so a kernel that sticks to them runs on both. [`hopper`] has both meanings in each function.

#[cfg(target_os = "cuda")]
mod device;
pub mod hopper;
#[cfg(not(target_os = "cuda"))]
pub mod simulated;

#[cfg(target_os = "cuda")]
pub use device::*;
#[cfg(not(target_os = "cuda"))]
pub use simulated::instructions::*;

/// The threads in a warp.
pub const WARP: u32 = 32;

/// A value that fills one 32-bit register, so that a shuffle can carry it.
pub trait Word: Copy {
    /// The register's bits.
    fn to_word(self) -> u32;
    /// The value with these bits.
    fn from_word(word: u32) -> Self;
}

macro_rules! words {
    ($($T:ty: $to_word:expr, $from_word:expr;)*) => {$(
        impl Word for $T {
            #[inline(always)]
            fn to_word(self) -> u32 {
                $to_word(self)
            }

            #[inline(always)]
            fn from_word(word: u32) -> Self {
                $from_word(word)
            }
        }
    )*};
}

words! {
    f32: f32::to_bits, f32::from_bits;
    u32: core::convert::identity, core::convert::identity;
    i32: |value: i32| value as u32, |word: u32| word as i32;
}

/// This thread's place in its warp.
#[inline(always)]
pub fn lane() -> u32 {
    thread_index() % WARP
}

/// This warp's place in its block.
#[inline(always)]
pub fn warp() -> u32 {
    thread_index() / WARP
}

/// [`warp`], by way of a shuffle. That tells ptxas that a warp's lanes agree, so it can keep whatever
/// follows from it in uniform registers. All 32 lanes must call it.
#[inline(always)]
pub fn uniform_warp() -> u32 {
    shuffle(warp(), 0)
}

/// [`select`] for integers.
#[inline(always)]
pub fn select_word(condition: bool, a: u32, b: u32) -> u32 {
    select(condition, f32::from_bits(a), f32::from_bits(b)).to_bits()
}
