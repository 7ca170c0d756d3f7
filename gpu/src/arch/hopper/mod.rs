//! Hopper's instructions (sm_90a). Natively they compile, so that their users are linted, but panic.

// Natively each instruction is a panic, which leaves its operands unused.
#![cfg_attr(not(target_os = "cuda"), allow(unused, clippy::diverging_sub_expression))]

/// `asm!`, for instructions whose memory operands all come from views or tensor maps.
macro_rules! ptx {
    ($($operands:tt)*) => {{
        #[cfg(target_os = "cuda")]
        // SAFETY: the launch promised that such accesses are in bounds, aligned and free of races.
        unsafe { core::arch::asm!($($operands)*) };
        #[cfg(not(target_os = "cuda"))]
        panic!("the simulator has no Hopper instructions");
    }};
}

mod barrier;
mod tma;
mod wgmma;

pub use barrier::Barrier;
pub use tma::TensorMap;
pub use wgmma::*;

/// The threads in a warpgroup: four warps, the first of which has an index divisible by four.
pub const WARPGROUP: u32 = 128;

/// Waits for every thread of the cluster.
#[inline(always)]
pub fn sync_cluster() {
    ptx!("barrier.cluster.arrive;", "barrier.cluster.wait;");
}

/// Waits until the previous kernel in the stream has ended, then lets the next one start its set-up.
#[inline(always)]
pub fn wait_for_previous_kernel() {
    ptx!("griddepcontrol.wait;", "griddepcontrol.launch_dependents;");
}

/// Orders this thread's writes to shared memory before later reads by wgmma.
#[inline(always)]
pub fn publish_shared() {
    ptx!("fence.proxy.async.shared::cta;");
}

/// Shrinks each thread of this warpgroup to `COUNT` registers.
#[inline(always)]
pub fn release_registers<const COUNT: u32>() {
    ptx!("setmaxnreg.dec.sync.aligned.u32 {};", const COUNT);
}

/// Grows each thread of this warpgroup to `COUNT` registers, once others have released them.
#[inline(always)]
pub fn claim_registers<const COUNT: u32>() {
    ptx!("setmaxnreg.inc.sync.aligned.u32 {};", const COUNT);
}
