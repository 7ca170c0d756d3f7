//! Find the overrun. Read docs/guide/first-kernel.md first.
//!
//! Task: `out[i] = x[i - 1] + x[i] + x[i + 1]` for every `i` below `p.len`. Beyond its ends, `x` counts as 0.
//! Launch: enough blocks of 256 threads for a thread an element.
//!
//! On a GPU this kernel would most likely pass its tests, since the memory after an array often holds zeros.
//! Run the checker, work out which `i` the thread that it names has, and mend the line.

use crate::parameters::Vector;
use gpu::arch::*;
use gpu::kernel;

kernel! {
    #[launch("basic", threads = 256)]
    pub fn overrun(p: &Vector) {
        let i = block_index() * block_size() + thread_index();
        if i < p.len {
            let left = if i > 0 { p.x.get(i - 1) } else { 0.0 };
            let right = if i < p.len { p.x.get(i + 1) } else { 0.0 };
            p.out.set(i, left + p.x.get(i) + right);
        }
    }
}
