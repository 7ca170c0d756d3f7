//! Two tiles in shared memory, with zeros past the edges. Lanes go along the rows of both, so neither is padded.

use crate::parameters::Matmul;
use gpu::arch::*;
use gpu::{kernel, shared};

kernel! {
    #[launch("basic", threads = 1024)]
    pub fn tiled_matmul(p: &Matmul) {
        let (a_tile, b_tile) = (shared![f32; 32 * 32], shared![f32; 32 * 32]);
        let across = p.columns.div_ceil(32);
        let (y, x) = (warp(), lane());
        let (row, column) = (block_index() / across * 32 + y, block_index() % across * 32 + x);

        let mut sum = 0.0;
        for step in 0..p.depth.div_ceil(32) {
            let (a_k, b_k) = (step * 32 + x, step * 32 + y);
            let a = if row < p.rows && a_k < p.depth { p.a.get(row * p.depth + a_k) } else { 0.0 };
            let b = if b_k < p.depth && column < p.columns { p.b.get(b_k * p.columns + column) } else { 0.0 };
            a_tile.set(y * 32 + x, a);
            b_tile.set(y * 32 + x, b);
            sync_block();
            for k in 0..32 {
                sum += a_tile.get(y * 32 + k) * b_tile.get(k * 32 + x);
            }
            sync_block();
        }
        if row < p.rows && column < p.columns {
            p.out.set(row * p.columns + column, sum);
        }
    }
}
