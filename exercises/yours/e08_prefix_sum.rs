//! Running totals, in parallel. Read docs/guide/prefix-sums.md as far as "Over a grid" first.
//!
//! Task: `out[row, column]` is the sum of the elements before `x[row, column]` in its row, so `3 1 4 1`
//! becomes `0 3 4 8`. Both are `[p.rows, p.columns]` of `u32`, and a row has at most 256 elements.
//! Launch: a block of 256 threads, which is 8 warps, for each row.
//! Limit: each element is loaded once, coalesced.
//!
//! Give each thread one element, or 0 if it is past the row's end. Sum within each warp first:
//! `shuffle_up(value, distance)` gives the `value` of the lane that far back, or your own if there is none.
//! Then add the totals of the warps before yours, by way of shared memory.

use crate::parameters::Matrix;
use gpu::arch::*;
use gpu::{kernel, shared};

kernel! {
    #[launch("basic", threads = 256)]
    pub fn prefix_sum(p: &Matrix<u32>) {
        let (row, column) = (block_index(), thread_index());
        todo!()
    }
}
