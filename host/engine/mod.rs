//! The one path from an input to its embedding.
//!
//! ```text
//! jobs and   ->  workers          ->  batcher        ->  launcher          ->  collector
//! requests       read, parse or       groups inputs      queues a batch        waits for it,
//!                decode; tokenise     that are ready     on the device         and answers
//!                    ^                                                             |
//!                    +---------- a JPEG that the kernels found odd ----------------+
//! ```
//!
//! The stages meet in one [`queue`], and batches go as they become ready, those of requests first. The launcher
//! leaves a batch's results to the collector, so it can queue the next before the last has ended. It does
//! wait for the GPU when it is a few batches ahead, when no pinned buffer is vacant, or when a buffer grows.

mod batcher;
pub(crate) mod budget;
pub(crate) mod device;
mod input;
mod job;
mod launcher;
mod model;
mod queue;
mod request;
mod runner;
#[cfg(test)]
mod tests;
mod tower;
mod unstable;
mod worker;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle};

use self::device::Processor;
pub use self::device::{Device, Options};
pub use self::input::Input;
pub use self::job::{Answers, Feed};
pub use self::model::Model;
use self::queue::Queue;
pub use self::request::Request;
use self::runner::{BatchSizes, Modality, Runner};
pub use self::tower::{Pass, Timings};
pub use self::unstable::Staged;
use self::worker::Workers;
use crate::model::definition::Definition;
pub use crate::model::network::Precision;
use crate::{Error, Result, memory};

/// The model that the program uses unless it is given another.
pub const DEFAULT_MODEL: &str = "google/siglip-base-patch16-224";

/// A vector of unit length. The dot product of two is their cosine similarity.
pub type Embedding = Vec<f32>;

/// One input's embedding, or what is wrong with that input. An error around an answer is the engine's own:
/// its device has failed, or its model's files.
pub type Answer = Result<Embedding>;

/// A CLIP or SigLIP model on a device, with the threads that keep it busy. Clones share all of it.
///
/// Inputs come as a *job* or as a *request*. A job ([`Engine::embed`], [`Engine::stream`], [`Engine::job`]) is
/// cut into batches by its own inputs alone, so it gives the same bits every time. A request
/// ([`Engine::request`]) waits for nothing, and shares a batch with whichever others are ready.
///
/// Each tower goes to the device when it is first used, so embedding only images never pays for the other.
#[derive(Clone)]
pub struct Engine(Arc<Running>);

struct Running {
    definition: Arc<Definition>,
    processor: Processor,
    precision: Precision,
    queue: Arc<Queue>,
    runner: Arc<Mutex<Runner>>,
    batch_sizes: Arc<BatchSizes>,
    timings: Arc<Mutex<Timings>>,
    /// The bytes that this process may use.
    memory: usize,
    /// Those that use the device.
    threads: Vec<JoinHandle<()>>,
}

impl Engine {
    /// Opens a folder, or a Hugging Face id such as [`DEFAULT_MODEL`], on the best device there is.
    /// Files that are not in the Hugging Face cache are downloaded into it.
    pub fn load(model: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(model, &Options::default())
    }

    /// As [`Engine::load`], with a choice of device, kernels, precision and more.
    pub fn load_with(model: impl AsRef<Path>, options: &Options) -> Result<Self> {
        memory::prepare_allocator();
        // The device comes first, so that a missing GPU is reported before a long download.
        Self::open(model.as_ref(), Processor::open(options)?, options)
    }

    fn open(model: &Path, processor: Processor, options: &Options) -> Result<Self> {
        let batch_sizes = processor.batch_sizes(options.batch_size)?;
        processor.check(options.precision)?;
        let definition = Definition::open(model, options.revision.as_deref(), options.patches)?;
        let [image, text] =
            [&definition.image, &definition.text].map(|weights| processor.tower(weights, options.precision));
        Self::start(definition, processor, options.precision, Runner::new([image?, text?], batch_sizes))
    }

    fn start(
        definition: Definition,
        processor: Processor,
        precision: Precision,
        runner: Runner,
    ) -> Result<Self> {
        let (memory, cores) = (memory::limit(), rayon::current_num_threads());
        let (definition, queue) = (Arc::new(definition), Arc::new(Queue::new(memory)));
        let workers = Arc::new(Workers::new(definition.clone(), runner.most_pixels(), memory));
        let mut running = Running {
            definition,
            processor,
            precision,
            queue,
            batch_sizes: runner.batch_sizes.clone(),
            runner: Arc::new(Mutex::new(runner)),
            timings: Arc::default(),
            memory,
            threads: Vec::new(),
        };

        // A few more than there are cores, to use the time that a worker waits for its file.
        for _ in 0..cores + cores.div_ceil(8) {
            let (workers, queue) = (workers.clone(), running.queue.clone());
            spawn("worker", move || workers.work(&queue))?;
        }
        // In rayon's global pool, callers that wait for their answers could leave no thread to make them.
        let pool = rayon::ThreadPoolBuilder::new().num_threads(cores).build().map_err(cannot_start)?;
        let (to_collector, launched) = mpsc::channel();
        let (queue, runner) = (running.queue.clone(), running.runner.clone());
        let launch = move || pool.install(|| launcher::launch(&queue, &runner, to_collector));
        running.threads.push(spawn("launcher", launch)?);
        let (queue, timings) = (running.queue.clone(), running.timings.clone());
        running.threads.push(spawn("collector", move || launcher::collect(&queue, launched, &timings))?);
        Ok(Self(Arc::new(running)))
    }

