//! Threads stride over the elements, not the rows, so a warp's 32 are side by side.

use crate::parameters::Matrix;
use gpu::arch::*;
use gpu::kernel;

kernel! {
    #[launch("basic", threads = 64)]
    pub fn coalescing(p: &Matrix) {
        let mut i = block_index() * block_size() + thread_index();
        while i < p.rows * p.columns {
            let row = i / p.columns;
            p.out.set(i, p.x.get(i) * (row + 1) as f32);
            i += grid_size() * block_size();
        }
    }
}
