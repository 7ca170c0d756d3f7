//! Hopper's instructions (sm_90a). Each has its `ptx!` for the GPU, and its `simulate!` for the CPU.

// A hint, such as a prefetch, does nothing on the CPU, which leaves its operands unused.
#![cfg_attr(not(target_os = "cuda"), allow(unused_variables))]

/// `asm!`, for instructions whose memory operands all come from views or tensor maps.
macro_rules! ptx {
    ($($operands:tt)*) => {{
        #[cfg(target_os = "cuda")]
        // SAFETY: the launch promised that such accesses are in bounds, aligned and free of races.
        unsafe { core::arch::asm!($($operands)*) };
    }};
}

/// What an instruction does on the CPU: a call into `simulated::hopper`.
macro_rules! simulate {
    ($($call:tt)*) => {
        #[cfg(not(target_os = "cuda"))]
        crate::arch::simulated::hopper::$($call)*;
    };
}

mod barrier;
mod tma;
mod wgmma;

pub use barrier::Barrier;
pub use tma::{Corners, TensorMap};
pub use wgmma::*;

use crate::view::Global;

/// The threads in a warpgroup: four warps, the first of which has an index divisible by four.
pub const WARPGROUP: u32 = 128;

/// Waits for every thread of the cluster.
#[inline(always)]
#[cfg_attr(not(target_os = "cuda"), track_caller)]
pub fn sync_cluster() {
    ptx!("barrier.cluster.arrive;", "barrier.cluster.wait;");
    simulate!(sync_cluster());
}

/// Waits until the previous kernel in the stream has ended, then lets the next one start its set-up.
#[inline(always)]
#[cfg_attr(not(target_os = "cuda"), track_caller)]
pub fn wait_for_previous_kernel() {
    ptx!("griddepcontrol.wait;", "griddepcontrol.launch_dependents;");
    simulate!(wait_for_previous_kernel());
}

/// Starts fetching the cache line of `from` into L2.
#[inline(always)]
pub fn prefetch<T>(from: Global<T>) {
    ptx!("prefetch.global.L2 [{}];", in(reg64) from.address());
}

/// Orders this thread's writes to shared memory before later reads by wgmma.
#[inline(always)]
#[cfg_attr(not(target_os = "cuda"), track_caller)]
pub fn publish_shared() {
    ptx!("fence.proxy.async.shared::cta;");
    simulate!(publish_shared());
}

/// Shrinks each thread of this warpgroup to `COUNT` registers.
#[inline(always)]
#[cfg_attr(not(target_os = "cuda"), track_caller)]
pub fn release_registers<const COUNT: u32>() {
    ptx!("setmaxnreg.dec.sync.aligned.u32 {};", const COUNT);
    simulate!(set_registers(COUNT));
}

/// Grows each thread of this warpgroup to `COUNT` registers, once others have released them.
#[inline(always)]
#[cfg_attr(not(target_os = "cuda"), track_caller)]
pub fn claim_registers<const COUNT: u32>() {
    ptx!("setmaxnreg.inc.sync.aligned.u32 {};", const COUNT);
    simulate!(set_registers(COUNT));
}
