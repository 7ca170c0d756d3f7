//! Multiply on tensor cores. Read "Fragments" in docs/guide/matmul.md first.
//!
//! Task: `out = a x bᵀ`, where `a` is `[rows, p.depth]` of f16, `b` is `[p.columns, p.depth]` of f16, and `out`
//! is `[rows, p.columns]` of f32. The rows and the depth are multiples of 16, and the columns of 8.
//! Launch: a block of one warp for each tile of `out` of 16 rows and 8 columns, row by row.
//! Limit: a warp loads each pair of values that it needs once, in one load.
//!
//! For each 16 of the depth, load this lane's four registers of `a` and two of `b`, and call
//! `mma(&mut sums, a, b)`. A register holds two neighbouring f16 values: `p.a.load::<u32>(index)` reads
//! elements `index` and `index + 1`. At the end, store each of the four sums where the guide's picture puts it.

use crate::parameters::HalfMatmul;
use gpu::arch::*;
use gpu::kernel;

kernel! {
    #[launch("ampere", threads = 32)]
    pub fn mma_matmul(p: &HalfMatmul) {
        let across = p.columns / 8;
        let (top, left) = (block_index() / across * 16, block_index() % across * 8);
        let mut sums = [0.0; 4];
        todo!()
    }
}
