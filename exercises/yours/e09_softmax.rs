//! Softmax. Read "Keeping precision" in docs/guide/reductions.md first.
//!
//! Task: `out[row, column] = exp(x[row, column]) / (the sum of exp over that row)`. Both are
//! `[p.rows, p.columns]`. Rows have any length, and values may be as far out as 1,000 or -1,000.
//! Launch: a block of 128 threads for each row.
//! Limit: `x` is loaded at most three times, coalesced.
//!
//! `Block::reduce::<Sum>(value)` gives every thread the sum of all the threads' values, and
//! `Block::reduce::<Max>(value)` the largest. Every thread must call them, even one that has no column.
//! A kernel has no `f32::exp`: use `exp2(x * LOG2_E)`.

use crate::parameters::Matrix;
use core::f32::consts::LOG2_E;
use gpu::arch::*;
use gpu::kernel;
use gpu::reduce::{Block, Max, Sum, Team};

kernel! {
    #[launch("basic", threads = 128)]
    pub fn softmax(p: &Matrix) {
        let x = p.x.slice(block_index() * p.columns, p.columns);
        let out = p.out.slice(block_index() * p.columns, p.columns);
        todo!()
    }
}
