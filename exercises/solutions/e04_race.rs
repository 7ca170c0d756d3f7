//! A loop over one shared array needs two barriers: after the writes, and after the reads.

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
            sync_block(); // Everyone has read this run before anyone writes the next.
            start += grid_size() * RUN;
        }
    }
}
