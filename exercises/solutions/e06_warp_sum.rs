//! Each lane adds up its share, and five shuffles give all of them the total.

use crate::parameters::Matrix;
use gpu::arch::*;
use gpu::kernel;

kernel! {
    #[launch("basic", threads = 128)]
    pub fn warp_sum(p: &Matrix) {
        let row = block_index() * (block_size() / WARP) + warp();
        // A whole warp leaves together, so no shuffle is left waiting.
        if row >= p.rows {
            return;
        }
        let (mut sum, mut column) = (0.0, lane());
        while column < p.columns {
            sum += p.x.get(row * p.columns + column);
            column += WARP;
        }
        for mask in [1, 2, 4, 8, 16] {
            sum += shuffle_xor(sum, mask);
        }
        if lane() == 0 {
            p.out.set(row, sum);
        }
    }
}
