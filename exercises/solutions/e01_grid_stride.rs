//! Each thread starts at its own index, and steps over the whole grid.

use crate::parameters::Add;
use gpu::arch::*;
use gpu::kernel;

kernel! {
    #[launch("basic", threads = 256)]
    pub fn grid_stride(p: &Add) {
        let mut i = block_index() * block_size() + thread_index();
        while i < p.len {
            p.out.set(i, p.a.get(i) + p.b.get(i));
            i += grid_size() * block_size();
        }
    }
}
