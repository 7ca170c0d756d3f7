//! The tile is turned in shared memory, so the lanes go along a row of `x` and then along a row of `out`.

use crate::parameters::Matrix;
use gpu::arch::*;
use gpu::{kernel, shared};

/// One spare element a row puts a column of the tile in 32 different banks.
const PITCH: u32 = 33;

kernel! {
    #[launch("basic", threads = 1024)]
    pub fn transpose(p: &Matrix) {
        let tile = shared![f32; 32 * PITCH];
        let across = p.columns.div_ceil(32);
        let (top, left) = (block_index() / across * 32, block_index() % across * 32);
        let (y, x) = (warp(), lane());
        if top + y < p.rows && left + x < p.columns {
            tile.set(y * PITCH + x, p.x.get((top + y) * p.columns + left + x));
        }
        sync_block();
        if left + y < p.columns && top + x < p.rows {
            p.out.set((left + y) * p.rows + top + x, tile.get(x * PITCH + y));
        }
    }
}
