//! TIFF, straight from the `tiff` crate: the `image` crate leaves out palettes, grey with alpha and
//! JPEG compression, which scanners and editors all write.

use std::borrow::Cow;
use std::io::Cursor;

use tiff::decoder::{ChunkType, DecodingResult, Limits};
use tiff::tags::{PhotometricInterpretation as Photometric, SampleFormat, Tag};
use tiff::{ColorType, TiffError};

use super::exif::{self, Field};
use super::{Decoder, Fault, MAX_PIXELS, alpha, pixel_count};

const XMP: u16 = 700;

type Tiff<'a> = tiff::decoder::Decoder<Cursor<Cow<'a, [u8]>>>;

/// What a pixel's samples mean.
enum Colour {
    Grey,
    /// All the reds, then the greens, then the blues.
    Palette(Vec<u16>),
    Rgb,
    YCbCr,
    Cmyk,
}

/// The sample that holds a pixel's alpha.
#[derive(Clone, Copy)]
struct Alpha {
    channel: usize,
    premultiplied: bool,
}

pub(super) fn open(bytes: &[u8]) -> Result<Decoder<'_>, Fault> {
    let field = |tag: Tag| Field::find(bytes, tag.to_u16());
    let number = |tag: Tag| field(tag)?.number();
    // The crate ignores the order of bits, as only JPEG compression (7) may.
    if number(Tag::FillOrder) == Some(2) && number(Tag::Compression) != Some(7) {
        return Err(Fault::Unsupported("a TIFF with its bits in reverse fill order".into()));
    }

    // The crate refuses an image with a palette, but reads its indices if told that they are greys.
    let mut file = Cow::Borrowed(bytes);
    let photometric = field(Tag::PhotometricInterpretation);
    let palette = photometric.filter(|field| field.number() == Some(Photometric::RGBPalette.to_u16().into()));
    if let Some(field) = &palette {
        file.to_mut()[field.low_byte()] = Photometric::BlackIsZero.to_u16() as u8;
    }

    // It also mixes up the samples that it leaves out, so it is told that other data (0) is alpha (2).
    let extra = number(Tag::ExtraSamples);
    if let Some(field) = field(Tag::ExtraSamples).filter(|_| extra == Some(0)) {
        file.to_mut()[field.low_byte()] = 2;
    }

    let mut limits = Limits::default();
    limits.decoding_buffer_size = (MAX_PIXELS * 8) as usize;
    limits.intermediate_buffer_size = limits.decoding_buffer_size;
    let mut tiff = Tiff::new(Cursor::new(file))?.with_limits(limits);

    let samples = tiff.colortype()?;
    let colour = match samples {
        _ if palette.is_some() => Colour::Palette(tiff.get_tag_u16_vec(Tag::ColorMap)?),
        ColorType::Gray(_) | ColorType::GrayA(_) | ColorType::Multiband { .. } => Colour::Grey,
        ColorType::RGB(_) | ColorType::RGBA(_) => Colour::Rgb,
        ColorType::YCbCr(_) => Colour::YCbCr,
        ColorType::CMYK(_) | ColorType::CMYKA(_) => Colour::Cmyk,
        other => return Err(Fault::Unsupported(format!("a TIFF of {other:?} pixels"))),
    };
    // The sample after the colours is alpha, premultiplied (1) or not, unless it is marked as other data (0).
    let channel = colour.channels();
    let has_alpha = usize::from(samples.num_samples()) > channel && extra != Some(0);
    let alpha = has_alpha.then_some(Alpha { channel, premultiplied: extra == Some(1) });

    let stored = tiff.dimensions()?;
    let pixel = (usize::from(samples.num_samples()) * usize::from(samples.bit_depth())).div_ceil(8);
    // JPEG strips are decoded apart and then copied, and one may be the whole image.
    let copies = if number(Tag::Compression) == Some(7) { 2 } else { 1 };
    Ok(Decoder {
        stored,
        orientation: exif::orientation(Some(bytes), Field::find(bytes, XMP).map(|xmp| xmp.bytes)),
        scratch: bytes.len() + copies * pixel * pixel_count(stored)?,
        read: Box::new(move |out| read(tiff, &colour, alpha, out)),
    })
}

