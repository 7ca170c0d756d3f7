//! The hardware: the only place with `asm!`.
//!
//! `device` wraps each instruction once. `simulated` gives the same names the same meaning on the
//! CPU, so a kernel that sticks to them runs on both. [`hopper`] runs on the GPU alone.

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