    /// Embeds inputs of any kinds, and answers each in their order.
    pub fn embed(&self, inputs: impl IntoIterator<Item = Input>) -> Result<Vec<Answer>> {
        self.stream(inputs).collect()
    }

    /// As [`Engine::embed`], but takes inputs only a few batches ahead of the answers, so there may be any
    /// number of them. The answers end after an error of the engine's own.
    pub fn stream<I: IntoIterator<Item = Input>>(
        &self,
        inputs: I,
    ) -> impl Iterator<Item = Result<Answer>> + use<I> {
        let (feed, mut answers) = self.job();
        let (mut feed, mut inputs) = (Some(feed), inputs.into_iter());
        std::iter::from_fn(move || {
            while let Some(open) = &mut feed
                && open.has_room()
            {
                if !inputs.next().is_some_and(|input| open.push(input)) {
                    feed = None;
                }
            }
            answers.next()
        })
    }

    /// The two ends of a stream, for those who feed it on one thread and read it on another, or who cannot
    /// wait for long. One thread that does both must ask [`Feed::has_room`], or it waits for itself.
    pub fn job(&self) -> (Feed, Answers) {
        job::start(self)
    }

    /// Starts on inputs that are wanted soon, ahead of any job's and in batches shared with other requests.
    /// It returns at once, however much is waiting, so the caller must bound its requests.
    pub fn request(&self, inputs: impl IntoIterator<Item = Input>) -> Request {
        let (request, tickets) = Request::new(self, inputs.into_iter().collect(), 0);
        self.0.queue.add_request(tickets, self.batch_sizes());
        request
    }

    /// The cosine similarity of each of `a` with each of `b`: a row for each of `a`.
    pub fn similarity(&self, a: &[Embedding], b: &[Embedding]) -> Result<Vec<Vec<f32>>> {
        let dimension = self.dimension();
        if let Some(other) = a.iter().chain(b).map(Vec::len).find(|&length| length != dimension) {
            return Err(Error::Invalid(format!("an embedding has {other} values, not {dimension}")));
        }
        if a.is_empty() || b.is_empty() {
            return Ok(vec![Vec::new(); a.len()]);
        }
        let cosines = self.0.processor.similarity(&a.concat(), &b.concat(), dimension)?;
        Ok(cosines.chunks(b.len()).map(<[f32]>::to_vec).collect())
    }

    /// The probability of each label, from its cosine with one image. CLIP's add up to one;
    /// SigLIP judges each label alone.
    pub fn probabilities(&self, cosines: &[f32]) -> Vec<f32> {
        self.0.definition.scoring.probabilities(cosines)
    }

    /// The number of values in an embedding.
    pub fn dimension(&self) -> usize {
        self.0.definition.image.dimension
    }

    /// The width and height that images are brought to. A NaFlex model brings only square ones to this size.
    pub fn image_size(&self) -> (u32, u32) {
        self.0.definition.resize.output()
    }

    /// The most images that run at once. It shrinks when GPU memory is short.
    pub fn batch_size(&self) -> usize {
        self.0.batch_sizes.get(Modality::Image)
    }

    /// The device in use: never [`Device::Auto`].
    pub fn device(&self) -> Device {
        self.0.processor.device()
    }

    /// The precision that it was loaded with.
    pub fn precision(&self) -> Precision {
        self.0.precision
    }

    /// The device in words: the GPU's name and kernel set, or the CPU's threads.
    pub fn device_name(&self) -> String {
        self.0.processor.to_string()
    }

    /// Why [`Device::Auto`] took the CPU, if it did.
    pub fn fallback_reason(&self) -> Option<&str> {
        self.0.processor.fallback_reason()
    }

    /// What the device has done since the engine was loaded.
    pub fn timings(&self) -> Timings {
        *lock(&self.0.timings)
    }

    /// By [`Modality`].
    fn batch_sizes(&self) -> [usize; 2] {
        Modality::ALL.map(|modality| self.0.batch_sizes.get(modality))
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Engine({} on {})", self.0.definition.name(), self.0.processor)
    }
}

impl Drop for Running {
    /// The device's memory is free once this returns. A worker may be stuck on a pipe, so none is waited for.
    fn drop(&mut self) {
        self.queue.stop();
        let others = self.threads.drain(..).filter(|other| other.thread().id() != thread::current().id());
        others.for_each(|thread| _ = thread.join());
    }
}

fn spawn(role: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    thread::Builder::new().name(role.into()).spawn(work).map_err(cannot_start)
}

fn cannot_start(cause: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("cannot start a thread (RAYON_NUM_THREADS sets how many): {cause}"))
}

/// Whatever can panic is caught before it unwinds past a lock, so a poisoned one guards nothing broken.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Turns a panic into an error, since a thread that died would leave its callers waiting for ever.
fn survive<T>(operation: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let failed = |_| Err(Error::Gpu { operation: operation.into(), cause: "ferroclip panicked".into() });
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(failed)
}
