//! The simplest client of an engine: a list in, and all its embeddings or one error out.

use std::path::Path;

use super::input::Content;
use super::{Device, Embedding, Engine, Input, Options};
use crate::input::image::RgbImage;
use crate::{Error, Result};

/// A CLIP or SigLIP model, for lists of images or texts that must all be good.
///
/// It is an [`Engine`] underneath, and as fast. Use that to share a model between threads, to embed bytes or
/// a stream, or to go on past a bad input.
pub struct Model(Engine);

impl Model {
    /// See [`Engine::load`].
    pub fn load(model: impl AsRef<Path>) -> Result<Self> {
        Engine::load(model).map(Self)
    }

    /// See [`Engine::load_with`].
    pub fn load_with(model: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Engine::load_with(model, options).map(Self)
    }

    /// The engine that does its work.
    pub fn engine(&self) -> &Engine {
        &self.0
    }

    /// Embeds image files. Fails if any of them does.
    pub fn embed_images(&mut self, paths: &[impl AsRef<Path>]) -> Result<Vec<Embedding>> {
        self.embed_all(paths.iter().map(|path| Input::file(path.as_ref())))
    }

    /// Embeds images that already have the [size](Model::image_size) that the model takes. They lie
    /// back to back, each as rows of RGB bytes.
    pub fn embed_pixels(&mut self, pixels: &[u8]) -> Result<Vec<Embedding>> {
        let (width, height) = self.image_size();
        let (bytes, image_bytes) = (pixels.len(), 3 * width as usize * height as usize);
        if !bytes.is_multiple_of(image_bytes) {
            return Err(Error::Invalid(format!("{bytes} bytes are not whole {width}x{height} RGB images")));
        }
        let images =
            pixels.chunks(image_bytes).filter_map(|image| RgbImage::from_raw(width, height, image.into()));
        self.embed_all(images.map(|image| Input { content: Content::Resized(image.into()), name: None }))
    }

    /// Embeds texts. One that is longer than the model's context is cut short.
    pub fn embed_texts(&mut self, texts: &[impl AsRef<str>]) -> Result<Vec<Embedding>> {
        self.embed_all(texts.iter().map(|text| Input::text(text.as_ref())))
    }

    fn embed_all(&self, inputs: impl Iterator<Item = Input>) -> Result<Vec<Embedding>> {
        self.0.stream(inputs).map(Result::flatten).collect()
    }

    /// See [`Engine::similarity`].
    pub fn similarity(&self, a: &[Embedding], b: &[Embedding]) -> Result<Vec<Vec<f32>>> {
        self.0.similarity(a, b)
    }

    /// See [`Engine::probabilities`].
    pub fn probabilities(&self, cosines: &[f32]) -> Vec<f32> {
        self.0.probabilities(cosines)
    }

    /// See [`Engine::dimension`].
    pub fn dimension(&self) -> usize {
        self.0.dimension()
    }

    /// See [`Engine::image_size`].
    pub fn image_size(&self) -> (u32, u32) {
        self.0.image_size()
    }

    /// See [`Engine::batch_size`].
    pub fn batch_size(&self) -> usize {
        self.0.batch_size()
    }

    /// See [`Engine::device`].
    pub fn device(&self) -> Device {
        self.0.device()
    }

    /// See [`Engine::device_name`].
    pub fn device_name(&self) -> String {
        self.0.device_name()
    }

    /// See [`Engine::fallback_reason`].
    pub fn fallback_reason(&self) -> Option<&str> {
        self.0.fallback_reason()
    }
}

impl From<Engine> for Model {
    fn from(engine: Engine) -> Self {
        Self(engine)
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Model({} on {})", self.0.0.definition.name(), self.device_name())
    }
}
