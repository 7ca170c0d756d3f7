//! What one progressive scan adds to a block.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::Block;
use super::bits::{BitReader, Lookup};

/// The symbol for sixteen zeros has this run and no value. With a shorter run it ends some blocks.
pub const LONGEST_RUN: u32 = 15;

/// The coefficients that a scan sends, and which of their bits.
pub struct Band {
    /// In zigzag order.
    indices: Range<usize>,
    /// The low bits that are left for later scans.
    shift: u32,
    /// Whether it adds one more bit to coefficients that an earlier scan began.
    pub refines: bool,
    /// The coming blocks that have no new coefficients.
    ended_blocks: u32,
}

impl Band {
    /// From a scan's header, which gives the shift of the scan before and its own.
    pub fn new(first: u8, last: u8, (earlier_shift, shift): (usize, usize)) -> Option<Self> {
        let is_band = first <= last && last < 64 && (first == 0) == (last == 0);
        let is_step = shift <= 13 && (earlier_shift == 0 || earlier_shift == shift + 1);
        let indices = usize::from(first)..usize::from(last) + 1;
        (is_band && is_step).then_some(Self {
            indices,
            shift: shift as u32,
            refines: earlier_shift > 0,
            ended_blocks: 0,
        })
    }

    pub fn is_dc(&self) -> bool {
        self.indices.start == 0
    }

    /// Checks that it takes up a component's coefficients where the last scan left them, and notes its own end.
    pub fn follow(&self, missing_bits: &mut [Option<u32>; 64]) -> Option<()> {
        let (expected, missing_bits) =
            (self.refines.then_some(self.shift + 1), &mut missing_bits[self.indices.clone()]);
        missing_bits.iter().all(|&bits| bits == expected).then(|| missing_bits.fill(Some(self.shift)))
    }

    pub fn restart(&mut self) {
        self.ended_blocks = 0;
    }

    #[inline(always)]
    pub fn decode(
        &mut self,
        bits: &mut BitReader,
        lookup: &Lookup,
        last_dc: &mut i16,
        block: &mut Block,
    ) -> Option<()> {
        match (self.is_dc(), self.refines) {
            (true, false) => {
                let (_, value_bits) = bits.take_symbol(lookup)?;
                *last_dc = last_dc.wrapping_add(bits.take_signed(value_bits));
                block.values[0] = *last_dc << self.shift;
            }
            (true, true) => block.values[0] |= (bits.take_many(1) as i16) << self.shift,
            (false, false) => self.begin(bits, lookup, block)?,
            (false, true) => self.refine(bits, lookup, block)?,
        }
        Some(())
    }

    /// The high bits of AC coefficients, each after a run of zeros.
    #[inline(always)]
    fn begin(&mut self, bits: &mut BitReader, lookup: &Lookup, block: &mut Block) -> Option<()> {
        let mut index = self.indices.start;
        while self.ended_blocks == 0 && index < self.indices.end {
            match bits.take_symbol(lookup)? {
                (LONGEST_RUN, 0) => index += 16,
                (run, 0) => self.ended_blocks = (1 << run) + bits.take(run),
                (run, value_bits) => {
                    index += run as usize;
                    (index < self.indices.end && value_bits + self.shift < 16).then_some(())?;
                    block.values[index] = bits.take_signed(value_bits) << self.shift;
                    block.nonzero |= 1 << index;
                    index += 1;
                }
            }
        }
        self.ended_blocks = self.ended_blocks.saturating_sub(1);
        Some(())
    }

    /// One more bit of each. A symbol places a coefficient that was zero until now, after a run of such
    /// zeros. The coefficients that it passes on the way get their bits uncoded.
    #[inline(always)]
    fn refine(&mut self, bits: &mut BitReader, lookup: &Lookup, block: &mut Block) -> Option<()> {
        let mut ahead = u64::MAX << self.indices.start & u64::MAX >> (64 - self.indices.end);
        // Those bits are gathered first, the last one lowest. A loop for each symbol would often be mispredicted.
        let (known, mut next_bits) = (ahead & block.nonzero, 0u64);
        let mut pass = |bits: &mut BitReader, places: u64| {
            let count = (places & known).count_ones();
            next_bits = next_bits << count | bits.take_many(count);
        };
        while self.ended_blocks == 0 && ahead != 0 {
            let (run, value_bits) = bits.take_symbol(lookup)?;
            if value_bits != 1 && (run, value_bits) != (LONGEST_RUN, 0) {
                self.ended_blocks = (value_bits == 0).then(|| (1 << run) + bits.take(run))?;
                break;
            }
            let index = without_several(ahead & !known, run).trailing_zeros();
            *block.values.get_mut(index as usize)? = bits.take_signed(value_bits) << self.shift;
            block.nonzero |= u64::from(value_bits) << index;
            pass(bits, ahead & !(u64::MAX << index));
            ahead &= u64::MAX << index << 1;
        }
        pass(bits, ahead);
        self.ended_blocks = self.ended_blocks.saturating_sub(1);

        let (mut places, mut next_bits) = (known, next_bits << 1 << (63 - known.count_ones()));
        while places != 0 {
            let value = &mut block.values[places.trailing_zeros() as usize % 64];
            let step = ((next_bits >> 63) as i16) << self.shift;
            *value = value.wrapping_add(if *value < 0 { -step } else { step });
            (places, next_bits) = (without_lowest(places), next_bits << 1);
        }
        Some(())
    }
}

/// `bits` less its `count` lowest ones. Most counts are under four, and those take no branch.
#[inline(always)]
fn without_several(mut bits: u64, count: u32) -> u64 {
    for _ in 0..count / 4 {
        bits = without_lowest(without_lowest(without_lowest(without_lowest(bits))));
    }
    bits = select_unpredictable(count & 2 != 0, without_lowest(without_lowest(bits)), bits);
    select_unpredictable(count & 1 != 0, without_lowest(bits), bits)
}

#[inline(always)]
pub fn without_lowest(bits: u64) -> u64 {
    bits & bits.wrapping_sub(1)
}
