//! In every 8x8 block of a fragment, a lane holds row `lane / 4`, at column `lane % 4 * 2` and the next.

use crate::parameters::HalfMatmul;
use gpu::arch::*;
use gpu::kernel;

kernel! {
    #[launch("ampere", threads = 32)]
    pub fn mma_matmul(p: &HalfMatmul) {
        let across = p.columns / 8;
        let (top, left) = (block_index() / across * 16, block_index() % across * 8);
        let (y, x) = (lane() / 4, lane() % 4 * 2);

        let mut sums = [0.0; 4];
        for step in 0..p.depth / 16 {
            let a = |down: u32, along: u32| p.a.load((top + down + y) * p.depth + step * 16 + along + x);
            let b = |along: u32| p.b.load((left + y) * p.depth + step * 16 + along + x);
            mma(&mut sums, [a(0, 0), a(8, 0), a(0, 8), a(8, 8)], [b(0), b(8)]);
        }
        let (upper, lower) = ((top + y) * p.columns + left + x, (top + 8 + y) * p.columns + left + x);
        p.out.set(upper, sums[0]);
        p.out.set(upper + 1, sums[1]);
        p.out.set(lower, sums[2]);
        p.out.set(lower + 1, sums[3]);
    }
}
