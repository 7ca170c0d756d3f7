//! Launching a kernel: at once, into a graph, or between two timers.

use super::Gpu;
use super::driver::{Graph, Stream};
use super::gpu::Event;
use crate::Result;
use gpu::kernel::Kernel;
use std::cell::RefCell;
use std::time::Duration;

/// The size of a launch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    /// Blocks in the grid. With none, nothing is launched.
    pub blocks: u32,
    /// Threads in each block.
    pub threads: u32,
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
    /// What the launch gets done, for profiles.
    pub work: Work,
}

/// The least that an operation must do, to compare its time with the GPU's ceilings.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    /// Floating-point operations of matrix products.
    pub flops: f64,
    /// Bytes moved, if each input is read once and each output written once.
    pub bytes: f64,
    /// The problem's sizes, or zeros.
    pub shape: [usize; 3],
}

impl Grid {
    /// The dynamic shared memory that a block may have on any GPU.
    pub(super) const PORTABLE_SHARED_BYTES: usize = 48 << 10;

    /// `blocks` blocks of `threads` threads.
    pub fn new(blocks: u32, threads: u32) -> Self {
        Self { blocks, threads, shared_bytes: 0, work: Work::default() }
    }

    /// The same grid with this much dynamic shared memory for each block.
    pub fn shared(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }

    /// Notes, for profiles, the bytes that a memory-bound kernel moves.
    pub fn moving(self, bytes: usize) -> Self {
        self.doing(Work { bytes: bytes as f64, ..Work::default() })
    }

    /// Notes, for profiles, the work that the kernel does.
    pub fn doing(self, work: Work) -> Self {
        Self { work, ..self }
    }
}

/// One launch in a profile.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The kernel's name.
    pub kernel: &'static str,
    /// What the launch got done.
    pub work: Work,
    /// The time from the end of the launch before to the end of this one.
    pub time: Duration,
}

/// What becomes of this thread's launches. Other threads may go on using the same [`Gpu`] meanwhile.
#[derive(Default)]
enum Mode {
    #[default]
    Run,
    Capture(std::rc::Rc<Stream>),
    Profile(Vec<(&'static str, Work, Event)>),
}

thread_local! {
    static MODE: RefCell<Mode> = RefCell::default();
}

/// Runs `operations` in `mode`, and returns what that has become.
fn in_mode(mode: Mode, operations: impl FnOnce() -> Result<()>) -> Result<Mode> {
    struct Restore(Mode);
    impl Drop for Restore {
        fn drop(&mut self) {
            MODE.set(std::mem::take(&mut self.0));
        }
    }
    let _restore = Restore(MODE.replace(mode));
    operations().map(|()| MODE.take())
}

/// What [`Gpu::run_recorded`] keeps between calls.
#[derive(Default)]
pub struct Recording {
    runs: u32,
    graph: Option<Graph>,
}

impl Gpu {
    /// Queues `kernel`. Only launchers call this.
    ///
    /// # Safety
    /// With this grid and parameter, the kernel's accesses are inside its views, aligned and free of
    /// races, and the views are of this GPU's live memory.
    #[doc(hidden)]
    pub unsafe fn launch<P>(&self, kernel: Kernel<P>, grid: Grid, parameter: &P) -> Result<()> {
        assert!(grid.threads <= kernel.threads, "{} takes at most {} threads", kernel.name, kernel.threads);
        if grid.blocks == 0 {
            return Ok(());
        }
        MODE.with_borrow_mut(|mode| {
            match (&self.stream, &*mode) {
                // SAFETY: the caller's promise.
                (Some(_), Mode::Capture(stream)) => unsafe { stream.launch(&kernel, &grid, parameter) }?,
                (Some(stream), _) => {
                    // SAFETY: the caller's promise.
                    unsafe { stream.launch(&kernel, &grid, parameter) }?;
                    if self.sync {
                        stream.synchronize(&format!("kernel {}{}", kernel.name, kernel.suffix))?;
                    }
                }
                (None, _) => crate::simulator::run(&kernel, &grid, parameter)?,
            }
            if let Mode::Profile(launches) = mode {
                launches.push((kernel.name, grid.work, self.mark()?));
            }
            Ok(())
        })
    }

    /// Runs `operations` and times each kernel that it launches, from the end of the one before.
    #[doc(hidden)]
    pub fn profile(&self, operations: impl FnOnce() -> Result<()>) -> Result<Vec<Sample>> {
        let start = self.mark()?;
        let Mode::Profile(launches) = in_mode(Mode::Profile(Vec::new()), operations)? else {
            unreachable!("a mode is restored when its operations end");
        };
        let starts = std::iter::once(&start).chain(launches.iter().map(|(_, _, end)| end));
        (launches.iter().zip(starts))
            .map(|(&(kernel, work, ref end), start)| Ok(Sample { kernel, work, time: end.since(start)? }))
            .collect()
    }

    /// Runs `operations`, from the second time on as a CUDA graph, which costs the host one launch.
    ///
    /// # Safety
    /// With one `recording`, `operations` makes the same launches on the same memory every time.
    pub(super) unsafe fn run_recorded(
        &self,
        recording: &mut Recording,
        operations: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        recording.runs = recording.runs.saturating_add(1);
        let worthwhile =
            recording.runs > 1 && !self.sync && MODE.with_borrow(|mode| matches!(mode, Mode::Run));
        let Some(stream) = self.stream.as_ref().filter(|_| worthwhile) else {
            return operations();
        };
        let graph = match &mut recording.graph {
            Some(graph) => graph,
            empty => {
                let scratch = std::rc::Rc::new(Stream::new(stream.context().clone())?);
                empty.insert(
                    scratch.capture(|| in_mode(Mode::Capture(scratch.clone()), operations).map(drop))?,
                )
            }
        };
        // SAFETY: the caller's promise.
        unsafe { stream.replay(graph) }
    }
}
