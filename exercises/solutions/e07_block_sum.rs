//! Threads meet in their warps by shuffles, and the warps meet in shared memory.

use crate::parameters::Matrix;
use gpu::arch::*;
use gpu::{kernel, shared};

const WARPS: u32 = 8;

kernel! {
    #[launch("basic", threads = 256)]
    pub fn block_sum(p: &Matrix) {
        let (row, of_warps) = (block_index(), shared![f32; WARPS]);
        let (mut sum, mut column) = (0.0, thread_index());
        while column < p.columns {
            sum += p.x.get(row * p.columns + column);
            column += block_size();
        }
        for mask in [1, 2, 4, 8, 16] {
            sum += shuffle_xor(sum, mask);
        }
        if lane() == 0 {
            of_warps.set(warp(), sum);
        }
        sync_block();
        if thread_index() == 0 {
            p.out.set(row, (0..WARPS).map(|warp| of_warps.get(warp)).sum());
        }
    }
}
