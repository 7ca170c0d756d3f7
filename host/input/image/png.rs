//! PNG. Its chunks are walked here, since the decoder stops at the pixels and the orientation may follow.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::ZlibDecoder;
use image::ImageFormat;
use image::metadata::Orientation;

use super::{Decoder, Fault, common, exif};

/// The most text that is inflated from a chunk, as in Pillow.
const MAX_TEXT: u64 = 1 << 20;

pub(super) fn open(file: &[u8]) -> Result<Decoder<'_>, Fault> {
    if !chunks(file).any(|(name, _)| name == b"IEND") {
        return Err(Fault::CutOff);
    }
    let decoder = common::open(file.into(), ImageFormat::Png)?;
    // The filters look a row back, and inflating runs a few rows ahead. A pixel is at most 8 bytes.
    let rows = 8 * 8 * decoder.stored.0 as usize;
    Ok(Decoder { orientation: orientation(file), scratch: decoder.scratch + rows, ..decoder })
}

/// EXIF has a chunk of its own. Older programs keep it in a text chunk, ImageMagick in hexadecimal.
fn orientation(file: &[u8]) -> Orientation {
    let chunk = chunks(file).filter(|&(name, _)| name == b"eXIf").last().map(|(_, body)| Cow::from(body));
    let exif = chunk.or_else(|| text(file, b"exif\0")).or_else(|| {
        let profile = text(file, b"Raw profile type exif\0")?;
        let lines = profile.split(|&byte| byte == b'\n').skip(3);
        let digits: Vec<u32> = lines.flatten().filter_map(|&digit| char::from(digit).to_digit(16)).collect();
        Some(digits.as_chunks::<2>().0.iter().map(|[high, low]| (high * 16 + low) as u8).collect())
    });
    exif::orientation(exif.as_deref(), text(file, b"XML:com.adobe.xmp\0").as_deref())
}

/// The last text under `keyword`, in any of the three chunks that hold text.
fn text<'a>(file: &'a [u8], keyword: &[u8]) -> Option<Cow<'a, [u8]>> {
    let (compressed, text) = chunks(file)
        .filter_map(|(name, body)| match (name, body.strip_prefix(keyword)?) {
            (b"tEXt", text) => Some((false, text)),
            (b"zTXt", [_method, text @ ..]) => Some((true, text)),
            // A language and a translated keyword come first.
            (b"iTXt", [compressed, _method, rest @ ..]) => {
                Some((*compressed != 0, rest.splitn(3, |&byte| byte == 0).nth(2)?))
            }
            _ => None,
        })
        .last()?;
    if !compressed {
        return Some(text.into());
    }
    let mut inflated = Vec::new();
    ZlibDecoder::new(text).take(MAX_TEXT).read_to_end(&mut inflated).ok()?;
    Some(inflated.into())
}

/// The name and body of each chunk, up to the end of the image.
fn chunks(file: &[u8]) -> impl Iterator<Item = (&[u8; 4], &[u8])> {
    let mut rest = file.get(8..);
    std::iter::from_fn(move || {
        let (length, chunk) = rest?.split_first_chunk()?;
        let (name, chunk) = chunk.split_first_chunk::<4>()?;
        let (body, checksum_onwards) = chunk.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        rest = checksum_onwards.get(4..).filter(|_| name != b"IEND");
        Some((name, body))
    })
}
