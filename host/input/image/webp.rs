//! WebP: a RIFF file, whose chunks hold the pixels, the frames of an animation and the metadata.

use std::borrow::Cow;
use std::ops::Range;

use image::ImageFormat;

use super::{Decoder, Fault, common, exif};

const FIRST_CHUNK: usize = b"RIFF....WEBP".len();

pub(super) fn open(file: &[u8]) -> Result<Decoder<'_>, Fault> {
    // The decoder would read zeros past the end.
    let file = &file[..chunk_body(file, 0).ok_or(Fault::CutOff)?.end];

    // The first frame replaces the empty canvas. The decoder would blend the two, and change its colours.
    const FRAME_FLAGS: usize = 15;
    const DO_NOT_BLEND: u8 = 2;
    let mut unblended = Cow::Borrowed(file);
    let frame = find(file, FIRST_CHUNK, b"ANMF").filter(|frame| frame.len() > FRAME_FLAGS);
    if let Some(frame) = &frame {
        unblended.to_mut()[frame.start + FRAME_FLAGS] |= DO_NOT_BLEND;
    }

    let decoder = common::open(unblended, ImageFormat::WebP)?;
    // A lossy frame has a size of its own, which the decoder would compare with the canvas only afterwards.
    let lossy =
        find(file, frame.as_ref().map_or(FIRST_CHUNK, |frame| frame.start + FRAME_FLAGS + 1), b"VP8 ");
    if let Some(&[a, b, c, d]) = lossy.and_then(|body| file[body].get(6..10)) {
        let [width, height] = [[a, b], [c, d]].map(|side| u32::from(u16::from_le_bytes(side) & 0x3fff));
        if width > decoder.stored.0 || height > decoder.stored.1 {
            return Err(Fault::Broken("its frame is larger than its canvas".into()));
        }
    }

    let [exif, xmp] = [b"EXIF", b"XMP "].map(|name| find(file, FIRST_CHUNK, name).map(|body| &file[body]));
    // The decoder holds the coded data and a frame of its own, and for an animation a canvas too.
    let frames = decoder.bytes() / 3 * if frame.is_some() { 11 } else { 7 };
    let scratch = decoder.scratch + file.len() + frames;
    Ok(Decoder { orientation: exif::orientation(exif, xmp), scratch, ..decoder })
}

/// Where the body of the first chunk of that name lies, from `at` onwards.
fn find(file: &[u8], mut at: usize, name: &[u8; 4]) -> Option<Range<usize>> {
    loop {
        let body = chunk_body(file, at)?;
        if file[at..].starts_with(name) {
            return Some(body);
        }
        at = body.end.next_multiple_of(2);
    }
}

fn chunk_body(file: &[u8], at: usize) -> Option<Range<usize>> {
    let length = u32::from_le_bytes(*file.get(at + 4..)?.first_chunk()?) as usize;
    Some(at + 8..at + 8 + length).filter(|body| body.end <= file.len())
}
