//! Find the race. Read "Shared memory and barriers" in docs/guide/memory.md first.
//!
//! Task: reverse each run of 128 elements of `x` into `out`. The last run may be shorter.
//! Launch: always 2 blocks of 128 threads.
//!
//! A block copies a run into shared memory, and reads it back from the other end. That is right for short
//! vectors, and on a GPU it would nearly always be right for long ones. Find the two accesses that have no
//! barrier between them, and add one line.

use crate::parameters::Vector;
use gpu::arch::*;
use gpu::{kernel, shared};

const RUN: u32 = 128;

kernel! {
    #[launch("basic", threads = 128)]
    pub fn race(p: &Vector) {
        let run = shared![f32; RUN];
        let mut start = block_index() * RUN;
        while start < p.len {
            let (thread, len) = (thread_index(), RUN.min(p.len - start));
            if thread < len {
                run.set(thread, p.x.get(start + thread));
            }
            sync_block();
            if thread < len {
                p.out.set(start + thread, run.get(len - 1 - thread));
            }
            start += grid_size() * RUN;
        }
    }
}
