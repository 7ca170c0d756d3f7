//! The GPU's half, which `build.rs` compiles to PTX.

#![no_std]
#![feature(register_attr)]
#![register_attr(nvvm_internal)]

use cuda_std::{kernel, thread};

/// `y = a * x + y`, one element a thread.
///
/// # Safety
///
/// `x` and `y` each point to `len` floats, and do not overlap.
#[kernel]
pub unsafe fn saxpy(a: f32, x: *const f32, y: *mut f32, len: u32) {
    let i = thread::block_idx_x() * thread::block_dim_x() + thread::thread_idx_x();
    if i < len {
        *y.add(i as usize) += a * *x.add(i as usize);
    }
}