fn read(mut tiff: Tiff, colour: &Colour, alpha: Option<Alpha>, out: &mut [u8]) -> Result<(), Fault> {
    let (width, samples) = (tiff.dimensions()?.0 as usize, tiff.colortype()?);
    let (bits, channels) = (usize::from(samples.bit_depth()), usize::from(samples.num_samples()));
    // The crate would let one plane's last row of tiles run into the next plane.
    if tiff.image_buffer_layout()?.planes > 1 && tiff.get_chunk_type() == ChunkType::Tile {
        return Err(Fault::Unsupported("a TIFF in both planes and tiles".into()));
    }
    let mut buffer = DecodingResult::U8(Vec::new());
    let layout = tiff.read_image_to_buffer(&mut buffer)?;
    let buffer = buffer.as_buffer(0);
    let data = buffer.as_bytes();

    let known = matches!(
        (layout.sample_format, bits),
        (SampleFormat::Uint, 1 | 2 | 4 | 8 | 16) | (SampleFormat::IEEEFP, 32)
    );
    if !known || data.len() < layout.complete_len {
        return Err(Fault::Unsupported(format!("a TIFF of {:?} {samples:?} pixels", layout.sample_format)));
    }
    if matches!(colour, Colour::Palette(map) if bits > 8 || map.len() != 3 << bits) {
        return Err(Fault::Broken("its palette has the wrong length".into()));
    }

    let row_stride = layout.row_stride.map_or(0, usize::from);
    let plane_stride = layout.plane_stride.map_or(0, usize::from);
    for (y, row) in out.chunks_exact_mut(width * 3).enumerate() {
        for (x, rgb) in row.as_chunks_mut().0.iter_mut().enumerate() {
            let channel = |channel: usize| {
                let (plane, index) =
                    if layout.planes > 1 { (channel, x) } else { (0, x * channels + channel) };
                sample(&data[plane * plane_stride + y * row_stride..], index, bits)
            };
            *rgb = colour.to_rgb(channel);
            if let Some(alpha) = alpha {
                *rgb = alpha::onto_white(*rgb, channel(alpha.channel), alpha.premultiplied);
            }
        }
    }
    Ok(())
}

/// A row's sample, scaled to a byte.
fn sample(row: &[u8], index: usize, bits: usize) -> u8 {
    match bits {
        8 => row[index],
        16 => (u16::from_ne_bytes(row.as_chunks().0[index]) >> 8) as u8,
        32 => (f32::from_ne_bytes(row.as_chunks().0[index]) * 255.0).round() as u8,
        _ => {
            let most = (1 << bits) - 1;
            (row[index * bits / 8] >> (8 - bits - index * bits % 8) & most) * (255 / most)
        }
    }
}

impl Colour {
    fn channels(&self) -> usize {
        match self {
            Self::Grey | Self::Palette(_) => 1,
            Self::Rgb | Self::YCbCr => 3,
            Self::Cmyk => 4,
        }
    }

    fn to_rgb(&self, sample: impl Fn(usize) -> u8) -> [u8; 3] {
        let wide = |channel| u32::from(sample(channel));
        match self {
            Self::Grey => [sample(0); 3],
            Self::Palette(map) => {
                let colours = map.len() / 3;
                let index = usize::from(sample(0)) * (colours - 1) / 255;
                [0, 1, 2].map(|channel| (map[channel * colours + index] >> 8) as u8)
            }
            Self::Rgb => [0, 1, 2].map(&sample),
            Self::YCbCr => {
                let (y, cb, cr) = (wide(0) as f32, wide(1) as f32 - 128.0, wide(2) as f32 - 128.0);
                [1.402 * cr, -0.344_136 * cb - 0.714_136 * cr, 1.772 * cb]
                    .map(|chroma| (y + chroma).round() as u8)
            }
            Self::Cmyk => [0, 1, 2].map(|ink| (((255 - wide(ink)) * (255 - wide(3)) + 127) / 255) as u8),
        }
    }
}

impl From<TiffError> for Fault {
    fn from(error: TiffError) -> Self {
        match error {
            TiffError::IoError(error) => Self::in_memory(&error),
            TiffError::UnsupportedError(error) => Self::Unsupported(error.to_string()),
            error => Self::Broken(error.to_string()),
        }
    }
}
