//! A tower on its back end: its weights, its workspace and the batch in it.
//!
//! [`Tower`] is where the back end's type is erased. Nothing above it knows the CPU from a GPU.

use std::collections::HashMap;
use std::time::Duration;

use super::Embedding;
use super::runner::Modality;
use crate::backend::{Backend, Image, Later, Loading};
use crate::model::description::TowerWeights;
use crate::model::network::{BatchShape, Network, Precision, Workspace};
use crate::{Error, Result};

/// The most batch shapes whose launches are kept for replay. None is ever thrown away for another.
const MOST_RECORDINGS: usize = 256;
/// The launches of a larger batch take the host less time than the device, so only a full one is recorded.
const SMALL_BATCH: usize = 32;
/// Kernels index with 32 bits, signed in places.
const MOST_ELEMENTS: usize = i32::MAX as usize;

/// An input as a tower takes it.
pub enum Prepared {
    Image(Image),
    Tokens(Vec<u32>),
}

impl Prepared {
    pub fn modality(&self) -> Modality {
        if self.image().is_some() { Modality::Image } else { Modality::Text }
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Image(image) => image.bytes(),
            Self::Tokens(ids) => size_of_val(&**ids),
        }
    }

    fn image(&self) -> Option<&Image> {
        if let Self::Image(image) = self { Some(image) } else { None }
    }

    pub fn tokens(&self) -> Option<&[u32]> {
        if let Self::Tokens(ids) = self { Some(ids) } else { None }
    }
}

/// What one forward pass gives.
pub struct Embedded {
    /// `None` for an image that the back end declined. The others may not be finite.
    pub embeddings: Vec<Option<Embedding>>,
    pub timings: Timings,
}

/// Where a device's time went. Loading weights is no part of it.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Timings {
    /// How many batches it ran.
    pub batches: u64,
    /// Waiting for images and token ids to arrive.
    pub host_to_device: Duration,
    /// Decoding, resizing and forward passes.
    pub kernels: Duration,
    /// Copying embeddings back.
    pub device_to_host: Duration,
}

impl Timings {
    pub(super) fn add(&mut self, more: &Self) {
        self.batches += more.batches;
        self.host_to_device += more.host_to_device;
        self.kernels += more.kernels;
        self.device_to_host += more.device_to_host;
    }

    /// What was added after `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            batches: self.batches.saturating_sub(earlier.batches),
            host_to_device: self.host_to_device.saturating_sub(earlier.host_to_device),
            kernels: self.kernels.saturating_sub(earlier.kernels),
            device_to_host: self.device_to_host.saturating_sub(earlier.device_to_host),
        }
    }
}

/// A batch that is on the device.
pub trait Pass {
    /// Starts a forward pass and does not wait for it. With `replay`, its launches may be recorded once
    /// and then started as one.
    fn enqueue(&mut self, replay: bool) -> Result<()>;
    /// Waits for all that was started.
    fn wait(&self) -> Result<()>;
}

/// A tower on any back end.
pub trait Tower: Pass + Send {
    /// The most inputs whose buffers the kernels can index.
    fn largest_batch(&self) -> usize;
    /// See [`Backend::most_pixels`].
    fn most_pixels(&self) -> usize;
    /// Puts the weights on the device, unless they are there.
    fn load(&mut self) -> Result<()>;
    /// Frees the weights. Returns whether they were loaded.
    fn unload(&mut self) -> bool;
    /// Makes room for so many inputs.
    fn reserve(&mut self, inputs: usize) -> Result<()>;
    /// Frees that room. Returns whether there was any.
    fn release(&mut self) -> bool;
    /// Queues all the work of a batch for which there is room, and does not wait for it.
    fn launch(&mut self, inputs: &[Prepared]) -> Result<Later<Embedded>>;
}

pub struct BackendTower<B: Backend> {
    buffers: Option<BatchBuffers<B>>,
    network: Option<Network<B>>,
    weights: TowerWeights,
    precision: Precision,
    backend: B,
}

/// A workspace, and what is only valid for it.
struct BatchBuffers<B: Backend> {
    recordings: HashMap<BatchShape, B::Recording>,
    workspace: Workspace<B>,
    transfers: B::Transfers,
    capacity: usize,
    staged: Option<BatchShape>,
}

fn nothing_staged() -> Error {
    Error::Invalid("there is no batch on the device".into())
}

