//! CLIP and SigLIP, from a checkpoint's files to embeddings.
//!
//! Opening a model has one of the `families` turn its `files` into a `description` of each tower. A
//! tower's first use folds its tensors (`fold`) into a `network` on a back end, which `runner` feeds
//! one batch at a time.

pub(crate) mod definition;
pub(crate) mod description;
mod encoder;
mod families;
pub(crate) mod files;
mod fold;
mod identity;
mod network;
mod options;
pub(crate) mod runner;
pub(crate) mod tower;
pub(crate) mod tutorial;
mod unstable;

use std::path::Path;

use rayon::prelude::*;

use self::definition::Definition;
pub use self::definition::cached_revision_v1;
pub use self::description::TowerShape;
pub use self::identity::Identity;
use self::options::Processor;
pub use self::options::{Device, Options};
use self::runner::{Modality, Runner};
use self::tower::Batch;
use crate::input;
use crate::path::path_text;
use crate::resize::Resize;
use crate::{Error, Result};

/// The model that the program uses unless it is given another.
pub const DEFAULT_MODEL: &str = "google/siglip-base-patch16-224";

/// A vector of unit length. The dot product of two is their cosine similarity.
pub type Embedding = Vec<f32>;

/// A CLIP or SigLIP model, ready to embed images and texts.
///
/// Each tower goes to the device when it is first used, so embedding only images never pays for the
/// text tower. Embedding takes `&mut self` because every batch runs in the model's one workspace.
pub struct Model {
    definition: Definition,
    processor: Processor,
    runner: Runner,
}

impl Model {
    /// Opens a folder, or a Hugging Face id such as [`DEFAULT_MODEL`], on the best device there is.
    /// Files that are not in the Hugging Face cache are downloaded into it.
    pub fn load(model: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(model, &Options::default())
    }

    /// As [`Model::load`], with a choice of device, kernels and batch size.
    pub fn load_with(model: impl AsRef<Path>, options: &Options) -> Result<Self> {
        // The device comes first, so that a missing GPU is reported before a long download.
        Self::open(model.as_ref(), options.revision.as_deref(), Processor::open(options)?, options.batch_size)
    }

    fn open(
        model: &Path,
        revision: Option<&str>,
        processor: Processor,
        batch_size: Option<usize>,
    ) -> Result<Self> {
        if batch_size == Some(0) {
            return Err(Error::Invalid("the batch size must be at least 1".into()));
        }
        let definition = Definition::open(model, revision)?;
        let (images, texts) = processor.batch_sizes(batch_size);
        let runner = Runner::new(
            (processor.tower(definition.image.clone()), images),
            (processor.tower(definition.text.clone()), texts),
        );
        Ok(Self { definition, processor, runner })
    }

    /// Embeds image files, decoding and resizing them on all cores. Fails if any of them does.
    pub fn embed_images(&mut self, paths: &[impl AsRef<Path>]) -> Result<Vec<Embedding>> {
        let paths: Vec<&Path> = paths.iter().map(AsRef::as_ref).collect();
        let mut embeddings = Vec::with_capacity(paths.len());
        for paths in paths.chunks(self.batch_size()) {
            let resize = self.resize();
            let images: Vec<Result<Vec<u8>>> =
                paths.par_iter().map(|path| Ok(resize.apply(&input::image::open(path)?))).collect();
            let pixels = images.into_iter().collect::<Result<Vec<_>>>()?.concat();
            embeddings.extend(self.embed_each_image(&pixels, |index| path_text(paths[index]))?);
        }
        embeddings.into_iter().collect()
    }

    /// Embeds images that already have the [size](Model::image_size) that the model takes. They lie
    /// back to back, each as rows of RGB bytes.
    pub fn embed_pixels(&mut self, pixels: &[u8]) -> Result<Vec<Embedding>> {
        self.embed_each_image(pixels, |index| format!("image {index}"))?.into_iter().collect()
    }

    /// Embeds texts. One that is longer than the model's context is cut short.
    pub fn embed_texts(&mut self, texts: &[impl AsRef<str>]) -> Result<Vec<Embedding>> {
        self.embed_each_text(texts)?.into_iter().collect()
    }

