//! Warp-wide tensor-core instructions, from sm_75 on.
//!
//! A *fragment* is a matrix spread over a warp. In each 8x8 block of one, lane `l` holds row `l / 4`,
//! columns `l % 4 * 2` and the next. Two f16 values share a register.

use crate::element::Half;
use crate::view::Shared;
use core::arch::asm;

macro_rules! ldmatrix {
    ($modifier:literal, $row:expr) => {{
        let (a, b, c, d);
        // SAFETY: the launch promised that accesses through views are in bounds and aligned.
        unsafe {
            asm!(
                concat!("ldmatrix.sync.aligned.m8n8.x4", $modifier, ".shared.b16 {{{}, {}, {}, {}}}, [{}];"),
                out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg32) $row.address(),
            )
        };
        [a, b, c, d]
    }};
}

/// Loads four 8x8 blocks as fragments. Lane `l` says where row `l % 8` of block `l / 8` is.
#[inline(always)]
pub fn load_matrices(row: Shared<Half>) -> [u32; 4] {
    ldmatrix!("", row)
}

/// Like [`load_matrices`], with each block transposed.
#[inline(always)]
pub fn load_matrices_transposed(row: Shared<Half>) -> [u32; 4] {
    ldmatrix!(".trans", row)
}

/// `sums[16, 8] += a[16, 8] x b[8, 8]ᵀ`, across a warp: half of an [`mma`](super::mma).
#[inline(always)]
pub fn mma_shallow(sums: &mut [f32; 4], a: [u32; 2], b: u32) {
    // SAFETY: registers only.
    unsafe {
        asm!(
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32",
            "{{{0}, {1}, {2}, {3}}}, {{{4}, {5}}}, {{{6}}}, {{{0}, {1}, {2}, {3}}};",
            inlateout(reg32) sums[0], inlateout(reg32) sums[1], inlateout(reg32) sums[2], inlateout(reg32) sums[3],
            in(reg32) a[0], in(reg32) a[1], in(reg32) b,
        )
    };
}

/// `sums[8, 8] + a[8, 16] x b[8, 16]ᵀ` of signed bytes: a quarter of an [`mma_int8`](super::mma_int8).
#[inline(always)]
pub fn mma_int8_block(mut sums: [i32; 2], a: u32, b: u32) -> [i32; 2] {
    // SAFETY: registers only.
    unsafe {
        asm!(
            "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {{{0}, {1}}}, {{{2}}}, {{{3}}}, {{{0}, {1}}};",
            inlateout(reg32) sums[0], inlateout(reg32) sums[1], in(reg32) a, in(reg32) b,
        )
    };
    sums
}
