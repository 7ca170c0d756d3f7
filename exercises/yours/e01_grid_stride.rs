//! More elements than threads. Read docs/guide/first-kernel.md first.
//!
//! Task: `out[i] = a[i] + b[i]` for every `i` below `p.len`.
//! Launch: always 2 blocks of 256 threads, however long the vectors are.
//!
//! This is the guide's first kernel, and it stops at element 511. Make each thread go on, in steps of the
//! number of threads in the whole grid. That is a *grid-stride loop*. `grid_size()` is the number of blocks,
//! and `block_size()` the number of threads in each.

use crate::parameters::Add;
use gpu::arch::*;
use gpu::kernel;

kernel! {
    #[launch("basic", threads = 256)]
    pub fn grid_stride(p: &Add) {
        let i = block_index() * block_size() + thread_index();
        if i < p.len {
            p.out.set(i, p.a.get(i) + p.b.get(i));
        }
    }
}
