//! Share a matmul's loads. Read "Naive" and "Tiled" in docs/guide/matmul.md first.
//!
//! Task: `out = a x b`, where `a` is `[p.rows, p.depth]`, `b` is `[p.depth, p.columns]` and `out` is
//! `[p.rows, p.columns]`. Unlike the guide's, this `b` is not transposed. No size need be a multiple of 32.
//! Launch: a block of 1,024 threads for each 32x32 tile of `out`, row by row.
//! Limit: a block loads each entry that it needs once, coalesced, and there is no bank conflict.
//!
//! This is the naive kernel, in which 32 threads load each entry. Walk along the depth in steps of 32. At each,
//! let every thread copy one entry of `a` and one of `b` into two shared tiles, and then multiply from those.

use crate::parameters::Matmul;
use gpu::arch::*;
use gpu::{kernel, shared};

kernel! {
    #[launch("basic", threads = 1024)]
    pub fn tiled_matmul(p: &Matmul) {
        let across = p.columns.div_ceil(32);
        let (y, x) = (warp(), lane());
        let (row, column) = (block_index() / across * 32 + y, block_index() % across * 32 + x);
        if row < p.rows && column < p.columns {
            let mut sum = 0.0;
            for k in 0..p.depth {
                sum += p.a.get(row * p.depth + k) * p.b.get(k * p.columns + column);
            }
            p.out.set(row * p.columns + column, sum);
        }
    }
}
