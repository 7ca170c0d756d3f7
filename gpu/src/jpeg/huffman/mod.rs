//! Huffman decoding, from a JPEG's bits to its coefficients, as a ladder.
//!
//! A symbol's length is known only once it is decoded, so the next one cannot be found before. [`serial`]
//! accepts that, and [`pieces`] gets round it. Both run the one loop here, `Decoder::walk`.
//!
//! A unit's first coefficient, its *DC*, is coded as the difference from the last DC of its component.
//! The others, its *ACs*, are each coded with the run of zeros before them, in zigzag order. A file may
//! be cut into *segments*, at whose starts all of this begins afresh.
//!
//! The bits are untrusted. Every symbol takes at least one bit and one coefficient, so each loop ends,
//! and a thread writes only to units that are its own. What makes no sense marks the image as *odd*.

mod bits;
mod codes;
pub mod pieces;
pub mod serial;

use self::bits::BitReader;
pub use self::codes::Codes;
use self::codes::Lookup;
use super::UNIT_LEN;
use crate::arch::select_word;
use crate::registers::Registers;
use crate::view::Global;

/// The threads in a block of each of these kernels.
pub const THREADS: u32 = 256;
/// How far past a scan's last byte a thread may read: a whole unit of the longest symbols, and two words.
pub const OVERREAD_BYTES: u32 = 4 * UNIT_LEN + 12;

/// One image's coded bits, and where their coefficients go.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Scan {
    /// The segments, back to back, followed by [`OVERREAD_BYTES`] of anything.
    pub words: Global<u32>,
    /// Each segment's first bit, and then the end of the last.
    pub first_bits: Global<u32>,
    /// Each segment's first piece, and then the number of pieces.
    pub first_pieces: Global<u32>,
    /// For each of three components, its DC codes and then its AC codes.
    pub codes: Global<Codes>,
    /// `[units, 64]`, in the order of the file. It starts as zeros.
    pub coefficients: Global<i16>,
    /// One word, which is set if the image is odd.
    pub odd: Global<u32>,
    /// How many segments there are.
    pub segments: u32,
    /// The units in the image.
    pub units: u32,
    /// The units in each segment but the last.
    pub segment_units: u32,
    /// The units in an MCU.
    pub mcu_units: u32,
    /// The component of each unit of an MCU, in two bits each.
    pub components: u32,
}

/// All that a decoder must know to carry on from between two units.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, align(8))]
pub struct State {
    /// The next bit of the scan.
    pub bit: u32,
    /// The next unit's place in its MCU, which decides its codes.
    pub place: u32,
}

/// What a run of units adds up to.
#[derive(Clone, Copy)]
struct Tally {
    units: u32,
    /// The sum of each component's DC differences. It may wrap.
    dc: Registers<u32, 3>,
}

impl Tally {
    const ZERO: Self = Self { units: 0, dc: Registers([0; 3]) };

    /// A coefficient, from its `value` as coded with `table`. That of a DC is a difference, and is summed here.
    #[inline(always)]
    fn absolute(&mut self, table: u32, value: i32) -> i32 {
        let mut coefficient = value as u32;
        // Indexing by the component would move the array out of the registers.
        unroll!(for component in 0..3 {
            let (is_its_dc, sum) = (table == 2 * component, self.dc[component].wrapping_add(value as u32));
            self.dc[component] = select_word(is_its_dc, sum, self.dc[component]);
            coefficient = select_word(is_its_dc, sum, coefficient);
        });
        coefficient as i32
    }
}

/// A scan, with its codes in shared memory.
struct Decoder {
    scan: Scan,
    lookup: Lookup,
}

impl Decoder {
    /// All threads of the block must call it.
    #[inline(always)]
    fn new(scan: Scan) -> Self {
        Self { scan, lookup: Lookup::build(scan.codes) }
    }

    /// Decodes whole units from `entry` on, while they start before `end_bit` and `tally` has fewer than
    /// `most_units`. Tells `found` each coefficient's unit, zigzag index and value.
    ///
    /// It is one loop over symbols, not a loop over units with one over symbols inside. In that, a warp's
    /// lanes would wait at the end of every unit for the lane that has the longest. Given an `if` for the
    /// end of a unit, the compiler makes those two loops by itself, so this one uses selects.
    #[inline(always)]
    fn walk(
        &self,
        entry: State,
        (end_bit, most_units): (u32, u32),
        tally: &mut Tally,
        mut found: impl FnMut(u32, u32, i32),
    ) -> State {
        let mut bits = BitReader::new(self.scan.words, entry.bit);
        let (mut place, mut index) = (entry.place, 0);
        while (index > 0) | (bits.position() < end_bit) & (tally.units < most_units) {
            let table = 2 * (self.scan.components >> (2 * place) & 3) + index.min(1);
            let symbol = self.lookup.symbol(table, bits.peek());
            let coefficient = tally.absolute(table, symbol.value(bits.peek()));
            bits.skip(symbol.bits());
            index += symbol.step();
            found(tally.units, index - 1, coefficient);

            let ended = index >= UNIT_LEN;
            index = select_word(ended, 0, index);
            tally.units += ended as u32;
            place += ended as u32;
            place = select_word(place == self.scan.mcu_units, 0, place);
        }
        State { bit: bits.position(), place }
    }

    /// Writes the coefficients of `segment` from `entry` up to `end_bit`. `tally` is of what came before.
    #[inline(always)]
    fn write(&self, segment: u32, entry: State, end_bit: u32, mut tally: Tally) {
        let first_unit = segment * self.scan.segment_units;
        let units = self.scan.segment_units.min(self.scan.units - first_unit);
        // Bits after the segment's last unit are padding, which may well decode as symbols.
        if tally.units >= units {
            return;
        }
        let coefficients = self.scan.coefficients.slice(first_unit * UNIT_LEN, units * UNIT_LEN);
        // A store costs the same whatever its width, so neighbouring coefficients are gathered into one.
        let (mut first, mut gathered, mut overflowed) = (0, 0u64, false);
        let exit = self.walk(entry, (end_bit, units), &mut tally, |unit, index, value| {
            let at = unit * UNIT_LEN + index.min(UNIT_LEN - 1);
            if (at - at % 4 != first) & (gathered != 0) {
                coefficients.store(first, core::mem::take(&mut gathered));
            }
            first = at - at % 4;
            gathered |= (value as u16 as u64) << (16 * (at % 4));
            overflowed |= (value != 0) & (index >= UNIT_LEN);
        });
        if gathered != 0 {
            coefficients.store(first, gathered);
        }

        let segment_end = self.scan.first_bits.get(segment + 1);
        let cut_short = exit.bit > segment_end || (end_bit == segment_end && tally.units < units);
        if overflowed || cut_short {
            self.scan.odd.atomic_or(0, 1);
        }
    }
}
