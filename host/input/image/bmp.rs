//! BMP, and the two places where its decoder and Pillow's differ.

use std::borrow::Cow;

use image::ImageFormat;

use super::{Decoder, Fault, ReadPixels, common};

/// Where the header keeps its fields.
const PIXELS_START: usize = 10;
const HEADER_LENGTH: usize = 14;
const BITS: usize = 28;
const COMPRESSION: usize = 30;
const RED_MASK: usize = 54;

pub(super) fn open(file: &[u8]) -> Result<Decoder<'_>, Fault> {
    let field =
        |at: usize| file.get(at..).and_then(<[u8]>::first_chunk).map(|&word| u32::from_le_bytes(word));
    // OS/2's short header has no compression and no masks.
    let header_length = field(HEADER_LENGTH).filter(|&length| length >= 40);
    let form = header_length.and(field(BITS).map(|bits| bits as u16).zip(field(COMPRESSION)));
    match (form, field(RED_MASK)) {
        (Some((16, 0)), _) | (Some((16, 3)), Some(0x7c00)) => rounded_down(file, [31, 31, 31]),
        (Some((16, 3)), Some(0xf800)) => rounded_down(file, [31, 63, 31]),
        (Some((8, 1) | (4, 2)), _) => {
            let [header, pixels] = [header_length, field(PIXELS_START)].map(|at| at.unwrap_or(0) as usize);
            run_length(file, HEADER_LENGTH + header, pixels)
        }
        _ => common::open(file.into(), ImageFormat::Bmp),
    }
}

/// The decoder widens five or six bits to the nearest byte, and Pillow rounds down. That is enough to move
/// an embedding.
fn rounded_down(file: &[u8], levels: [u32; 3]) -> Result<Decoder<'_>, Fault> {
    corrected(file.into(), move |byte, channel| {
        let levels = levels[channel];
        ((u32::from(byte) * levels + 127) / 255 * 255 / levels) as u8
    })
}

/// Runs may jump over pixels, which then have the palette's first colour. The decoder leaves them zero, so
/// it gets a palette XORed with that colour, and the same XOR afterwards puts every pixel right.
fn run_length(file: &[u8], palette_start: usize, pixels_start: usize) -> Result<Decoder<'_>, Fault> {
    let mut file = file.to_vec();
    let palette = file.get_mut(palette_start..pixels_start).unwrap_or_default();
    let [blue, green, red] = palette.first_chunk::<3>().copied().unwrap_or_default();
    palette.iter_mut().zip([blue, green, red, 0].iter().cycle()).for_each(|(byte, first)| *byte ^= first);
    corrected(file.into(), move |byte, channel| byte ^ [red, green, blue][channel])
}

/// A decoder whose bytes then go through `correct`, each with its channel.
fn corrected<'a>(file: Cow<'a, [u8]>, correct: impl Fn(u8, usize) -> u8 + 'a) -> Result<Decoder<'a>, Fault> {
    let decoder = common::open(file, ImageFormat::Bmp)?;
    let read: ReadPixels = Box::new(move |out: &mut [u8]| {
        (decoder.read)(out)?;
        out.iter_mut().zip((0..3).cycle()).for_each(|(byte, channel)| *byte = correct(*byte, channel));
        Ok(())
    });
    Ok(Decoder { read, ..decoder })
}
