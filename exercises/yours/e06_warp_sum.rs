//! Add up a row with a warp. Read "In a warp" in docs/guide/reductions.md first.
//!
//! Task: `out[row]` is the sum of that row of `x`, which is `[p.rows, p.columns]`. Rows have any length.
//! Launch: a warp for each row, in blocks of 4 warps. The last block may have warps to spare.
//! Limit: loads are coalesced, and shared memory is not used.
//!
//! Let each lane add up every 32nd element. Then combine the 32 sums: `shuffle_xor(value, mask)` gives the
//! `value` of lane `lane() ^ mask`, and all 32 lanes must call it together. One lane writes the result.

use crate::parameters::Matrix;
use gpu::arch::*;
use gpu::kernel;

kernel! {
    #[launch("basic", threads = 128)]
    pub fn warp_sum(p: &Matrix) {
        let row = block_index() * (block_size() / WARP) + warp();
        todo!()
    }
}
