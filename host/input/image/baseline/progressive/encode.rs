//! Coefficients to a baseline scan.

use super::super::{BaselineJpeg, HuffmanCodes, MAX_DATA_BYTES};
use super::Block;
use super::scan::{LONGEST_RUN, without_lowest};

/// Each symbol's code and its length, which is zero if it has none.
type Table = [(u16, u8); 256];

/// No block takes more: 64 codes of 16 bits, each with a value of 15.
const MOST_BLOCK_BYTES: usize = 256;
/// Restart intervals cost a byte each, and let the kernels fall into step even on a periodic picture.
const SEGMENT_MCUS: u32 = 256;

/// Fills in `jpeg`'s data, of about so many `bytes`. Gives `None` if a coefficient is too large for its
/// tables, as none of an 8-bit image is.
#[inline(always)]
pub fn encode(jpeg: &mut BaselineJpeg, blocks: &[Block], bytes: usize) -> Option<()> {
    let tables =
        Vec::from_iter(jpeg.components.iter().map(|component| [&component.dc, &component.ac].map(by_symbol)));
    let components = Vec::from_iter(jpeg.mcu_components());
    let (mut data, mut length) = (vec![0; bytes + bytes / 8], 0);
    for segment in blocks.chunks(SEGMENT_MCUS as usize * components.len()) {
        let (mut last_dcs, mut partial_byte) = ([0; 3], (0, 0));
        for (block, &component) in segment.iter().zip(components.iter().cycle()) {
            data.resize(data.len().max(length + MOST_BLOCK_BYTES + 8), 0);
            let mut writer =
                BitWriter { bytes: data[length..].first_chunk_mut()?, whole: 0, pending: partial_byte };
            let level = i32::from(block.values[0]);
            writer.put_block(
                &tables[component],
                level - std::mem::replace(&mut last_dcs[component], level),
                block,
            )?;
            (length, partial_byte) = (length + writer.whole, writer.pending);
        }
        length += usize::from(partial_byte.1 > 0);
        jpeg.segment_ends.push((length < MAX_DATA_BYTES).then_some(length as u32)?);
    }
    data.truncate(length);
    (jpeg.data, jpeg.segment_mcus) = (data, SEGMENT_MCUS.min(jpeg.segment_mcus));
    Some(())
}

fn by_symbol(codes: &HuffmanCodes) -> Table {
    let mut table = [(0, 0); 256];
    codes.each().for_each(|(code, length, symbol)| table[usize::from(symbol)] = (code, length));
    table
}

/// Writes one block.
struct BitWriter<'a> {
    bytes: &'a mut [u8; MOST_BLOCK_BYTES + 8],
    /// The bytes that are finished.
    whole: usize,
    /// A word, and how many of its lowest bits belong to the next byte.
    pending: (u64, u32),
}

impl BitWriter<'_> {
    #[inline(always)]
    fn put_block(&mut self, [dc, ac]: &[Table; 2], dc_difference: i32, block: &Block) -> Option<()> {
        self.put(dc, 0, dc_difference)?;
        let (mut nonzero, mut next) = (block.nonzero, 1);
        while nonzero != 0 {
            let index = nonzero.trailing_zeros();
            while index - next > LONGEST_RUN {
                self.put(ac, LONGEST_RUN, 0)?;
                next += 16;
            }
            self.put(ac, index - next, block.values[index as usize % 64].into())?;
            (nonzero, next) = (without_lowest(nonzero), index + 1);
        }
        // No run and no value end the block.
        if next < 64 { self.put(ac, 0, 0) } else { Some(()) }
    }

    /// The code for a run of zeros and a value's length, and then the value.
    #[inline(always)]
    fn put(&mut self, table: &Table, zeros: u32, value: i32) -> Option<()> {
        let value_bits = i32::BITS - value.abs().leading_zeros();
        let (code, length) = table[(zeros << 4 | value_bits.min(15)) as usize % 256];
        (length > 0).then_some(())?;
        let value = (value - i32::from(value < 0)) as u32 & ((1 << value_bits) - 1);
        let word = (self.pending.0 << length | u64::from(code)) << value_bits | u64::from(value);
        let count = self.pending.1 + u32::from(length) + value_bits;
        // Writing a whole word each time costs less than guessing when a byte is full.
        self.bytes[self.whole % MOST_BLOCK_BYTES..][..8]
            .copy_from_slice(&(word << (64 - count)).to_be_bytes());
        (self.whole, self.pending) = (self.whole + count as usize / 8, (word, count % 8));
        Some(())
    }
}