impl<B: Backend> BackendTower<B> {
    pub fn new(backend: B, weights: TowerWeights, precision: Precision) -> Self {
        Self { buffers: None, network: None, weights, precision, backend }
    }

    /// Queues what puts a batch into the workspace.
    fn stage(&mut self, inputs: &[Prepared]) -> Result<Loading<B>> {
        let Self { buffers, weights, backend, .. } = self;
        let BatchBuffers { workspace, transfers, staged, .. } =
            buffers.as_mut().ok_or_else(nothing_staged)?;
        *staged = None;
        let (shape, loading) = match inputs.iter().map(Prepared::image).collect::<Option<Vec<_>>>() {
            Some(images) => workspace.write_images(backend, transfers, weights, &images)?,
            None => {
                let texts = Vec::from_iter(inputs.iter().filter_map(Prepared::tokens));
                let (shape, declined) =
                    (workspace.write_texts(backend, transfers, weights, &texts)?, vec![false; texts.len()]);
                (shape, Loading { uploaded: backend.mark()?, declined: Box::new(|| Ok(declined)) })
            }
        };
        *staged = Some(shape);
        Ok(loading)
    }
}

impl<B: Backend> Tower for BackendTower<B> {
    fn largest_batch(&self) -> usize {
        (MOST_ELEMENTS / self.weights.largest_buffer()).max(1)
    }

    fn most_pixels(&self) -> usize {
        self.backend.most_pixels()
    }

    fn load(&mut self) -> Result<()> {
        if self.network.is_none() {
            self.network = Some(Network::load(&self.backend, &self.weights, self.precision)?);
        }
        Ok(())
    }

    fn unload(&mut self) -> bool {
        self.release();
        self.network.take().is_some()
    }

    fn reserve(&mut self, inputs: usize) -> Result<()> {
        if self.buffers.as_ref().is_some_and(|buffers| buffers.capacity >= inputs) {
            return Ok(());
        }
        let mut transfers = self.buffers.take().map(|buffers| buffers.transfers).unwrap_or_default();
        let workspace =
            Workspace::reserve(&self.backend, &mut transfers, &self.weights, self.precision, inputs)?;
        self.buffers = Some(BatchBuffers {
            recordings: HashMap::new(),
            workspace,
            transfers,
            capacity: inputs,
            staged: None,
        });
        Ok(())
    }

    fn release(&mut self) -> bool {
        self.buffers.take().is_some()
    }

    fn launch(&mut self, inputs: &[Prepared]) -> Result<Later<Embedded>> {
        let began = self.backend.mark()?;
        let Loading { uploaded, declined } = self.stage(inputs)?;
        self.enqueue(true)?;
        let computed = self.backend.mark()?;
        let (stride, dimension) = (self.weights.padded_dimension(), self.weights.dimension);
        let BatchBuffers { workspace, transfers, .. } = self.buffers.as_ref().ok_or_else(nothing_staged)?;
        let values = self.backend.read_floats(transfers, &workspace.embeddings, inputs.len() * stride)?;
        let ended = self.backend.mark()?;

        Ok(Box::new(move || {
            // The last point first, so that this thread sleeps only once.
            let timings = Timings {
                device_to_host: B::time_between(&computed, &ended)?,
                kernels: B::time_between(&uploaded, &computed)?,
                host_to_device: B::time_between(&began, &uploaded)?,
                batches: 1,
            };
            let embedding = |(row, declined): (&[f32], bool)| (!declined).then(|| row[..dimension].to_vec());
            Ok(Embedded {
                embeddings: values()?.chunks(stride).zip(declined()?).map(embedding).collect(),
                timings,
            })
        }))
    }
}

impl<B: Backend> Pass for BackendTower<B> {
    fn enqueue(&mut self, replay: bool) -> Result<()> {
        let Self {
            buffers: Some(BatchBuffers { recordings, workspace, staged: Some(shape), capacity, .. }),
            network: Some(network),
            backend,
            ..
        } = self
        else {
            return Err(nothing_staged());
        };
        let mut forward = || network.forward(backend, *shape, workspace);
        // A ragged batch's shape hardly ever comes again.
        let worthwhile = !shape.is_ragged() && (shape.inputs <= SMALL_BATCH || shape.inputs == *capacity);
        if replay && worthwhile && (recordings.len() < MOST_RECORDINGS || recordings.contains_key(shape)) {
            return backend.replay(recordings.entry(*shape).or_default(), forward);
        }
        forward()
    }

    fn wait(&self) -> Result<()> {
        self.backend.synchronize()
    }
}
