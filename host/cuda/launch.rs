//! Launching a kernel: at once, into a graph, or between two timers.

use super::Gpu;
use super::driver::{Graph, Stream};
use super::gpu::Event;
use super::memory::Allocation;
use crate::{Error, Result, simulator};
use gpu::kernel::Kernel;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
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
    Capture(Capture),
    Profile(Vec<(&'static str, Work, Event)>),
}

/// A recording that is being made.
struct Capture {
    gpu: Gpu,
    /// Takes the launches in place of the GPU's queue. The simulator has none, and runs them.
    stream: Option<Rc<Stream>>,
    /// Every allocation whose address has been asked for.
    memory: Vec<Arc<Allocation>>,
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
    recorded: Option<Recorded>,
}

struct Recorded {
    gpu: Gpu,
    /// The simulator has no graphs, and runs the operations each time.
    graph: Option<Graph>,
    /// What the graph uses, which therefore outlives its tensors.
    _memory: Vec<Arc<Allocation>>,
}

/// If this thread is making a recording, has that keep `allocation` alive.
pub(super) fn keep_for_recording(allocation: &Arc<Allocation>) {
    MODE.with_borrow_mut(|mode| {
        if let Mode::Capture(Capture { memory, .. }) = mode
            && !memory.iter().any(|kept| Arc::ptr_eq(kept, allocation))
        {
            memory.push(allocation.clone());
        }
    });
}

/// Whether this thread is making a recording.
pub(super) fn is_recording() -> bool {
    MODE.with_borrow(|mode| matches!(mode, Mode::Capture(_)))
}

impl Gpu {
    /// Queues `kernel`. Only launchers call this.
    ///
    /// # Safety
    /// With this grid and parameter, the kernel's accesses are inside its views, aligned and free of
    /// races, and the views are of this GPU's live memory.
    pub(crate) unsafe fn launch<P>(&self, kernel: Kernel<P>, grid: Grid, parameter: &P) -> Result<()> {
        assert!(grid.threads <= kernel.threads, "{} takes at most {} threads", kernel.name, kernel.threads);
        if grid.blocks == 0 {
            return Ok(());
        }
        let Grid { blocks, threads, shared_bytes, .. } = grid;
        // SAFETY: the caller's promise. The simulator's memory is on the host.
        self.enqueue(|stream| unsafe {
            match stream {
                Some(stream) => stream.launch(&kernel, &grid, parameter),
                None => simulator::run(
                    &kernel,
                    simulator::Dimensions { blocks, threads, shared_bytes },
                    parameter,
                ),
            }
        })?;
        if let Some(stream) = self.stream.as_ref().filter(|_| self.sync) {
            stream.synchronize(&format!("kernel {}{}", kernel.name, kernel.suffix))?;
        }
        self.end_sample(kernel.name, grid.work)
    }

    /// If this thread is profiling, gives `name` to all that it has queued since the last sample.
    pub(super) fn end_sample(&self, name: &'static str, work: Work) -> Result<()> {
        MODE.with_borrow_mut(|mode| {
            if let Mode::Profile(launches) = mode {
                launches.push((name, work, self.mark()?));
            }
            Ok(())
        })
    }

    /// Gives `operation` the stream that it belongs on: this GPU's own, or that of the recording that this
    /// thread is making. The simulator has none.
    pub(super) fn enqueue(&self, operation: impl FnOnce(Option<&Stream>) -> Result<()>) -> Result<()> {
        MODE.with_borrow(|mode| match mode {
            Mode::Capture(capture) => {
                capture.gpu.expect_same_queue(self)?;
                operation(capture.stream.as_deref())
            }
            _ => operation(self.stream.as_deref()),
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
    /// Later calls repeat the launches of the second, whatever their own `operations` would do. The
    /// recording keeps alive every tensor that was viewed, or asked for its address, inside that call.
    pub(super) fn run_recorded(
        &self,
        recording: &mut Recording,
        operations: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        recording.runs = recording.runs.saturating_add(1);
        if recording.runs == 1 || self.sync || !MODE.with_borrow(|mode| matches!(mode, Mode::Run)) {
            return operations();
        }
        let recorded = match &mut recording.recorded {
            Some(recorded) if recorded.graph.is_none() => {
                return recorded.gpu.expect_same_queue(self).and_then(|()| operations());
            }
            Some(recorded) => recorded,
            empty => empty.insert(self.record(operations)?),
        };
        recorded.gpu.expect_same_queue(self)?;
        match (&self.stream, &recorded.graph) {
            // SAFETY: the recording holds the graph's memory, and this is the queue that it was made for.
            (Some(stream), Some(graph)) => unsafe { stream.replay(graph) },
            _ => Ok(()),
        }
    }

    fn record(&self, operations: impl FnOnce() -> Result<()>) -> Result<Recorded> {
        // On a stream of its own, so that other threads' launches stay out of the graph.
        let scratch = self.stream.as_ref().map(|stream| Stream::new(stream.context().clone()));
        let scratch = scratch.transpose()?.map(Rc::new);
        let capture = Capture { gpu: self.clone(), stream: scratch.clone(), memory: Vec::new() };
        let mut memory = Vec::new();
        let run = || {
            if let Mode::Capture(capture) = in_mode(Mode::Capture(capture), operations)? {
                memory = capture.memory;
            }
            Ok(())
        };
        let graph = match scratch {
            Some(scratch) => Some(scratch.capture(run)?),
            None => run().map(|()| None)?,
        };
        Ok(Recorded { gpu: self.clone(), graph, _memory: memory })
    }

    fn expect_same_queue(&self, other: &Self) -> Result<()> {
        let queue = |gpu: &Self| gpu.stream.as_ref().map(Arc::as_ptr);
        if self.shares_memory_with(other) && queue(self) == queue(other) {
            return Ok(());
        }
        Err(Error::Invalid("a recording belongs to another Gpu".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recording_keeps_its_tensors_memory_until_it_is_dropped() -> Result<()> {
        let (gpu, mut recording) = (Gpu::simulator(), Recording::default());
        let (x, mut out, unused) = (gpu.zeros::<f32>(&[4])?, gpu.zeros(&[4])?, gpu.zeros::<f32>(&[4])?);
        let memory = [&x, &out, &unused].map(|tensor| Arc::downgrade(&tensor.allocation));
        let alive = || memory.each_ref().map(|allocation| allocation.strong_count() > 0);
        for _ in 0..3 {
            gpu.run_recorded(&mut recording, || gpu.relu(&x, &mut out))?;
        }
        drop((x, out, unused));
        assert_eq!(alive(), [true, true, false]);
        drop(recording);
        assert_eq!(alive(), [false; 3]);
        Ok(())
    }
}
