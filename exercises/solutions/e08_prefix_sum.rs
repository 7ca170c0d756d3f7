//! A prefix sum in each warp, to which each thread adds the totals of the warps before its own.

use crate::parameters::Matrix;
use gpu::arch::*;
use gpu::{kernel, shared};

kernel! {
    #[launch("basic", threads = 256)]
    pub fn prefix_sum(p: &Matrix<u32>) {
        let (row, column) = (block_index(), thread_index());
        let value = if column < p.columns { p.x.get(row * p.columns + column) } else { 0 };

        let mut sum = value;
        for distance in [1, 2, 4, 8, 16] {
            let earlier = shuffle_up(sum, distance);
            if lane() >= distance {
                sum += earlier;
            }
        }
        let totals = shared![u32; 8];
        if lane() == WARP - 1 {
            totals.set(warp(), sum);
        }
        sync_block();
        let before: u32 = (0..warp()).map(|earlier| totals.get(earlier)).sum();
        if column < p.columns {
            p.out.set(row * p.columns + column, before + sum - value);
        }
    }
}
