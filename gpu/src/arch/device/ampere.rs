//! Asynchronous copies and the larger tensor-core instructions, from sm_80 on. `turing.rs` explains fragments.

use crate::element::{Half, Packet};
use crate::view::{Global, Shared};
use core::arch::asm;

/// Starts copying eight values, or zeros if not `valid`, in which case `from` is not read.
#[inline(always)]
pub fn copy_async(to: Shared<Half>, from: Global<Half>, valid: bool) {
    let bytes: u32 = if valid { 16 } else { 0 };
    // SAFETY: the launch promised that accesses through views are in bounds and aligned.
    unsafe {
        asm!(
            "cp.async.cg.shared.global [{}], [{}], 16, {};",
            in(reg32) to.address(), in(reg64) from.pointer::<Packet>(0), in(reg32) bytes,
        )
    };
}

/// Closes a group of this thread's copies. It may be empty.
#[inline(always)]
pub fn commit_copies() {
    // SAFETY: it touches no memory.
    unsafe { asm!("cp.async.commit_group;") };
}

/// Waits until all but the last `PENDING` of this thread's groups have arrived.
#[inline(always)]
pub fn wait_copies<const PENDING: u32>() {
    // SAFETY: it touches no memory.
    unsafe { asm!("cp.async.wait_group {};", const PENDING) };
}

/// `sums[16, 8] += a[16, 16] x b[8, 16]ᵀ`, across a warp.
///
/// The blocks of `a` are top left, bottom left, top right, bottom right; those of `b` left, right.
/// `sums` is two values of the top block, then two of the bottom one.
#[inline(always)]
pub fn mma(sums: &mut [f32; 4], a: [u32; 4], b: [u32; 2]) {
    // SAFETY: registers only.
    unsafe {
        asm!(
            "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32",
            "{{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};",
            inlateout(reg32) sums[0], inlateout(reg32) sums[1], inlateout(reg32) sums[2], inlateout(reg32) sums[3],
            in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3], in(reg32) b[0], in(reg32) b[1],
        )
    };
}

/// [`mma`] for signed bytes, `sums[16, 8] += a[16, 32] x b[8, 32]ᵀ`. Two lie where one f16 would.
#[inline(always)]
pub fn mma_int8(sums: &mut [i32; 4], a: [u32; 4], b: [u32; 2]) {
    // SAFETY: registers only.
    unsafe {
        asm!(
            "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32",
            "{{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};",
            inlateout(reg32) sums[0], inlateout(reg32) sums[1], inlateout(reg32) sums[2], inlateout(reg32) sums[3],
            in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3], in(reg32) b[0], in(reg32) b[1],
        )
    };
}