    /// As [`Model::embed_pixels`], with a result for each image. `name` names an image in an error.
    #[doc(hidden)]
    pub fn embed_each_image(
        &mut self,
        pixels: &[u8],
        name: impl Fn(usize) -> String,
    ) -> Result<Vec<Result<Embedding>>> {
        let size = self.image_bytes();
        let embeddings = self.runner.embed(Modality::Image, self.count_images(pixels)?, |images| {
            Batch::Pixels(&pixels[images.start * size..images.end * size])
        })?;
        Ok(check_finite(embeddings, name))
    }

    /// As [`Model::embed_texts`], with a result for each text.
    #[doc(hidden)]
    pub fn embed_each_text(&mut self, texts: &[impl AsRef<str>]) -> Result<Vec<Result<Embedding>>> {
        let ids = self.tokenize(texts)?;
        let embeddings = self.runner.embed(Modality::Text, ids.len(), |texts| Batch::Tokens(&ids[texts]))?;
        Ok(check_finite(embeddings, |index| format!("text {:?}", texts[index].as_ref())))
    }

    /// The ids that the text tower reads for each text.
    #[doc(hidden)]
    pub fn tokenize(&mut self, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<u32>>> {
        if texts.is_empty() {
            return Ok(Vec::new());
        }
        let tokenizer = self.definition.tokenizer()?;
        let texts: Vec<&str> = texts.iter().map(AsRef::as_ref).collect();
        texts.par_iter().map(|text| tokenizer.encode(text)).collect()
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
        let cosines = self.processor.similarity(&a.concat(), &b.concat(), dimension)?;
        Ok(cosines.chunks(b.len()).map(<[f32]>::to_vec).collect())
    }

    /// The probability of each label, from its cosine with one image. CLIP's add up to one;
    /// SigLIP judges each label alone.
    pub fn probabilities(&self, cosines: &[f32]) -> Vec<f32> {
        self.probability_rule()(cosines)
    }

    /// [`Model::probabilities`], for use while the model is busy.
    #[doc(hidden)]
    pub fn probability_rule(&self) -> impl Fn(&[f32]) -> Vec<f32> + use<> {
        let scoring = self.definition.scoring;
        move |cosines| scoring.probabilities(cosines)
    }

    /// The number of values in an embedding.
    pub fn dimension(&self) -> usize {
        self.definition.image.dimension
    }

    /// The width and height of the images that the model takes.
    pub fn image_size(&self) -> (u32, u32) {
        self.resize().output()
    }

    /// How an image is brought to that size.
    #[doc(hidden)]
    pub fn resize(&self) -> &Resize {
        &self.definition.resize
    }

    /// The most images that run at once. It shrinks when GPU memory is short.
    pub fn batch_size(&self) -> usize {
        self.runner.batch_size(Modality::Image)
    }

    /// The device in use: never [`Device::Auto`].
    pub fn device(&self) -> Device {
        self.processor.device()
    }

    /// The device in words: the GPU's name and kernel set, or the CPU's threads.
    pub fn device_name(&self) -> String {
        self.processor.to_string()
    }

    /// Why [`Device::Auto`] took the CPU, if it did.
    pub fn fallback_reason(&self) -> Option<&str> {
        match &self.processor {
            Processor::Cpu { fallback_reason } => fallback_reason.as_deref(),
            Processor::Gpu { .. } => None,
        }
    }

    fn image_bytes(&self) -> usize {
        let (width, height) = self.image_size();
        width as usize * height as usize * 3
    }

    fn count_images(&self, pixels: &[u8]) -> Result<usize> {
        let (width, height) = self.image_size();
        if !pixels.len().is_multiple_of(self.image_bytes()) {
            let bytes = pixels.len();
            return Err(Error::Invalid(format!("{bytes} bytes are not whole {width}x{height} RGB images")));
        }
        Ok(pixels.len() / self.image_bytes())
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Model({} on {})", self.definition.name(), self.processor)
    }
}

/// Turns each embedding that holds a NaN or an infinity into an error, named by its index.
pub(crate) fn check_finite(
    embeddings: Vec<Embedding>,
    name: impl Fn(usize) -> String,
) -> Vec<Result<Embedding>> {
    let check = |(index, embedding): (usize, Embedding)| {
        let finite = embedding.iter().all(|value| value.is_finite());
        if finite { Ok(embedding) } else { Err(Error::NonFinite(name(index))) }
    };
    embeddings.into_iter().enumerate().map(check).collect()
}
