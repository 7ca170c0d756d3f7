//! The handle to a GPU.

use super::driver::{self, Context, Stream};
use super::{KernelSet, Tensor, f16};
use crate::simulator::{self, Traffic};
use crate::{Error, Result};
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// What a GPU is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuInfo {
    /// The GPU's name, as the driver gives it.
    pub name: String,
    /// The compute capability, major and minor.
    pub compute_capability: (u32, u32),
    /// The newest CUDA version that the driver supports, major and minor.
    pub driver_version: (u32, u32),
    /// How many streaming multiprocessors it has.
    pub multiprocessors: u32,
    /// The GPU's memory, in bytes.
    pub total_memory: usize,
}

/// A GPU, and a queue of work on it. Clones share the queue.
#[derive(Clone)]
pub struct Gpu {
    /// `None` for the simulator, which does all its work at once.
    pub(super) stream: Option<Arc<Stream>>,
    info: Arc<GpuInfo>,
    kernels: KernelSet,
    pub(super) sync: bool,
    /// See [`Gpu::with_scratch`]. Each queue has its own.
    scratch: Arc<Mutex<Option<Tensor<f16>>>>,
}

impl Gpu {
    /// Opens the GPU with this number, counted from 0, with the best kernel set that it can run.
    pub fn open(ordinal: usize) -> Result<Self> {
        let (context, info) = Context::open(ordinal)?;
        Ok(Self::new(Some(Arc::new(Stream::new(Arc::new(context))?)), info))
    }

    /// Whether this machine has no driver, or a driver that sees no device. [`Gpu::open`] can also fail
    /// for a GPU that is there, and tests must not pass over that.
    #[doc(hidden)]
    pub fn none_installed() -> bool {
        Context::no_device()
    }

    /// A stand-in that runs every kernel set's source on the CPU.
    #[doc(hidden)]
    pub fn simulator() -> Self {
        let info = GpuInfo {
            name: "simulator".into(),
            compute_capability: (9, 0),
            driver_version: (0, 0),
            multiprocessors: 2,
            total_memory: isize::MAX as usize,
        };
        Self::new(None, info)
    }

    /// Runs `operations`, and counts the memory traffic of the kernels that it launches from this thread.
    ///
    /// # Panics
    /// If this is not the simulator.
    #[doc(hidden)]
    pub fn count_traffic<R>(&self, operations: impl FnOnce() -> R) -> (R, Traffic) {
        assert!(self.stream.is_none(), "only the simulator counts traffic, and this is {self:?}");
        simulator::count_traffic(operations)
    }

    fn new(stream: Option<Arc<Stream>>, info: GpuInfo) -> Self {
        let kernels = KernelSet::best_for(&info);
        Self { stream, info: Arc::new(info), kernels, sync: false, scratch: Arc::default() }
    }

    /// The same GPU and queue with another kernel set, if it can run that.
    pub fn with_kernels(&self, kernels: KernelSet) -> Result<Self> {
        if !kernels.runs_on(&self.info) {
            let GpuInfo { name, compute_capability: (major, minor), .. } = &*self.info;
            return Err(Error::Invalid(format!(
                "the {kernels} kernels do not run on {name}, which has compute capability {major}.{minor}"
            )));
        }
        Ok(Self { kernels, ..self.clone() })
    }

    /// The same GPU and queue. With `sync`, every launch waits for its kernel, and an error names it.
    pub fn with_sync(&self, sync: bool) -> Self {
        Self { sync, ..self.clone() }
    }

    /// The same GPU with a queue of its own. Order the two with [`Gpu::mark`] and [`Gpu::wait_for`]: a
    /// tensor waits only for the queue that made it, when it is read and when it is dropped.
    pub(crate) fn fork(&self) -> Result<Self> {
        let stream = self.stream.as_ref().map(|stream| Stream::new(stream.context().clone())).transpose()?;
        Ok(Self { stream: stream.map(Arc::new), scratch: Arc::default(), ..self.clone() })
    }

    /// Lends `len` values to what `operations` queues. They are kept for the next call, since freeing memory
    /// would wait for the queue.
    pub(super) fn with_scratch(
        &self,
        len: usize,
        operations: impl FnOnce(&mut Tensor<f16>) -> Result<()>,
    ) -> Result<()> {
        let mut scratch = self.scratch.lock().unwrap_or_else(PoisonError::into_inner);
        scratch.take_if(|tensor| tensor.reshape(&[len]).is_err());
        // A tensor holds on to its `Gpu`, which must not be one that holds on to the tensor.
        let owner = Self { scratch: Arc::default(), ..self.clone() };
        operations(match &mut *scratch {
            Some(tensor) => tensor,
            none => none.insert(owner.zeros(&[len])?),
        })
    }

    /// What this GPU is.
    pub fn info(&self) -> &GpuInfo {
        &self.info
    }

    /// The kernel set in use.
    pub fn kernels(&self) -> KernelSet {
        self.kernels
    }

    /// The bytes of memory that are free.
    pub fn free_memory(&self) -> Result<usize> {
        self.stream.as_ref().map_or(Ok(self.info.total_memory), |stream| stream.context().free_memory())
    }

    /// Waits for everything in the queue.
    pub fn synchronize(&self) -> Result<()> {
        self.stream.as_ref().map_or(Ok(()), |stream| stream.synchronize("a queued kernel (--sync names it)"))
    }

    /// How long the GPU takes over what `operations` queues, by CUDA events. Waits for it.
    pub fn time(&self, operations: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let start = self.mark()?;
        operations()?;
        self.mark()?.since(&start)
    }

    /// The point in the queue after all that is in it now.
    #[doc(hidden)]
    pub fn mark(&self) -> Result<Event> {
        Ok(Event(match &self.stream {
            Some(stream) => Point::Queued(stream.mark()?),
            None => Point::Passed(Instant::now()),
        }))
    }

    /// Holds back what is queued from now on until `event` has passed.
    #[doc(hidden)]
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        match (&self.stream, &event.0) {
            (Some(stream), Point::Queued(event)) => stream.wait_for(event),
            _ => event.synchronize(),
        }
    }

    /// The `CUstream`, with its context current, for running another library beside ours.
    #[doc(hidden)]
    pub fn raw_stream(&self) -> Result<*mut std::ffi::c_void> {
        let stream = self.stream.as_ref().ok_or_else(|| Error::NoGpu("this is the simulator".into()))?;
        Ok(stream.enter()?.cast())
    }

    /// Whether memory of the one is memory of the other.
    pub(super) fn shares_memory_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.info, &other.info)
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Gpu({}, {} kernels)", self.info.name, self.kernels)
    }
}

/// A point in a GPU's queue.
pub struct Event(Point);

enum Point {
    Queued(driver::Event),
    Passed(Instant),
}

impl Event {
    /// Sleeps until the GPU has passed it.
    pub fn synchronize(&self) -> Result<()> {
        match &self.0 {
            Point::Queued(event) => event.synchronize(),
            Point::Passed(_) => Ok(()),
        }
    }

    /// The time since an earlier event. Waits for this one.
    pub fn since(&self, start: &Self) -> Result<Duration> {
        match (&self.0, &start.0) {
            (Point::Queued(end), Point::Queued(start)) => end.since(start),
            (Point::Passed(end), Point::Passed(start)) => Ok(*end - *start),
            _ => Err(Error::Invalid("the two events are of different devices".into())),
        }
    }
}
