//! PNG, WebP and BMP, through the `image` crate.

use std::io::Cursor;

use image::{ColorType, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};

use super::{Decoder, Fault, MAX_PIXELS, exif};

pub(super) fn open(bytes: &[u8], format: ImageFormat) -> Result<Decoder<'_>, Fault> {
    if is_cut_off(bytes, format) {
        return Err(Fault::CutOff);
    }

    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(MAX_PIXELS * 4);
    reader.limits(limits);
    let mut decoder = reader.into_decoder()?;

    // Broken metadata does not spoil the pixels.
    let exif = match format {
        ImageFormat::Png => png_chunk(bytes, b"eXIf").map(<[u8]>::to_vec),
        _ => decoder.exif_metadata().ok().flatten(),
    };
    let xmp = decoder.xmp_metadata().ok().flatten();

    let colour = decoder.color_type();
    let unconverted = if colour == ColorType::Rgb8 { 0 } else { colour.bytes_per_pixel().into() };
    let whole_frame = if format == ImageFormat::WebP { 4 } else { 0 };
    Ok(Decoder {
        stored: decoder.dimensions(),
        orientation: exif::orientation(exif.as_deref(), xmp.as_deref()),
        scratch: unconverted + whole_frame,
        read: Box::new(move |out| {
            read(decoder, out)?;
            if format == ImageFormat::Bmp {
                round_like_pillow(bytes, out);
            }
            Ok(())
        }),
    })
}

/// What the decoders would miss: WebP's reads zeros past the end, and PNG's stops after the pixels,
/// which the orientation may follow.
fn is_cut_off(bytes: &[u8], format: ImageFormat) -> bool {
    match (format, bytes) {
        (ImageFormat::WebP, &[_, _, _, _, a, b, c, d, ref rest @ ..]) => {
            rest.len() < u32::from_le_bytes([a, b, c, d]) as usize
        }
        (ImageFormat::Png, _) => png_chunk(bytes, b"IEND").is_none(),
        _ => false,
    }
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
    let pixels = samples.chunks_exact(colour.bytes_per_pixel().into());
    for (rgb, pixel) in out.as_chunks_mut().0.iter_mut().zip(pixels) {
        *rgb = [pixel[high], pixel[high + step], pixel[high + 2 * step]];
    }
    Ok(())
}

/// The decoder widens a 16-bit BMP's five or six bits to the nearest byte, and Pillow rounds down.
/// That is enough to move an embedding.
fn round_like_pillow(bmp: &[u8], pixels: &mut [u8]) {
    // The header's length; the bits a pixel and whether there are masks; the mask for red.
    let levels: [u32; 3] = match (bmp.get(14), bmp.get(28..31), bmp.get(54..56)) {
        (Some(40..), Some([16, 0, 0]), _) | (Some(40..), Some([16, 0, 3]), Some([0, 0x7c])) => [31, 31, 31],
        (Some(40..), Some([16, 0, 3]), Some([0, 0xf8])) => [31, 63, 31],
        _ => return,
    };
    for (byte, levels) in pixels.iter_mut().zip(levels.iter().cycle()) {
        *byte = ((u32::from(*byte) * levels + 127) / 255 * 255 / levels) as u8;
    }
}

/// Finds a chunk anywhere in a PNG file. The decoder sees only those that come before the pixels.
fn png_chunk<'a>(png: &'a [u8], name: &[u8; 4]) -> Option<&'a [u8]> {
    let mut rest = png.get(8..)?;
    loop {
        let length = u32::from_be_bytes(*rest.first_chunk()?) as usize;
        if rest.get(4..8)? == name {
            return rest[8..].get(..length);
        }
        rest = rest.get(12..)?.get(length..)?;
    }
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
