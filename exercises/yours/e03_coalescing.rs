//! Right, but slow. Read "Coalescing" in docs/guide/memory.md first.
//!
//! Task: `out[row, column] = x[row, column] * (row + 1)`. Both are `[p.rows, p.columns]`, with element
//! `[row, column]` at index `row * p.columns + column`.
//! Launch: always 2 blocks of 64 threads.
//! Limit: loads and stores are coalesced.
//!
//! Here a thread takes a row, so at any moment the lanes of a warp are in 32 different rows. Share out the
//! work so that neighbouring threads take neighbouring elements.

use crate::parameters::Matrix;
use gpu::arch::*;
use gpu::kernel;

kernel! {
    #[launch("basic", threads = 64)]
    pub fn coalescing(p: &Matrix) {
        let mut row = block_index() * block_size() + thread_index();
        while row < p.rows {
            for column in 0..p.columns {
                let i = row * p.columns + column;
                p.out.set(i, p.x.get(i) * (row + 1) as f32);
            }
            row += grid_size() * block_size();
        }
    }
}
