//! A tower on its back end: its weights, its workspace and the batch in it.

use std::any::Any;
use std::collections::HashMap;

use super::Embedding;
use super::description::{InputWeights, TowerWeights};
use super::network::{BatchShape, Network, Workspace};
use crate::backend::{Backend, NO_ROW};
use crate::{Error, Result};

/// The most batch shapes whose launches are kept for replay.
const MOST_RECORDINGS: usize = 16;
/// Kernels index with 32 bits, signed in places.
const MOST_ELEMENTS: usize = i32::MAX as usize;

/// The inputs of one forward pass.
pub enum Batch<'a> {
    Pixels(&'a [u8]),
    /// Images that `fill` writes into the back end's own kind of pixel buffer.
    OnDevice {
        images: usize,
        fill: &'a mut dyn FnMut(&mut dyn Any) -> Result<()>,
    },
    Tokens(&'a [Vec<u32>]),
}

/// A batch that is on the device.
pub trait Pass {
    /// Starts a forward pass and does not wait for it. With `replay`, its launches are recorded once
    /// and then started as one, unless the batch's texts differ in length.
    fn enqueue(&mut self, replay: bool) -> Result<()>;
    /// Waits for all that was started.
    fn wait(&self) -> Result<()>;
    /// Waits, and copies out the last pass's embeddings. They may not be finite.
    fn read(&self) -> Result<Vec<Embedding>>;
}

/// A tower on any back end.
pub trait Tower: Pass + Send {
    /// The most inputs whose buffers the kernels can index.
    fn largest_batch(&self) -> usize;
    /// Loads the weights, if this is their first use, and makes room for so many inputs.
    fn reserve(&mut self, inputs: usize) -> Result<()>;
    /// Frees the workspace. Returns whether there was one.
    fn release(&mut self) -> bool;
    /// Uploads a batch for which there is room.
    fn stage(&mut self, batch: Batch) -> Result<()>;
    /// The back end's own kind of buffer in which a pass leaves its embeddings, and the length of a row.
    fn output(&mut self) -> Result<(&mut dyn Any, usize)>;
}

pub struct BackendTower<B: Backend> {
    // Before `network`, so that recordings are dropped before the buffers that they name.
    room: Option<Room<B>>,
    network: Option<Network<B>>,
    weights: TowerWeights,
    backend: B,
}

/// A workspace, and what is only valid for its buffers.
struct Room<B: Backend> {
    recordings: HashMap<BatchShape, B::Recording>,
    workspace: Workspace<B>,
    capacity: usize,
    staged: Option<BatchShape>,
}

fn nothing_staged() -> Error {
    Error::Invalid("there is no batch on the device".into())
}

impl<B: Backend> BackendTower<B> {
    pub fn new(backend: B, weights: TowerWeights) -> Self {
        Self { room: None, network: None, weights, backend }
    }

    /// Every image's tokens lie alike, so the lists for the largest batch serve all smaller ones.
    fn index_images(&self, images: usize, class_token: bool, workspace: &mut Workspace<B>) -> Result<()> {
        let (images, tokens, extra) = (images as u32, self.weights.tokens as u32, u32::from(class_token));
        let patch_row = |row: u32| match (row % tokens).checked_sub(extra) {
            Some(patch) => row / tokens * (tokens - extra) + patch,
            None => NO_ROW,
        };
        let ids: Vec<u32> = (0..images * tokens).map(patch_row).collect();
        let places: Vec<u32> = (0..images).flat_map(|_| 0..tokens).collect();
        let first_rows: Vec<u32> = (0..images).map(|image| image * tokens).collect();
        self.backend.write_indices(&ids, &mut workspace.ids)?;
        self.backend.write_indices(&places, &mut workspace.places)?;
        self.backend.write_indices(&first_rows, &mut workspace.pooled_rows)
    }
}

/// Packs texts back to back, with no padding.
fn write_texts<B: Backend>(
    backend: &B,
    texts: &[Vec<u32>],
    workspace: &mut Workspace<B>,
) -> Result<BatchShape> {
    let ids = texts.concat();
    let (mut places, mut starts) = (Vec::with_capacity(ids.len()), vec![0]);
    for text in texts {
        places.extend(0..text.len() as u32);
        starts.push(places.len() as u32);
    }
    let last_rows: Vec<u32> = starts[1..].iter().map(|end| end - 1).collect();
    backend.write_indices(&ids, &mut workspace.ids)?;
    backend.write_indices(&places, &mut workspace.places)?;
    backend.write_indices(&starts, &mut workspace.starts)?;
    backend.write_indices(&last_rows, &mut workspace.pooled_rows)?;
    Ok(BatchShape {
        inputs: texts.len(),
        rows: ids.len(),
        longest: texts.iter().map(Vec::len).max().unwrap_or(0),
    })
}

/// The kernels trust ids and lengths, which they read from the device.
fn check_texts(texts: &[Vec<u32>], weights: &TowerWeights) -> Result<()> {
    let InputWeights::Tokens { vocabulary, .. } = weights.input else {
        return Err(Error::Invalid("the image tower takes no texts".into()));
    };
    if let Some(length) = texts.iter().map(Vec::len).find(|length| !(1..=weights.tokens).contains(length)) {
        return Err(Error::Invalid(format!("a text has {length} tokens, not 1 to {}", weights.tokens)));
    }
    match texts.iter().flatten().find(|&&id| id as usize >= vocabulary) {
        Some(id) => {
            Err(Error::Invalid(format!("token {id} is outside the model's vocab_size, {vocabulary}")))
        }
        None => Ok(()),
    }
}

impl<B: Backend> Tower for BackendTower<B> {
    fn largest_batch(&self) -> usize {
        (MOST_ELEMENTS / self.weights.wide_elements().max(self.weights.pixel_bytes())).max(1)
    }

    fn reserve(&mut self, inputs: usize) -> Result<()> {
        if self.network.is_none() {
            self.network = Some(Network::load(&self.backend, &self.weights)?);
        }
        if self.room.as_ref().is_some_and(|room| room.capacity >= inputs) {
            return Ok(());
        }
        self.release();
        let mut workspace = Workspace::reserve(&self.backend, &self.weights, inputs)?;
        if let InputWeights::Patches { class_token, .. } = &self.weights.input {
            self.index_images(inputs, class_token.is_some(), &mut workspace)?;
        }
        self.room = Some(Room { recordings: HashMap::new(), workspace, capacity: inputs, staged: None });
        Ok(())
    }

    fn release(&mut self) -> bool {
        // A pass may still be running in it. If that fails, the next operation reports it.
        self.room.take().inspect(|_| drop(self.backend.synchronize())).is_some()
    }

    fn stage(&mut self, batch: Batch) -> Result<()> {
        let Self { room, weights, backend, .. } = self;
        let Room { workspace, staged, .. } = room.as_mut().ok_or_else(nothing_staged)?;
        let images = |inputs| BatchShape { inputs, rows: inputs * weights.tokens, longest: weights.tokens };
        *staged = None;
        *staged = Some(match batch {
            Batch::Pixels(pixels) => {
                backend.write_pixels(pixels, &mut workspace.pixels)?;
                images(pixels.len() / weights.pixel_bytes())
            }
            Batch::OnDevice { images: count, fill } => {
                fill(&mut workspace.pixels)?;
                images(count)
            }
            Batch::Tokens(texts) => {
                check_texts(texts, weights)?;
                write_texts(backend, texts, workspace)?
            }
        });
        Ok(())
    }

    fn output(&mut self) -> Result<(&mut dyn Any, usize)> {
        let room = self.room.as_mut().ok_or_else(nothing_staged)?;
        Ok((&mut room.workspace.embeddings, self.weights.padded_dimension()))
    }
}

impl<B: Backend> Pass for BackendTower<B> {
    fn enqueue(&mut self, replay: bool) -> Result<()> {
        let Self {
            room: Some(Room { recordings, workspace, staged: Some(shape), .. }),
            network: Some(network),
            backend,
            ..
        } = self
        else {
            return Err(nothing_staged());
        };
        let mut forward = || network.forward(backend, *shape, workspace);
        // A ragged batch's shape hardly ever comes again.
        if !replay || shape.is_ragged() {
            return forward();
        }
        if recordings.len() == MOST_RECORDINGS && !recordings.contains_key(shape) {
            recordings.clear();
        }
        backend.replay(recordings.entry(*shape).or_default(), forward)
    }

    fn wait(&self) -> Result<()> {
        self.backend.synchronize()
    }

    fn read(&self) -> Result<Vec<Embedding>> {
        let Some(Room { workspace, staged: Some(shape), .. }) = &self.room else {
            return Err(nothing_staged());
        };
        let stride = self.weights.padded_dimension();
        let values = self.backend.read_floats(&workspace.embeddings, shape.inputs * stride)?;
        Ok(values.chunks(stride).map(|row| row[..self.weights.dimension].to_vec()).collect())
    }
}
