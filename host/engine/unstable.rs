//! What stores, benchmarks and tests need of an engine beyond the stable API.

use std::path::Path;
use std::sync::MutexGuard;

use super::device::Processor;
use super::runner::{Modality, Runner};
use super::tower::{Pass, Prepared};
use super::{Engine, Options, lock};
use crate::backend::{Image, ImageData};
use crate::cuda::Gpu;
use crate::input::image::RgbImage;
use crate::model::definition::Definition;
use crate::model::description::Normalisation;
use crate::model::{Identity, TowerShape};
use crate::resize::{Planner, Resize};
use crate::{Error, Result};

/// One batch on the device, to be run any number of times. The engine does nothing else meanwhile.
pub struct Staged<'a> {
    runner: MutexGuard<'a, Runner>,
    modality: Modality,
    /// The inputs in it: as many as were asked for, unless fewer fit in one batch.
    pub count: usize,
}

impl Staged<'_> {
    /// Its forward pass.
    pub fn pass(&mut self) -> &mut dyn Pass {
        &mut *self.runner.towers[self.modality as usize]
    }
}

#[doc(hidden)]
impl Engine {
    /// Opens a model on a GPU that is already open, or on the simulator.
    pub fn load_on(model: impl AsRef<Path>, gpu: Gpu, options: &Options) -> Result<Self> {
        Self::open(model.as_ref(), Processor::Gpu { gpu, ordinal: 0 }, options)
    }

    /// The GPU in use, if it is one.
    pub fn gpu(&self) -> Option<&Gpu> {
        self.0.processor.gpu()
    }

    /// The model's name and fingerprint.
    pub fn identity(&self) -> Identity {
        self.0.definition.identity()
    }

    /// The model's family, in words.
    pub fn family(&self) -> &str {
        self.0.definition.family
    }

    /// For each channel, the mean and the deviation by which values from 0 to 1 are normalised.
    pub fn normalisation(&self) -> Option<[[f64; 3]; 2]> {
        self.0.definition.image.normalisation().map(Normalisation::mean_and_deviation)
    }

    /// About how many bytes of the device each tower takes: for its weights, and for a full batch. In eight
    /// bits the weights take less than this.
    pub fn memory(&self) -> [[usize; 2]; 2] {
        let element = self.0.processor.element_bytes();
        let Definition { image, text, .. } = &*self.0.definition;
        [(image, Modality::Image), (text, Modality::Text)].map(|(tower, modality)| {
            let one_input = element * tower.workspace_elements() + tower.pixel_bytes();
            [element * tower.shape().parameters, self.0.batch_sizes.get(modality) * one_input]
        })
    }

    /// How an image is brought to the model's size.
    pub fn resize(&self) -> &Resize {
        &self.0.definition.resize
    }

    /// The ids that the text tower reads for each text.
    pub fn tokenize(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<u32>>> {
        texts.iter().map(|text| self.0.definition.tokenizer()?.encode(text.as_ref())).collect()
    }

    /// The sizes of the image tower.
    pub fn image_shape(&self) -> TowerShape {
        self.0.definition.image.shape()
    }

    /// The sizes of the text tower.
    pub fn text_shape(&self) -> TowerShape {
        self.0.definition.text.shape()
    }

    /// The number of token ids.
    pub fn vocabulary(&self) -> usize {
        self.0.definition.text.vocabulary()
    }

    /// The most texts that run at once.
    pub fn text_batch_size(&self) -> usize {
        self.0.batch_sizes.get(Modality::Text)
    }

    /// Uploads a batch of seeded noise.
    pub fn stage_images(&self, count: usize) -> Result<Staged<'_>> {
        let ((width, height), planner) = (self.image_size(), Planner::unchanged());
        let image = |seed: usize| {
            let mut pixels = RgbImage::new(width, height);
            fastrand::Rng::with_seed(seed as u64).fill(&mut pixels);
            Prepared::Image(Image::new(ImageData::Rgb(pixels.into()), &planner))
        };
        self.stage((0..count).map(image).collect())
    }

    /// Uploads a batch of token ids.
    pub fn stage_tokens(&self, ids: &[Vec<u32>]) -> Result<Staged<'_>> {
        self.stage(ids.iter().cloned().map(Prepared::Tokens).collect())
    }

    fn stage(&self, inputs: Vec<Prepared>) -> Result<Staged<'_>> {
        let modality =
            inputs.first().ok_or_else(|| Error::Invalid("a batch needs an input".into()))?.modality();
        let mut runner = lock(&self.0.runner);
        let count = runner.reserve(modality, inputs.len())?;
        runner.towers[modality as usize].launch(&inputs[..count])?()?;
        Ok(Staged { runner, modality, count })
    }
}
