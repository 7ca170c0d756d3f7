//! Takes a baseline JPEG apart for the GPU's kernels: its tables, and its bits without the markers.
//!
//! A file is untrusted, and what is read here steers the kernels' indices. So anything unusual is
//! left to the CPU decoder, which has the last word on whether a file is broken.

mod header;
mod huffman;
mod progressive;
#[cfg(test)]
mod tests;

use image::metadata::Orientation;

use self::header::{Definitions, Header};
pub use self::huffman::HuffmanCodes;
pub use self::progressive::ProgressiveJpeg;
use super::{MAX_PIXELS, jpeg, pixel_count, shown_size};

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
        let (defined, scan, rest) = Definitions::read(file)?;
        let jpeg = Self::without_data(defined.for_baseline(scan)?, file)?;
        let (data, segment_ends, rest) = read_scan(rest)?;
        let (across, down) = jpeg.mcus();
        let has_every_segment = segment_ends.len() == (across * down).div_ceil(jpeg.segment_mcus) as usize;
        // Otherwise a few bytes could claim gigabytes of the GPU's memory.
        let could_fill_its_blocks = 8 * data.len() >= LEAST_BITS_A_BLOCK * jpeg.blocks();
        (ends_image(rest) && has_every_segment && could_fill_its_blocks).then_some(Self {
            data,
            segment_ends,
            ..jpeg
        })
    }

    fn without_data(
        Header { width, height, components, restart_interval }: Header,
        file: &[u8],
    ) -> Option<Self> {
        if !(1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))) {
            return None;
        }
        let (orientation, data, segment_ends) = (jpeg::orientation(file), Vec::new(), Vec::new());
        let mut jpeg = Self { width, height, orientation, components, segment_mcus: 0, data, segment_ends };
        let mcus = jpeg.mcus().0 * jpeg.mcus().1;
        jpeg.segment_mcus = if restart_interval == 0 { mcus } else { restart_interval.min(mcus) };
        Some(jpeg)
    }

    /// Whether its fields agree, as they do unless they were changed. The kernels' indices rest on that.
    pub(crate) fn is_consistent(&self) -> bool {
        let is_sampled = match &*self.components {
            [grey] => grey.blocks == (1, 1),
            all => all.len() == 3 && header::has_usual_sampling(all),
        };
        let sides = [self.width, self.height];
        if !is_sampled
            || pixel_count(sides.into()).is_err()
            || sides.iter().any(|&side| side > u16::MAX.into())
        {
            return false;
        }
        let (mcus, ends) = (self.mcus().0 * self.mcus().1, &self.segment_ends);
        (1..=mcus).contains(&self.segment_mcus)
            && ends.len() == mcus.div_ceil(self.segment_mcus) as usize
            && [&0].into_iter().chain(ends).is_sorted_by(|before, after| before < after)
            && ends.last().is_some_and(|&end| end as usize == self.data.len())
            && self.data.len() < MAX_DATA_BYTES
    }

    /// The blocks of all components, padded to whole MCUs.
    pub fn blocks(&self) -> usize {
        (self.mcus().0 * self.mcus().1 * blocks_in_mcu(&self.components)) as usize
    }

    /// The component of each block of an MCU.
    pub fn mcu_components(&self) -> impl DoubleEndedIterator<Item = usize> {
        let blocks = |index: usize| blocks_in_mcu(&self.components[index..=index]) as usize;
        (0..self.components.len()).flat_map(move |index| std::iter::repeat_n(index, blocks(index)))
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

/// A scan's coded bytes, where each segment ends in them, and the file from the marker that ends the scan.
///
/// In a scan, FF 00 stands for the byte FF. FF before anything else is a marker, or padding before one.
fn read_scan(mut scan: &[u8]) -> Option<(Vec<u8>, Vec<u32>, &[u8])> {
    if scan.len() >= MAX_DATA_BYTES {
        return None;
    }
    let mut data = Vec::with_capacity(scan.len());
    let mut ends: Vec<u32> = Vec::new();
    loop {
        let (plain, from_marker) = scan.split_at(memchr::memchr(0xff, scan).unwrap_or(scan.len()));
        data.extend_from_slice(plain);
        let (code, rest) = split_marker(from_marker).unwrap_or((END_OF_IMAGE, &[]));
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
            0xd0..=0xd7 => return None,
            _ => {
                // Some cameras write a restart marker after the last segment too.
                ends.extend((!is_empty).then_some(end));
                return Some((data, ends, from_marker));
            }
        }
    }
}

/// Whether no scan comes after the one that `rest` follows.
fn ends_image(rest: &[u8]) -> bool {
    split_marker(rest).is_none_or(|(marker, _)| marker == END_OF_IMAGE)
}

/// The first byte that is not FF, and all that follows it.
fn split_marker(bytes: &[u8]) -> Option<(u8, &[u8])> {
    let at = bytes.iter().position(|&byte| byte != 0xff)?;
    Some((bytes[at], &bytes[at + 1..]))
}
