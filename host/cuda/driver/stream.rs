//! Streams, and the events and graphs that go on them.

use super::symbols::{LaunchAttribute, LaunchConfig, cuGraphInstantiateWithFlags, cuLaunchKernelEx};
use super::{Context, check};
use crate::Result;
use crate::cuda::Grid;
use cust::sys::{self, CUevent, CUgraphExec, CUstream};
use gpu::kernel::{Kernel, Module};
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

/// Declares an owner of a driver handle, which keeps the handle's context alive.
macro_rules! handle {
    ($(#[$doc:meta])* $name:ident($raw:ty), $destroy:path) => {
        $(#[$doc])*
        pub struct $name {
            raw: $raw,
            context: Arc<Context>,
        }

        // SAFETY: the driver's handles may be used from any thread on which their context is current.
        unsafe impl Send for $name {}
        // SAFETY: the driver locks what its calls share.
        unsafe impl Sync for $name {}

        impl Drop for $name {
            fn drop(&mut self) {
                if self.context.enter().is_ok() {
                    // SAFETY: the handle is ours. The driver puts this off while queued work needs it.
                    unsafe { $destroy(self.raw) };
                }
            }
        }
    };
}

handle!(
    /// A queue of copies and kernels, which run in order.
    Stream(CUstream), sys::cuStreamDestroy_v2
);
handle!(
    /// A point in a stream.
    Event(CUevent), sys::cuEventDestroy_v2
);
handle!(
    /// A run of launches that can be queued again with one call.
    Graph(CUgraphExec), sys::cuGraphExecDestroy
);

impl Stream {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        context.enter()?;
        let (mut raw, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: `raw` is there to be written.
        check("creating a stream", unsafe { sys::cuStreamCreate(&mut raw, flags) })?;
        Ok(Self { raw, context })
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// The handle, with its context current.
    pub fn enter(&self) -> Result<CUstream> {
        self.context.enter().map(|()| self.raw)
    }

    /// Waits for all that is queued. A failure is put down to `operation`.
    pub fn synchronize(&self, operation: &str) -> Result<()> {
        // SAFETY: the stream is alive.
        check(operation, unsafe { sys::cuStreamSynchronize(self.enter()?) })
    }

    /// # Safety
    /// See [`crate::cuda::Gpu::launch`].
    pub unsafe fn launch<P>(&self, kernel: &Kernel<P>, grid: &Grid, parameter: &P) -> Result<()> {
        let config = LaunchConfig {
            grid: [grid.blocks, 1, 1],
            block: [grid.threads, 1, 1],
            shared_bytes: grid.shared_bytes,
            stream: self.enter()?,
            attributes: &LaunchAttribute::EARLY_START,
            attribute_count: (kernel.module == Module::Hopper).into(),
        };
        let function = self.context.function(kernel.name, kernel.suffix, grid.shared_bytes)?;
        let mut parameters = [std::ptr::from_ref(parameter).cast_mut().cast()];
        // SAFETY: the kernel's one parameter is a `P`, which the driver copies. The caller answers for the rest.
        check(kernel.name, unsafe {
            cuLaunchKernelEx(&config, function, parameters.as_mut_ptr(), null_mut())
        })
    }

    /// Queues a copy between any two of host, pinned and device memory.
    ///
    /// # Safety
    /// Both ranges are allocated. Pinned memory stays so, and untouched, until the copy has run.
    pub unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise. With ordinary host memory, the driver is done on return.
        check("copying", unsafe { sys::cuMemcpyAsync(to, from, bytes, self.enter()?) })
    }

    /// Queues the zeroing of device memory.
    ///
    /// # Safety
    /// The range is allocated, and stays so until it has been zeroed.
    pub unsafe fn clear(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        check("zeroing", unsafe { sys::cuMemsetD8Async(address, 0, bytes, self.enter()?) })
    }

    /// An event after all that is queued so far.
    pub fn mark(&self) -> Result<Event> {
        let (mut raw, stream) = (null_mut(), self.enter()?);
        // A thread that waits for it sleeps, and leaves its core to the image decoders.
        let flags = sys::CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32;
        // SAFETY: `raw` is there to be written.
        check("creating an event", unsafe { sys::cuEventCreate(&mut raw, flags) })?;
        let event = Event { raw, context: self.context.clone() };
        // SAFETY: both handles are alive.
        check("recording an event", unsafe { sys::cuEventRecord(event.raw, stream) })?;
        Ok(event)
    }

    /// Holds back what is queued from now on until `event` has passed.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are alive.
        check("waiting for an event", unsafe { sys::cuStreamWaitEvent(self.enter()?, event.raw, 0) })
    }

    /// Records, and does not run, what `operations` launches on this stream.
    pub fn capture(&self, operations: impl FnOnce() -> Result<()>) -> Result<Graph> {
        const OPERATION: &str = "recording a graph";
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        let (mut recorded, mut raw) = (null_mut(), null_mut());
        // SAFETY: the stream is alive, and `recorded` is destroyed once, after its last use.
        unsafe {
            check(OPERATION, sys::cuStreamBeginCapture_v2(self.enter()?, mode))?;
            let outcome = operations();
            check(OPERATION, sys::cuStreamEndCapture(self.enter()?, &mut recorded))?;
            let outcome =
                outcome.and_then(|()| check(OPERATION, cuGraphInstantiateWithFlags(&mut raw, recorded, 0)));
            sys::cuGraphDestroy(recorded);
            outcome.map(|()| Graph { raw, context: self.context.clone() })
        }
    }

    /// # Safety
    /// The memory that the graph's kernels were given is still theirs.
    pub unsafe fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: both handles are alive, and the caller answers for the memory.
        check("launching a graph", unsafe { sys::cuGraphLaunch(graph.raw, self.enter()?) })
    }
}

impl Event {
    pub fn synchronize(&self) -> Result<()> {
        self.context.enter()?;
        // SAFETY: the event is alive.
        check("a queued kernel", unsafe { sys::cuEventSynchronize(self.raw) })
    }

    /// The time since an earlier event. Waits for this one.
    pub fn since(&self, start: &Event) -> Result<Duration> {
        self.synchronize()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive.
        check("timing", unsafe { sys::cuEventElapsedTime(&mut milliseconds, start.raw, self.raw) })?;
        Ok(Duration::from_secs_f64(f64::from(milliseconds.max(0.0)) / 1e3))
    }
}
