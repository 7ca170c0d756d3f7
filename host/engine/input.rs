//! What an engine takes.

use std::path::PathBuf;
use std::sync::Arc;

use super::runner::Modality;
use crate::input::image::{self, RgbImage};

/// An error quotes this many characters of a text.
const QUOTED_CHARACTERS: usize = 100;

/// An image or a text to embed. Whatever is wrong with it shows in its answer.
pub struct Input {
    pub(super) content: Content,
    pub(super) name: Option<PathBuf>,
}

pub(super) enum Content {
    File(PathBuf),
    Bytes(Vec<u8>),
    Pixels(Result<Arc<RgbImage>, String>),
    /// Pixels of the model's size, which it takes as they are, even if it would crop them.
    Resized(Arc<RgbImage>),
    Text(String),
}

impl Input {
    /// An image file, in any format that ferroclip reads.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { content: Content::File(path.into()), name: None }
    }

    /// The content of an image file.
    pub fn bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self { content: Content::Bytes(bytes.into()), name: None }
    }

    /// An image of any size, as rows of RGB bytes.
    pub fn pixels(width: u32, height: u32, rgb: impl Into<Vec<u8>>) -> Self {
        let rgb: Vec<u8> = rgb.into();
        let bytes = rgb.len();
        let whole = RgbImage::from_raw(width, height, rgb).filter(|image| 3 * image.pixels().len() == bytes);
        let pixels = match (image::pixel_count((width, height)), whole) {
            (Err(fault), _) => Err(fault.to_string()),
            (Ok(_), None) => Err(format!("{bytes} bytes are not {width}x{height} RGB pixels")),
            (Ok(_), Some(image)) => Ok(Arc::new(image)),
        };
        Self { content: Content::Pixels(pixels), name: None }
    }

    /// A text. One that is longer than the model's context is cut short.
    pub fn text(text: impl Into<String>) -> Self {
        Self { content: Content::Text(text.into()), name: None }
    }

    /// What an error calls it, in place of a file's path, a text's words or an image's place among the inputs.
    pub fn named(self, name: impl Into<PathBuf>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Its name, as input number `position`.
    pub(super) fn name(&self, position: usize) -> PathBuf {
        match (&self.name, &self.content) {
            (Some(name), _) | (None, Content::File(name)) => name.clone(),
            (None, Content::Text(text)) => {
                format!("text {:?}", String::from_iter(text.chars().take(QUOTED_CHARACTERS))).into()
            }
            (None, Content::Bytes(_) | Content::Pixels(_) | Content::Resized(_)) => {
                format!("image {position}").into()
            }
        }
    }

    pub(super) fn modality(&self) -> Modality {
        if matches!(self.content, Content::Text(_)) { Modality::Text } else { Modality::Image }
    }

    /// About the memory that it holds.
    pub(super) fn held_bytes(&self) -> usize {
        match &self.content {
            Content::File(_) => 0,
            Content::Bytes(bytes) => bytes.len(),
            Content::Pixels(pixels) => pixels.as_ref().map_or(0, |pixels| pixels.len()),
            Content::Resized(pixels) => pixels.len(),
            Content::Text(text) => text.len(),
        }
    }
}

impl std::fmt::Debug for Input {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.name, &self.content) {
            (None, Content::Bytes(_) | Content::Pixels(_) | Content::Resized(_)) => {
                write!(formatter, "Input({} bytes)", self.held_bytes())
            }
            _ => write!(formatter, "Input({})", self.name(0).display()),
        }
    }
}
