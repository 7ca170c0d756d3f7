//! What the program's commands need of a model beyond the stable API.

use std::any::Any;
use std::ops::Range;
use std::path::Path;

use super::options::Processor;
use super::runner::{Modality, Timings};
use super::tower::{Batch, Pass};
use super::{Identity, Model, TowerShape};
use crate::cuda::{Gpu, Tensor, Value};
use crate::{Error, Result};

#[doc(hidden)]
impl Model {
    /// Opens a model on a GPU that is already open, or on the simulator.
    pub fn load_on(model: impl AsRef<Path>, gpu: Gpu, batch_size: Option<usize>) -> Result<Self> {
        Self::open(model.as_ref(), None, Processor::Gpu { gpu, ordinal: 0 }, batch_size)
    }

    /// The GPU in use, if it is one.
    pub fn gpu(&self) -> Option<&Gpu> {
        match &self.processor {
            Processor::Gpu { gpu, .. } => Some(gpu),
            Processor::Cpu { .. } => None,
        }
    }

    /// The model's name and fingerprint.
    pub fn identity(&self) -> Identity {
        self.definition.identity()
    }

    /// The time that the `embed` methods have spent on the device since the last call of this.
    pub fn take_timings(&mut self) -> Timings {
        std::mem::take(&mut self.runner.timings)
    }

    /// The sizes of the image tower.
    pub fn image_shape(&self) -> TowerShape {
        self.definition.image.shape()
    }

    /// The sizes of the text tower.
    pub fn text_shape(&self) -> TowerShape {
        self.definition.text.shape()
    }

    /// The number of token ids.
    pub fn vocabulary(&self) -> usize {
        self.definition.text.vocabulary()
    }

    /// The most texts that run at once.
    pub fn text_batch_size(&self) -> usize {
        self.runner.batch_size(Modality::Text)
    }

    /// Loads the image tower and makes room for `count` images. Returns how many fit in one batch.
    pub fn reserve_images(&mut self, count: usize) -> Result<usize> {
        self.runner.reserve(Modality::Image, count)
    }

    /// Uploads one batch of resized images, to be run any number of times.
    pub fn stage_pixels(&mut self, pixels: &[u8]) -> Result<&mut dyn Pass> {
        self.runner.stage(Modality::Image, self.count_images(pixels)?, Batch::Pixels(pixels))
    }

    /// Uploads one batch of token ids, to be run any number of times.
    pub fn stage_tokens(&mut self, ids: &[Vec<u32>]) -> Result<&mut dyn Pass> {
        self.runner.stage(Modality::Text, ids.len(), Batch::Tokens(ids))
    }

    /// Queues `count` images on the GPU, in as many batches as its memory needs, and does not wait.
    ///
    /// `fill` queues what writes a range of them into the tower's pixel buffer, which has room and must
    /// not be replaced. `collect` queues what reads their embeddings: a row each, which may end in padding.
    pub(crate) fn start_on_gpu(
        &mut self,
        count: usize,
        mut fill: impl FnMut(Range<usize>, &mut Tensor<u8>) -> Result<()>,
        mut collect: impl FnMut(Range<usize>, &Tensor<f32>) -> Result<()>,
    ) -> Result<()> {
        fn tensor<T: Value>(buffer: &mut dyn Any) -> Result<&mut Tensor<T>> {
            buffer.downcast_mut().ok_or_else(|| Error::Invalid("the model is not on a GPU".into()))
        }
        self.runner.in_batches(Modality::Image, count, |tower, _, range| {
            let mut fill = |pixels: &mut dyn Any| fill(range.clone(), tensor(pixels)?);
            tower.stage(Batch::OnDevice { images: range.len(), fill: &mut fill })?;
            tower.enqueue(true)?;
            let (output, stride) = tower.output()?;
            let output = tensor(output)?;
            output.reshape(&[range.len(), stride])?;
            collect(range, output)
        })
    }
}
