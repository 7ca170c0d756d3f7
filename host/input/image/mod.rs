//! Reads JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC, AVIF and JPEG XL images as a viewer shows them.
//!
//! The content decides the format, not the file's name. EXIF orientation is applied, 16-bit samples
//! are scaled to 8 bits, CMYK is converted, transparency goes onto white and an animation is its first
//! frame.

mod alpha;
mod baseline;
mod bmp;
mod common;
mod exif;
mod gif;
mod heif;
mod jpeg;
mod jxl;
mod png;
#[cfg(test)]
mod tests;
mod tiff;
mod webp;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::LazyLock;

use ::image::metadata::Orientation;
use ::image::{DynamicImage, ImageFormat};

pub use ::image::RgbImage;

pub use self::baseline::{BaselineJpeg, Component, HuffmanCodes, ProgressiveJpeg};
use crate::{Error, Result, memory, panics};

/// The most pixels that an image may have. A larger one is refused from its header.
pub const MAX_PIXELS: u64 = 268_435_456;

/// The longest side that an image may have, since the tables of a resize grow with it.
const MAX_SIDE: u32 = 1 << 20;

/// Reads the image in a file.
pub fn open(path: impl AsRef<Path>) -> Result<RgbImage> {
    let path = path.as_ref();
    decode(&read_file(path).map_err(|fault| Error::file(path, fault))?, path)
}

/// Reads the image in `bytes`, which an error calls `name`.
pub fn decode(bytes: &[u8], name: impl AsRef<Path>) -> Result<RgbImage> {
    Decoder::new(bytes).and_then(Decoder::decode).map_err(|fault| Error::file(name.as_ref(), fault))
}

/// Why a file gives no image.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("the file is empty")]
    Empty,
    #[error("not a JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC, AVIF or JPEG XL image")]
    NotAnImage,
    #[error("the image is cut off")]
    CutOff,
    #[error("the image is broken: {}", .0.trim().trim_matches('"').replace('\n', " "))]
    Broken(String),
    #[error("unsupported kind of image: {0}")]
    Unsupported(String),
    #[error("{0}x{1} is over the limit of {MAX_PIXELS} pixels, or {MAX_SIDE} a side")]
    TooLarge(u32, u32),
    #[error("decoding it takes {} MiB, and the process may use only {} MiB", .needed >> 20, .limit >> 20)]
    OutOfMemory { needed: usize, limit: usize },
}

impl Fault {
    /// The meaning of an I/O error from a decoder that reads from memory.
    fn in_memory(error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::CutOff,
            _ => Self::Broken(error.to_string()),
        }
    }
}

/// [`read`] for the file at `path`.
pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>, Fault> {
    let file = File::open(path)?;
    read(&file, file.metadata()?.len())
}

/// Reads a file of about `length` bytes, but only the start of a large one that is no image.
pub(crate) fn read(mut file: &File, length: u64) -> Result<Vec<u8>, Fault> {
    const START: u64 = 1 << 20;
    let mut bytes = Vec::with_capacity(length.min(START) as usize);
    if file.take(START).read_to_end(&mut bytes)? as u64 == START {
        format(&bytes)?;
        check_memory(length.try_into().unwrap_or(usize::MAX))?;
        file.read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

/// Whether a file that starts with these bytes is in a format that we read. 512 of them are enough.
pub(crate) fn is_image(start: &[u8]) -> bool {
    format(start).is_ok()
}

/// Reads a format's header.
type Open = for<'a> fn(&'a [u8]) -> Result<Decoder<'a>, Fault>;

fn format(start: &[u8]) -> Result<Open, Fault> {
    Ok(match (start, ::image::guess_format(start)) {
        ([], _) => return Err(Fault::Empty),
        _ if heif::is_heif(start) => heif::open,
        (_, Ok(ImageFormat::Bmp)) => bmp::open,
        (_, Ok(ImageFormat::Gif)) => gif::open,
        (_, Ok(ImageFormat::Jpeg)) => jpeg::open,
        (_, Ok(ImageFormat::Png)) => png::open,
        (_, Ok(ImageFormat::WebP)) => webp::open,
        // The signatures are BigTIFF's.
        (_, Ok(ImageFormat::Tiff)) | ([b'I', b'I', 43, 0, ..] | [b'M', b'M', 0, 43, ..], _) => tiff::open,
        // A bare stream, or one in boxes.
        ([0xff, 0x0a, ..] | [0, 0, 0, 12, b'J', b'X', b'L', b' ', ..], _) => jxl::open,
        _ => return Err(Fault::NotAnImage),
    })
}

/// The pixels in an image of this size, if it is within the limits.
pub(crate) fn pixel_count((width, height): (u32, u32)) -> Result<usize, Fault> {
    match u64::from(width) * u64::from(height) {
        0 => Err(Fault::Broken("it has no pixels".into())),
        pixels if pixels > MAX_PIXELS || width.max(height) > MAX_SIDE => Err(Fault::TooLarge(width, height)),
        pixels => Ok(pixels as usize),
    }
}

/// Fills a buffer with rows of RGB bytes, in the order that the file stores them.
type ReadPixels<'a> = Box<dyn FnOnce(&mut [u8]) -> Result<(), Fault> + 'a>;

/// An image whose header has been read, so that its cost is known before its pixels are decoded.
pub(crate) struct Decoder<'a> {
    /// Width and height as stored, before `orientation` applies.
    stored: (u32, u32),
    orientation: Orientation,
    /// The bytes that `read` needs beside its output.
    scratch: usize,
    read: ReadPixels<'a>,
}

impl<'a> Decoder<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self, Fault> {
        let decoder = contain_panic(|| format(bytes)?(bytes))?;
        pixel_count(decoder.stored)?;
        Ok(decoder)
    }

    /// Width and height as shown.
    pub fn size(&self) -> (u32, u32) {
        shown_size(self.stored, self.orientation)
    }

    /// The length of the decoded image.
    pub fn bytes(&self) -> usize {
        self.stored.0 as usize * self.stored.1 as usize * 3
    }

    /// About the most memory that decoding takes at once, the decoded image included.
    pub fn peak_memory(&self) -> usize {
        /// A decoder's tables and buffers, whatever the image's size.
        const TABLES: usize = 1 << 19;
        let turned_copy = if self.orientation == Orientation::NoTransforms { 0 } else { self.bytes() };
        self.bytes() + TABLES + self.scratch.max(turned_copy)
    }

    pub fn decode(self) -> Result<RgbImage, Fault> {
        check_memory(self.peak_memory())?;
        let mut image = RgbImage::new(self.stored.0, self.stored.1);
        contain_panic(|| (self.read)(&mut image))?;
        let mut image = DynamicImage::from(image);
        image.apply_orientation(self.orientation);
        Ok(image.into_rgb8())
    }
}

/// Running out of memory would end the process, and every later run of the job at the same image.
fn check_memory(needed: usize) -> Result<(), Fault> {
    static LIMIT: LazyLock<usize> = LazyLock::new(memory::limit);
    if needed > *LIMIT { Err(Fault::OutOfMemory { needed, limit: *LIMIT }) } else { Ok(()) }
}

/// Width and height once an image of the stored size has been turned upright.
fn shown_size((width, height): (u32, u32), orientation: Orientation) -> (u32, u32) {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    match orientation {
        Rotate90 | Rotate90FlipH | Rotate270 | Rotate270FlipH => (height, width),
        _ => (width, height),
    }
}

/// A bug in a format's decoder costs one file, not the whole job.
fn contain_panic<T>(decode: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    panics::contain(decode).unwrap_or_else(|| Err(Fault::Broken("its decoder gave up".into())))
}
