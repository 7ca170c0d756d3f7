//! What PNG, WebP and BMP share: the `image` crate decodes them, to samples of many layouts.

use std::borrow::Cow;
use std::io::Cursor;

use image::metadata::Orientation;
use image::{ColorType, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};

use super::{Decoder, Fault, MAX_PIXELS, alpha, pixel_count};

/// Reads a header. The orientation, and what the format's own decoder needs, are the caller's to add.
pub(super) fn open(file: Cow<'_, [u8]>, format: ImageFormat) -> Result<Decoder<'_>, Fault> {
    let copy = if matches!(file, Cow::Owned(_)) { file.len() } else { 0 };
    let mut reader = ImageReader::with_format(Cursor::new(file), format);
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(MAX_PIXELS * 4);
    reader.limits(limits);
    let decoder = reader.into_decoder()?;

    let colour = decoder.color_type();
    let unconverted = if colour == ColorType::Rgb8 { 0 } else { usize::from(colour.bytes_per_pixel()) };
    Ok(Decoder {
        stored: decoder.dimensions(),
        orientation: Orientation::NoTransforms,
        scratch: copy + unconverted * pixel_count(decoder.dimensions())?,
        read: Box::new(move |out| read(decoder, out)),
    })
}

fn read(decoder: impl ImageDecoder, out: &mut [u8]) -> Result<(), Fault> {
    let colour = decoder.color_type();
    if colour == ColorType::Rgb8 {
        return Ok(decoder.read_image(out)?);
    }
    let mut samples = vec![0; decoder.total_bytes() as usize];
    decoder.read_image(&mut samples)?;

    // Of a 16-bit sample, Pillow keeps the high byte.
    let sample = usize::from(colour.bytes_per_pixel() / colour.channel_count());
    let high = if cfg!(target_endian = "little") { sample - 1 } else { 0 };
    let step = if colour.has_color() { sample } else { 0 };
    let alpha_at = colour.has_alpha().then_some(high + 2 * step + sample);
    let pixels = samples.chunks_exact(colour.bytes_per_pixel().into());
    for (rgb, pixel) in out.as_chunks_mut().0.iter_mut().zip(pixels) {
        let colour = [pixel[high], pixel[high + step], pixel[high + 2 * step]];
        *rgb = alpha_at.map_or(colour, |at| alpha::onto_white(colour, pixel[at], false));
    }
    Ok(())
}

impl From<ImageError> for Fault {
    fn from(error: ImageError) -> Self {
        match error {
            ImageError::IoError(error) => Self::in_memory(&error),
            ImageError::Unsupported(error) => Self::Unsupported(error.to_string()),
            error => Self::Broken(error.to_string()),
        }
    }
}
