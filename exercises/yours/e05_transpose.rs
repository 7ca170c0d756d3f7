//! Transpose through shared memory. Read all of docs/guide/memory.md first.
//!
//! Task: `out[column, row] = x[row, column]`. `x` is `[p.rows, p.columns]`, and `out` is `[p.columns, p.rows]`.
//! Launch: a block of 1,024 threads for each 32x32 tile of `x`, row by row. Tiles may overhang its edges.
//! Limit: loads and stores are coalesced, and there is no bank conflict.
//!
//! This kernel reads along a row but writes down a column. Copy the tile into a `shared![f32; N]`, and then
//! let each warp read a column of that, which is a row of `out`. In the second half a thread moves another
//! element than in the first, so it needs another test of the edges.

use crate::parameters::Matrix;
use gpu::arch::*;
use gpu::{kernel, shared};

kernel! {
    #[launch("basic", threads = 1024)]
    pub fn transpose(p: &Matrix) {
        let across = p.columns.div_ceil(32);
        let (top, left) = (block_index() / across * 32, block_index() % across * 32);
        let (y, x) = (warp(), lane());
        if top + y < p.rows && left + x < p.columns {
            p.out.set((left + x) * p.rows + top + y, p.x.get((top + y) * p.columns + left + x));
        }
    }
}
