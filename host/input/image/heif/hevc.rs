//! One HEVC frame, from `heic-rs`.
//!
//! The crate passes over what the sequence parameter set says of the colours. For a photo whose container
//! has only an ICC profile, as an iPhone's has, nothing else says it. So the set is read here too, as in
//! H.265, 7.3.2.2.

use heic_rs::context::Context;
use heic_rs::hevc::{ChromaFormat, decode_still};
use heic_rs::props::hvcc::{HevcConfig, NAL_SPS};

use super::colour::{Coding, Picture};
use crate::input::image::Fault;

pub(super) fn config<'a>(heif: &Context<'a>, item: u32) -> Result<HevcConfig<'a>, Fault> {
    Ok(heif.props(item)?.hvcc.ok_or(heic_rs::Error::MissingBox("hvcC"))?)
}

/// The sampling that an item's header declares. The crate decodes the two finer ones wrongly, at times with
/// no error.
pub(super) fn chroma(heif: &Context, item: u32) -> Result<ChromaFormat, Fault> {
    match config(heif, item)?.chroma_format {
        0 => Ok(ChromaFormat::Monochrome),
        1 => Ok(ChromaFormat::Yuv420),
        _ => Err(Fault::Unsupported("a HEIC with 4:2:2 or 4:4:4 chroma".into())),
    }
}

pub(super) fn decode(config: &HevcConfig, data: &[u8], size: (u32, u32)) -> Result<Picture, Fault> {
    let sets = config.parameter_sets();
    let mut coding = UNSPECIFIED;
    // A unit starts with its type and its layer, and only the first layer is decoded.
    for set in sets.iter().filter(|set| matches!(set, [kind, 0..8, ..] if kind & 0x7f == NAL_SPS << 1)) {
        let sequence = Sequence::parse(set).ok_or(Fault::Broken("its HEVC parameters are invalid".into()))?;
        // The header's size is the one that was held to the limit. A frame is padded to whole blocks.
        if sequence.size.0 > size.0 + 64 || sequence.size.1 > size.1 + 64 {
            return Err(Fault::Broken("a frame is larger than its header says".into()));
        }
        coding = sequence.coding;
    }
    let frame = decode_still(&sets, &config.split_nals(data)?)?;
    frame.validate()?;
    if frame.chroma != ChromaFormat::Monochrome && config.bit_depth_chroma != frame.bit_depth {
        return Err(Fault::Unsupported("a HEIC whose luma and chroma differ in depth".into()));
    }
    Ok(Picture { frame, coding })
}

const UNSPECIFIED: Coding = Coding { matrix: 2, full_range: false };

struct Sequence {
    size: (u32, u32),
    coding: Coding,
}

impl Sequence {
    fn parse(unit: &[u8]) -> Option<Self> {
        let bits = &mut Bits::new(unit);
        bits.skip(16 + 4); // the unit's header, and the video parameter set
        let sublayers = bits.read(3)?;
        bits.skip(1 + 96); // nesting, profile and level
        if sublayers > 0 {
            let present = bits.read(16)? >> (16 - 2 * sublayers);
            bits.skip(88 * (present & 0xaaaa).count_ones() + 8 * (present & 0x5555).count_ones());
        }
        bits.skip_numbers(1)?; // this set's id
        if bits.number()? == 3 {
            bits.skip(1); // separate colour planes
        }
        let size = (bits.number()?, bits.number()?);
        if bits.flag()? {
            bits.skip_numbers(4)?; // the conformance window
        }
        bits.skip_numbers(2)?; // bit depths
        let order_bits = bits.number()?.checked_add(4)?;
        let buffers = if bits.flag()? { sublayers + 1 } else { 1 };
        bits.skip_numbers(3 * buffers + 6)?; // buffering, and block sizes
        if bits.flag()? && bits.flag()? {
            skip_scaling_lists(bits)?;
        }
        bits.skip(2); // two coding tools
        if bits.flag()? {
            bits.skip(8); // uncompressed blocks: their depths, sizes and filter
            bits.skip_numbers(2)?;
            bits.skip(1);
        }
        skip_reference_pictures(bits, order_bits)?;
        bits.skip(2); // two more tools
        Some(Self { size, coding: if bits.flag()? { usability_coding(bits)? } else { UNSPECIFIED } })
    }
}

fn skip_scaling_lists(bits: &mut Bits) -> Option<()> {
    for (lists, coefficients) in [(6, 16), (6, 64), (6, 65), (2, 65)] {
        for _ in 0..lists {
            let numbers = if bits.flag()? { coefficients } else { 1 };
            bits.skip_numbers(numbers)?;
        }
    }
    Some(())
}

/// A still has no use for these, but an encoder that was made for video may list them.
fn skip_reference_pictures(bits: &mut Bits, order_bits: u32) -> Option<()> {
    let mut pictures = 0;
    for set in 0..bits.number()? {
        if set > 0 && bits.flag()? {
            // Each picture of the set before, and one more, is either kept or dropped.
            bits.skip(1);
            bits.skip_numbers(1)?;
            pictures =
                (0..=pictures).map(|_| Some(u32::from(bits.flag()? || bits.flag()?))).sum::<Option<u32>>()?;
        } else {
            pictures = bits.number()?.checked_add(bits.number()?)?;
            for _ in 0..pictures {
                bits.skip_numbers(1)?;
                bits.skip(1);
            }
        }
    }
    if bits.flag()? {
        let long_term = bits.number()?;
        bits.skip(long_term.checked_mul(order_bits.checked_add(1)?)?);
    }
    Some(())
}

/// The start of the video usability information.
fn usability_coding(bits: &mut Bits) -> Option<Coding> {
    if bits.flag()? && bits.read(8)? == 255 {
        bits.skip(32); // a pixel's aspect ratio
    }
    if bits.flag()? {
        bits.skip(1); // overscan
    }
    if !bits.flag()? {
        return Some(UNSPECIFIED);
    }
    bits.skip(3); // the video format
    let full_range = bits.flag()?;
    // The primaries and the transfer function come before the matrix.
    let matrix = if bits.flag()? { bits.read(24)? as u16 & 0xff } else { UNSPECIFIED.matrix };
    Some(Coding { matrix, full_range })
}

struct Bits {
    bytes: Vec<u8>,
    position: usize,
}

impl Bits {
    /// A 3 after two zeros is no data: it keeps the data from looking like the start of a unit.
    fn new(unit: &[u8]) -> Self {
        let data = (0..unit.len()).filter(|&at| !unit[..=at].ends_with(&[0, 0, 3]));
        Self { bytes: data.map(|at| unit[at]).collect(), position: 0 }
    }

    fn skip(&mut self, count: u32) {
        self.position += count as usize;
    }

    fn flag(&mut self) -> Option<bool> {
        let bit = self.bytes.get(self.position / 8)? << (self.position % 8) >> 7;
        self.skip(1);
        Some(bit == 1)
    }

    fn read(&mut self, count: u32) -> Option<u32> {
        (0..count).try_fold(0, |value, _| Some(value << 1 | u32::from(self.flag()?)))
    }

    /// An exponential Golomb code: some zeros, a one, and as many bits as there were zeros.
    fn number(&mut self) -> Option<u32> {
        let zeros = (0..32).find(|_| self.flag() == Some(true))?;
        Some((1 << zeros) - 1 + self.read(zeros)?)
    }

    fn skip_numbers(&mut self, count: u32) -> Option<()> {
        (0..count).try_for_each(|_| self.number().map(drop))
    }
}
