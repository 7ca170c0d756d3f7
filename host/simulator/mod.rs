//! Runs the kernels' own source on the CPU, and finds the mistakes that a GPU lets pass.
//!
//! Each thread is a coroutine, which runs until it must meet the others ([`scheduler`]). Shared memory
//! starts as NaNs ([`shared`]), and every access to it or to [`global`] memory is checked for a race.
//! That includes races with the asynchronous instructions of [`hopper`]. On request it also counts [`traffic`].

mod clock;
mod cluster;
mod global;
mod history;
mod hopper;
mod scheduler;
mod shared;
#[cfg(test)]
mod tests;
mod traffic;

pub use traffic::{GlobalTraffic, SharedTraffic, Traffic};

use crate::{Error, Result};
use gpu::arch::WARP;
use gpu::arch::simulated::Site;
use gpu::kernel::{Kernel, Module};
use scheduler::Multiprocessor;
use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, PoisonError};

/// Each core keeps a stack for every thread of a cluster, and an operating system allows only so many mappings.
const MAX_CORES: usize = 8;
/// The most blocks in a cluster that every Hopper GPU can run.
const MAX_CLUSTER: u32 = 8;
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

/// A launch, but for its kernel's body.
#[derive(Clone, Copy)]
struct Launch {
    grid: Dimensions,
    /// Blocks in each cluster.
    cluster: u32,
    /// Whether the kernel may use Hopper's instructions.
    hopper: bool,
    /// Whether its traffic is wanted.
    counting: bool,
}

impl Launch {
    fn block_warps(&self) -> u32 {
        self.grid.threads.div_ceil(WARP)
    }

    fn cluster_warps(&self) -> u32 {
        self.cluster * self.block_warps()
    }
}

/// One thread of a launch.
#[derive(Clone, Copy, PartialEq)]
struct Thread {
    block: u32,
    /// Its number within the block.
    index: u32,
}

impl Thread {
    /// Its name in a report on `other`.
    fn seen_from(self, other: Self) -> String {
        let block =
            if self.block == other.block { String::new() } else { format!(" of block {}", self.block) };
        format!("thread {}{block}", self.index)
    }
}

/// Who did something, and where in the source.
#[derive(Clone, Copy)]
struct Origin {
    thread: Thread,
    site: Site,
}

impl Origin {
    fn seen_from(self, other: Thread) -> String {
        format!("{} at {}", self.thread.seen_from(other), self.site)
    }
}

/// What ended a launch.
struct Fault {
    thread: Thread,
    cause: String,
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
    let Kernel { name, suffix, cluster, module, .. } = *kernel;
    let failure = |cause| Error::Gpu { operation: format!("kernel {name}{suffix}"), cause };
    if grid.threads == 0 {
        return Err(failure("a block has no threads".into()));
    }
    if cluster > MAX_CLUSTER || !grid.blocks.is_multiple_of(cluster) {
        let rule = format!("a grid is whole clusters, of at most {MAX_CLUSTER} blocks");
        return Err(failure(format!("{rule}, and not {} blocks in clusters of {cluster}", grid.blocks)));
    }
    let launch =
        Launch { grid, cluster, hopper: module == Module::Hopper, counting: COUNTED.get().is_some() };
    run_blocks(launch, &Body(&|| (kernel.run)(parameter))).map_err(|Fault { thread, cause }| {
        failure(format!("block {}, thread {}: {cause}", thread.block, thread.index))
    })
}

/// Blocks are handed out in order, so the fault that is reported is the same on every run. Only a race
/// between two blocks is put down to whichever ends last.
fn run_blocks(launch: Launch, body: &Body) -> Result<(), Fault> {
    let (Launch { grid, cluster, .. }, next, footprints) = (launch, AtomicU32::new(0), Mutex::default());
    let work = |multiprocessor: &mut Multiprocessor| {
        let blocks = std::iter::repeat_with(|| next.fetch_add(cluster, Relaxed))
            .take_while(|&block| block < grid.blocks);
        multiprocessor
            .run(launch, blocks, body, &footprints)
            .inspect_err(|_| next.store(grid.blocks, Relaxed))
    };
    let mut multiprocessors = MULTIPROCESSORS.lock().unwrap_or_else(PoisonError::into_inner);
    let (first, others) = multiprocessors.split_first_mut().expect("there is a core");
    let helpers = (grid.blocks.saturating_sub(cluster) as usize * grid.threads as usize) / THREADS_A_CORE;
    std::thread::scope(|scope| {
        let helpers: Vec<_> =
            others.iter_mut().take(helpers).map(|other| scope.spawn(|| work(other))).collect();
        let mine = work(first);
        let theirs = helpers.into_iter().map(|helper| helper.join().expect("panics become faults"));
        let faults = theirs.chain([mine]).filter_map(|outcome| outcome.map(add_to_count).err());
        faults.min_by_key(|fault| fault.thread.block).map_or(Ok(()), Err)
    })
}

/// A count and its noun, for reports.
fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
