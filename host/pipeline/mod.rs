//! Embeds a stream of images and their captions, in order, with every core and the device kept busy.
//!
//! ```text
//! items -> workers ----------> launcher ---------> collector --------> sink
//!          read and decode     queues a batch      waits for its       on the calling
//!          into a room         on the device       embeddings          thread
//!              ^                                       |
//!              +------------- the empty room ----------+
//! ```
//!
//! A *room* holds one batch of images. There are only three, so memory does not grow with the
//! input. The launcher does not wait for a GPU, so the next batch is queued before the last has ended.
//! Which items share a batch depends on their order alone, so two runs give the same bits.

mod batch;
mod budget;
mod cpu;
mod feed;
mod gpu;
#[cfg(test)]
mod tests;
mod worker;

use std::path::PathBuf;
use std::sync::mpsc::{channel, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread;

use self::batch::Started;
use self::feed::Feed;
use self::worker::Budgets;
use crate::input::image::{Decoder, Fault};
use crate::{Embedding, Error, Model, Result};

/// One batch runs, one waits in the device's queue and one is being decoded.
const ROOMS: usize = 3;
/// The batches of results that may wait for a sink that is busy with its disk.
const BACKLOG: usize = 16;

/// Where an image's file is.
#[derive(Debug)]
pub enum Image {
    /// On disk.
    File(PathBuf),
    /// In memory.
    Bytes {
        /// What an error calls it.
        name: PathBuf,
        /// The file's content.
        bytes: Vec<u8>,
    },
}

impl Image {
    /// The file `name`, which is read from disk unless its `bytes` are given.
    pub fn new(name: PathBuf, bytes: Option<Vec<u8>>) -> Self {
        match bytes {
            Some(bytes) => Self::Bytes { name, bytes },
            None => Self::File(name),
        }
    }
}

/// One image to embed.
#[derive(Debug)]
pub struct Item<T> {
    /// Comes back with the result.
    pub tag: T,
    /// The image, or an error that comes back in its turn as this item's result.
    pub image: Result<Image>,
    /// A text to embed beside it.
    pub caption: Option<String>,
}

/// An item's embeddings, of unit length.
#[derive(Debug)]
#[non_exhaustive]
pub struct Embeddings {
    /// The image's.
    pub image: Embedding,
    /// The caption's, if it has one.
    pub text: Option<Embedding>,
}

/// Hands `sink` each item's tag with its embeddings or its own error, in the order of `items`.
///
/// Stops early only if `sink` or the device fails. `sink` runs on the calling thread.
pub fn embed<T: Send, E: From<Error>>(
    model: &mut Model,
    items: impl Iterator<Item = Item<T>> + Send,
    sink: impl FnMut(T, Result<Embeddings>) -> Result<(), E>,
) -> Result<(), E> {
    match model.gpu() {
        Some(device) => run(&gpu::OnGpu::new(device, model)?, model, items, sink),
        None => run(&cpu::OnCpu::new(model), model, items, sink),
    }
}

/// Why an image is not in its room.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
enum Setback {
    /// Costs one item.
    Image(#[from] Fault),
    /// Ends the job.
    Device(#[from] Error),
}

/// What differs between the CPU and a GPU: where a batch waits, and what resizes it.
trait Device: Sync {
    type Room: Send + Sync;
    /// What a worker keeps from one image to the next.
    type Scratch: Default;

    /// An empty room and its number of slots, which is the same every time.
    fn room(&self) -> Result<(Self::Room, usize)>;
    /// Decodes an image into a slot of a room.
    fn put(
        &self,
        image: Decoder,
        room: &Self::Room,
        slot: usize,
        scratch: &mut Self::Scratch,
    ) -> Result<(), Setback>;
    /// Starts to embed the images in a room.
    fn start(&self, model: &mut Model, room: &mut Self::Room) -> Result<()>;
    /// Waits for their embeddings, in the order of their slots, and empties the room.
    /// One that is not finite is an error.
    fn finish(&self, room: &mut Self::Room) -> Result<Vec<Result<Embedding>>>;
}

/// When a stage ends it drops its ends of the channels, which ends its neighbours in turn.
fn run<D: Device, T: Send, E: From<Error>>(
    device: &D,
    model: &mut Model,
    items: impl Iterator<Item = Item<T>> + Send,
    mut sink: impl FnMut(T, Result<Embeddings>) -> Result<(), E>,
) -> Result<(), E> {
    let (vacate, rooms) = channel();
    let mut batch_size = 0;
    for _ in 0..ROOMS {
        let (room, slots) = device.room()?;
        batch_size = slots;
        vacate.send(room).expect("the receiver is at hand");
    }
    let (feed, decoded) = Feed::new(items, rooms, batch_size);
    let (feed, budgets) = (Arc::new(Mutex::new(feed)), Budgets::default());

    thread::scope(|scope| {
        // A few more than there are cores, to use the time that a worker waits for its file.
        let cores = rayon::current_num_threads();
        for feed in std::iter::repeat_n(feed, cores + cores.div_ceil(8)) {
            scope.spawn(|| worker::work(device, feed, &budgets));
        }

        let (to_collector, started) = channel();
        scope.spawn(move || {
            // The weights load while the first images are decoded.
            if let Err(error) = model.reserve_images(1) {
                return to_collector.send(Err(error)).ok();
            }
            decoded
                .map(|batch| Started::new(device, model, batch))
                .try_for_each(|batch| to_collector.send(batch).ok())
        });

        let (to_sink, finished) = sync_channel(BACKLOG);
        scope.spawn(move || {
            started.into_iter().try_for_each(|batch| {
                to_sink.send(batch.and_then(|batch| batch.finish(device, &vacate))).ok()
            })
        });

        finished
            .into_iter()
            .try_for_each(|results| results?.into_iter().try_for_each(|(tag, result)| sink(tag, result)))
    })
}
