//! JPEG, straight from `zune-jpeg`: the `image` crate would copy the file, parse its header three
//! times and paint the missing part of a cut-off file grey.

use std::borrow::Cow;

use image::metadata::Orientation;
use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::{Decoder, Fault, exif};

pub(super) fn open(bytes: &[u8]) -> Result<Decoder<'_>, Fault> {
    let options = DecoderOptions::default()
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX)
        .jpeg_set_out_colorspace(ColorSpace::RGB);

    // Stray bytes between the headers are harmless. A fault among the pixels is not.
    let mut jpeg = JpegDecoder::new_with_options(ZCursor::new(bytes), options.set_strict_mode(false));
    jpeg.decode_headers()?;
    jpeg.set_options(options.set_strict_mode(true));

    let info = jpeg.info().ok_or(Fault::CutOff)?;
    let coefficients = size_of::<i16>() * usize::from(info.components);
    Ok(Decoder {
        stored: (info.width.into(), info.height.into()),
        orientation: orientation(bytes),
        scratch: if jpeg.buffers_all_coefficients() == Some(true) { coefficients } else { 0 },
        read: Box::new(move |out| Ok(jpeg.decode_into(out)?)),
    })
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

const START_OF_SCAN: u8 = 0xda;
const APP1: u8 = 0xe1;

struct Segment<'a> {
    marker: u8,
    body: &'a [u8],
}

/// The segments that come before the first scan. Stray bytes between them are passed over.
fn header(file: &[u8]) -> impl Iterator<Item = Segment<'_>> {
    let mut rest = file;
    let next = move || {
        // Padding, restart markers and those that open and close an image have no length.
        let at = rest.windows(2).position(|pair| matches!(pair, [0xff, 0xc0..=0xcf | 0xda..=0xfe]))?;
        let (&[_, marker, high, low], after) = rest[at..].split_first_chunk()?;
        let body;
        (body, rest) = after.split_at_checked(u16::from_be_bytes([high, low]).saturating_sub(2).into())?;
        Some(Segment { marker, body })
    };
    std::iter::from_fn(next).take_while(|segment| segment.marker != START_OF_SCAN)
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
