//! Runs the kernels' own source on the CPU, and finds the mistakes that a GPU lets pass.
//!
//! Each thread is a coroutine, which runs until it must meet the others ([`block`]). Shared memory
//! starts as NaNs ([`shared`]), and every access to it or to [`global`] memory is checked for a race.
//! On request it also counts their [`traffic`].

mod block;
mod global;
mod history;
mod shared;
#[cfg(test)]
mod tests;
mod traffic;

pub use traffic::{GlobalTraffic, SharedTraffic, Traffic};

use crate::{Error, Result};
use block::{Fault, Multiprocessor};
use gpu::kernel::Kernel;
use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, PoisonError};

/// Each core keeps up to 1,024 stacks, and an operating system allows only so many mappings.
const MAX_CORES: usize = 8;
/// Fewer simulated threads than this do not repay starting a real one.
const THREADS_A_CORE: usize = 1024;

/// One for each core. Like a GPU's, they run one launch at a time.
static MULTIPROCESSORS: LazyLock<Mutex<Vec<Multiprocessor>>> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_CORES));
    Mutex::new((0..cores).map(|_| Multiprocessor::default()).collect())
});

thread_local! {
    /// What this thread's launches have added up to, while it is in [`count_traffic`].
    static COUNTED: Cell<Option<Traffic>> = const { Cell::new(None) };
}

/// Runs `operations`, and counts the traffic of the launches that it makes on this thread.
pub(crate) fn count_traffic<R>(operations: impl FnOnce() -> R) -> (R, Traffic) {
    /// Goes back to the count around this one, if there is one, even after a panic.
    struct Outer(Option<Traffic>);
    impl Drop for Outer {
        fn drop(&mut self) {
            add_to_count(COUNTED.replace(self.0).unwrap_or_default());
        }
    }
    let _outer = Outer(COUNTED.replace(Some(Traffic::default())));
    (operations(), COUNTED.get().unwrap_or_default())
}

fn add_to_count(traffic: Traffic) {
    if let Some(mut total) = COUNTED.get() {
        total += traffic;
        COUNTED.set(Some(total));
    }
}

/// The size of a launch.
#[derive(Clone, Copy)]
pub(crate) struct Dimensions {
    pub blocks: u32,
    /// Threads in each block.
    pub threads: u32,
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
}

/// One thread's work, which all threads of a launch share.
struct Body<'a>(&'a dyn Fn());

// SAFETY: a kernel's parameter is plain data and views, and its launch promised that blocks do not race.
unsafe impl Sync for Body<'_> {}

/// Runs a launch to its end.
///
/// # Safety
/// Every view that the kernel can reach is of live memory on the host, which nothing else uses meanwhile.
pub(crate) unsafe fn run<P>(kernel: &Kernel<P>, grid: Dimensions, parameter: &P) -> Result<()> {
    run_blocks(grid, &Body(&|| (kernel.run)(parameter))).map_err(|Fault { block, thread, cause }| {
        Error::Gpu {
            operation: format!("kernel {}{}", kernel.name, kernel.suffix),
            cause: format!("block {block}, thread {thread}: {cause}"),
        }
    })
}

/// Blocks are handed out in order, so the fault that is reported is the same on every run. Only a race
/// between two blocks is put down to whichever ends last.
fn run_blocks(grid: Dimensions, body: &Body) -> Result<(), Fault> {
    let (next, footprints) = (AtomicU32::new(0), Mutex::default());
    let counting = COUNTED.get().is_some();
    let work = |multiprocessor: &mut Multiprocessor| {
        let blocks =
            std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&block| block < grid.blocks);
        multiprocessor
            .run(grid, blocks, body, &footprints, counting)
            .inspect_err(|_| next.store(grid.blocks, Relaxed))
    };
    let mut multiprocessors = MULTIPROCESSORS.lock().unwrap_or_else(PoisonError::into_inner);
    let (first, others) = multiprocessors.split_first_mut().expect("there is a core");
    let helpers = (grid.blocks.saturating_sub(1) as usize * grid.threads as usize) / THREADS_A_CORE;
    std::thread::scope(|scope| {
        let helpers: Vec<_> =
            others.iter_mut().take(helpers).map(|other| scope.spawn(|| work(other))).collect();
        let mine = work(first);
        let theirs = helpers.into_iter().map(|helper| helper.join().expect("panics become faults"));
        let faults = theirs.chain([mine]).filter_map(|outcome| outcome.map(add_to_count).err());
        faults.min_by_key(|fault| fault.block).map_or(Ok(()), Err)
    })
}
