//! Takes a baseline JPEG apart for the GPU's kernels: its tables, and its bits without the markers.
//!
//! A file is untrusted, and what is read here steers the kernels' indices. So anything unusual is
//! left to the CPU decoder, which has the last word on whether a file is broken.

mod header;
mod huffman;
#[cfg(test)]
mod tests;

use image::metadata::Orientation;

use self::header::Header;
pub use self::huffman::HuffmanCodes;
use super::{MAX_PIXELS, jpeg, shown_size};

/// Keeps a bit's position in the data within an `i32`.
const MAX_DATA_BYTES: usize = 256 << 20;

/// A block takes at least a DC code and an end-of-block code.
const LEAST_BITS_A_BLOCK: usize = 2;

const FIRST_RESTART: u8 = 0xd0;
const END_OF_IMAGE: u8 = 0xd9;

/// A sequential, Huffman-coded JPEG of 8-bit grey or YCbCr samples, in one scan.
///
/// Its blocks of 8x8 samples are stored in MCUs (minimum coded units), each of which has all the
/// components of one small rectangle. Restart markers divide the MCUs into segments that decode alone.
#[derive(Clone, Debug, PartialEq)]
pub struct BaselineJpeg {
    /// Pixels across, as stored.
    pub width: u32,
    /// Pixels down, as stored.
    pub height: u32,
    /// How to turn the image upright.
    pub orientation: Orientation,
    /// Grey alone, or Y, Cb and Cr.
    pub components: Vec<Component>,
    /// The MCUs in each segment but the last, which may have fewer.
    pub segment_mcus: u32,
    /// The coded bytes of the segments, back to back, with no stuffing, padding or restart markers.
    pub data: Vec<u8>,
    /// Where each segment ends in `data`. There are as many as the MCUs need, and none is empty.
    pub segment_ends: Vec<u32>,
}

/// One plane of samples.
#[derive(Clone, Debug, PartialEq)]
pub struct Component {
    /// Blocks across and down in an MCU: 1 or 2. Cb and Cr have the same, and no more than Y.
    pub blocks: (u32, u32),
    /// What each coefficient is multiplied by, in zigzag order.
    pub quantisers: [u16; 64],
    /// The codes for a block's first coefficient. No symbol is over 15.
    pub dc: HuffmanCodes,
    /// The codes for the other 63.
    pub ac: HuffmanCodes,
}

impl BaselineJpeg {
    /// Gives `None` for any file that is the CPU decoder's business, whether it is broken or not.
    ///
    /// The data may still hold bad codes, or too few blocks. Only decoding can tell.
    pub fn parse(file: &[u8]) -> Option<Self> {
        let (Header { width, height, components, restart_interval }, scan) = Header::read(file)?;
        if !(1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))) {
            return None;
        }
        let (data, segment_ends) = read_scan(scan)?;
        let orientation = jpeg::orientation(file);
        let mut jpeg = Self { width, height, orientation, components, segment_mcus: 0, data, segment_ends };

        let (across, down) = jpeg.mcus();
        let mcus = across * down;
        jpeg.segment_mcus = if restart_interval == 0 { mcus } else { restart_interval.min(mcus) };
        let has_every_segment = jpeg.segment_ends.len() == mcus.div_ceil(jpeg.segment_mcus) as usize;

        // Otherwise a few bytes could claim gigabytes of the GPU's memory.
        let blocks = (mcus * blocks_in_mcu(&jpeg.components)) as usize;
        let could_fill_its_blocks = 8 * jpeg.data.len() >= LEAST_BITS_A_BLOCK * blocks;
        (has_every_segment && could_fill_its_blocks).then_some(jpeg)
    }

    /// Width and height as shown.
    pub fn size(&self) -> (u32, u32) {
        shown_size((self.width, self.height), self.orientation)
    }

    /// MCUs across and down, as stored. The last ones may reach past the image's edge.
    pub fn mcus(&self) -> (u32, u32) {
        let (across, down) = self.components[0].blocks;
        (self.width.div_ceil(8 * across), self.height.div_ceil(8 * down))
    }
}

fn blocks_in_mcu(components: &[Component]) -> u32 {
    components.iter().map(|component| component.blocks.0 * component.blocks.1).sum()
}

/// The coded bytes up to the end of the image, and where each segment ends in them.
///
/// In a scan, FF 00 stands for the byte FF. FF before anything else is a marker, or padding before one.
fn read_scan(mut scan: &[u8]) -> Option<(Vec<u8>, Vec<u32>)> {
    if scan.len() >= MAX_DATA_BYTES {
        return None;
    }
    let mut data = Vec::with_capacity(scan.len());
    let mut ends: Vec<u32> = Vec::new();
    loop {
        let (plain, rest) = scan.split_at(memchr::memchr(0xff, scan).unwrap_or(scan.len()));
        data.extend_from_slice(plain);
        let (code, rest) = split_marker(rest).unwrap_or((END_OF_IMAGE, &[]));
        scan = rest;
        if code == 0 {
            data.push(0xff);
            continue;
        }

        let end = data.len() as u32;
        let is_empty = end == ends.last().copied().unwrap_or(0);
        let next_restart = FIRST_RESTART + (ends.len() % 8) as u8;
        match code {
            _ if code == next_restart && !is_empty => ends.push(end),
            END_OF_IMAGE => {
                // Some cameras write a restart marker after the last segment too.
                ends.extend((!is_empty).then_some(end));
                return Some((data, ends));
            }
            _ => return None,
        }
    }
}

/// The first byte that is not FF, and all that follows it.
fn split_marker(bytes: &[u8]) -> Option<(u8, &[u8])> {
    let at = bytes.iter().position(|&byte| byte != 0xff)?;
    Some((bytes[at], &bytes[at + 1..]))
}
