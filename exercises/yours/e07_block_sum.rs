//! Add up a row with a block. Read "In a block" in docs/guide/reductions.md first.
//!
//! Task: `out[row]` is the sum of that row of `x`, which is `[p.rows, p.columns]`. Rows have any length.
//! Launch: a block of 256 threads, which is 8 warps, for each row.
//! Limit: loads are coalesced, and the warps meet in shared memory.
//!
//! Let each thread add up every 256th element, and each warp combine its sums as in the exercise before.
//! Shuffles do not reach another warp, so leave the 8 results in a `shared![f32; 8]` and add them up from there.
//! Write it out this once: from exercise 9 on you have `Block::reduce`.

use crate::parameters::Matrix;
use gpu::arch::*;
use gpu::{kernel, shared};

kernel! {
    #[launch("basic", threads = 256)]
    pub fn block_sum(p: &Matrix) {
        let row = block_index();
        todo!()
    }
}
