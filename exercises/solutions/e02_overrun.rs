//! The guard must test the index that is read: the last element has no right neighbour.

use crate::parameters::Vector;
use gpu::arch::*;
use gpu::kernel;

kernel! {
    #[launch("basic", threads = 256)]
    pub fn overrun(p: &Vector) {
        let i = block_index() * block_size() + thread_index();
        if i < p.len {
            let left = if i > 0 { p.x.get(i - 1) } else { 0.0 };
            let right = if i + 1 < p.len { p.x.get(i + 1) } else { 0.0 };
            p.out.set(i, left + p.x.get(i) + right);
        }
    }
}
