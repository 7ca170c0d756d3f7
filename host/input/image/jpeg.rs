//! JPEG, straight from `zune-jpeg`: the `image` crate would copy the file, parse its header three
//! times and paint the missing part of a cut-off file grey.
//!
//! As in Pillow, damage in a scan is no error, but a file that ends before its last row is.

use std::borrow::Cow;

use image::metadata::Orientation;
use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::{Decoder, Fault, exif, pixel_count};

const START_OF_SCAN: u8 = 0xda;
const APP1: u8 = 0xe1;

pub(super) fn open(file: &[u8]) -> Result<Decoder<'_>, Fault> {
    let mut jpeg = read_header(file.into())
        .or_else(|_| read_header(without_metadata(file).into()))
        .map_err(|fault| unsupported_form(file).unwrap_or(fault))?;
    let info = jpeg.info().ok_or(Fault::CutOff)?;
    let stored = (info.width.into(), info.height.into());
    pixel_count(stored)?;

    // Coefficients come in blocks of up to 32x32 pixels, and a few rows of those are in the works at once.
    let [width, height] = [info.width, info.height].map(|side| usize::from(side).next_multiple_of(32));
    let rows = 4 * 32 + if jpeg.buffers_all_coefficients() == Some(true) { height } else { 0 };
    let coefficients = rows * width * usize::from(info.components) * size_of::<i16>();
    let read = Box::new(move |out: &mut [u8]| match jpeg.decode_into(out) {
        // Whatever follows the last row, an end marker or not, no longer matters.
        Err(error) if jpeg.decoded_scanlines() != Some(info.height.into()) => {
            Err(unsupported_form(file).unwrap_or(error.into()))
        }
        _ => Ok(()),
    });
    Ok(Decoder { stored, orientation: orientation(file), scratch: coefficients, read })
}

fn read_header(file: Cow<'_, [u8]>) -> Result<JpegDecoder<ZCursor<Cow<'_, [u8]>>>, Fault> {
    let options = DecoderOptions::default()
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX)
        .set_strict_mode(false)
        .jpeg_set_out_colorspace(ColorSpace::RGB);
    let mut jpeg = JpegDecoder::new_with_options(ZCursor::new(file), options);
    // A decoder that expects more bytes to come reports that they ran out, and paints nothing grey.
    jpeg.set_incremental_mode(true);
    jpeg.decode_headers()?;
    Ok(jpeg)
}

/// A copy with only the segments that the pixels depend on, for a file whose others are broken.
fn without_metadata(file: &[u8]) -> Vec<u8> {
    let mut copy = file[..2].to_vec();
    for Segment { marker, body, rest } in header(file) {
        // Of the application segments, JFIF's (0) and Adobe's (14) name the colour space.
        if !body.is_empty() && !matches!(marker, 0xe1..=0xed | 0xef | 0xfe) {
            copy.extend([[0xff, marker], (body.len() as u16 + 2).to_be_bytes()].as_flattened());
            copy.extend(body);
        }
        if marker == START_OF_SCAN {
            copy.extend(rest);
        }
    }
    copy
}

/// Names the rare form of a file that the decoder has refused.
fn unsupported_form(file: &[u8]) -> Option<Fault> {
    let is_frame = |marker| matches!(marker, 0xc0..=0xc3 | 0xc5..=0xc7 | 0xc9..=0xcb | 0xcd..=0xcf | 0xf7);
    let frame = header(file).find(|segment| is_frame(segment.marker))?;
    let (&[bits, height @ .., _, _, _], components) = frame.body.split_first_chunk::<6>()?;
    let mut sampling = components.iter().skip(1).step_by(3).flat_map(|both| [both >> 4, both & 15]);
    let form = match frame.marker {
        0xc9..=0xcf => "a JPEG with arithmetic coding",
        0xc5..=0xc7 => "a hierarchical JPEG",
        0xf7 => "JPEG-LS",
        _ if bits != 8 => &format!("a JPEG with {bits}-bit samples"),
        _ if height == [0, 0] => "a JPEG whose height comes after its pixels",
        _ if sampling.any(|factor| factor == 3) => "a JPEG with a sampling factor of 3",
        _ => return None,
    };
    Some(Fault::Unsupported(form.into()))
}

/// How to turn a JPEG upright. As in Pillow, its EXIF segments are one block, and its last XMP packet counts.
pub(super) fn orientation(file: &[u8]) -> Orientation {
    let (mut exif, mut xmp) = (None::<Cow<[u8]>>, None);
    for Segment { body, .. } in header(file).filter(|segment| segment.marker == APP1) {
        match (body.strip_prefix(b"Exif\0\0"), &mut exif) {
            (Some(more), Some(exif)) => exif.to_mut().extend_from_slice(more),
            (Some(first), None) => exif = Some(first.into()),
            (None, _) => xmp = body.strip_prefix(b"http://ns.adobe.com/xap/1.0/\0").or(xmp),
        }
    }
    exif::orientation(exif.as_deref(), xmp)
}

struct Segment<'a> {
    marker: u8,
    body: &'a [u8],
    /// The file from this segment's end onwards.
    rest: &'a [u8],
}

/// The segments up to the one that starts the first scan. Stray bytes between them are passed over.
fn header(file: &[u8]) -> impl Iterator<Item = Segment<'_>> {
    let mut unread = file;
    std::iter::from_fn(move || {
        // Padding, restart markers and those that open and close an image have no length.
        let at = unread.windows(2).position(|pair| matches!(pair, [0xff, 0xc0..=0xcf | 0xda..=0xfe]))?;
        let (&[_, marker, high, low], after) = unread[at..].split_first_chunk()?;
        let (body, rest) =
            after.split_at_checked(u16::from_be_bytes([high, low]).saturating_sub(2).into())?;
        unread = if marker == START_OF_SCAN { &[] } else { rest };
        Some(Segment { marker, body, rest })
    })
}

impl From<DecodeErrors> for Fault {
    fn from(error: DecodeErrors) -> Self {
        match error {
            _ if error.is_recoverable_eof() => Self::CutOff,
            DecodeErrors::Unsupported(_) => Self::Unsupported(error.to_string()),
            _ => Self::Broken(error.to_string()),
        }
    }
}
