//! From the next bits of a scan to the symbol that they start with.
//!
//! JPEG's codes are *canonical*: read as fractions, shorter codes are smaller. So a code's length is found
//! by comparing it with one limit for each length. That is still too slow for every symbol, so each block
//! first does it for all patterns of [`LOOKUP_BITS`] bits, into a table in shared memory.

use super::THREADS;
use crate::arch::{sync_block, thread_index};
use crate::jpeg::UNIT_LEN;
use crate::view::{Global, Shared};

const LONGEST_CODE: u32 = 16;
/// About 99 symbols in 100 have codes no longer than this.
const LOOKUP_BITS: u32 = 10;
const LOOKUP_LEN: u32 = 1 << LOOKUP_BITS;
/// DC and AC, for each of three components.
const TABLES: u32 = 6;
const _: () = assert!(LOOKUP_LEN % THREADS == 0);

/// One Huffman table.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Codes {
    /// For each length less one, the least 16 bits that start with no code so short.
    limits: [u32; LONGEST_CODE as usize],
    /// For each length less one, what to add to a code to get its place in `symbols`.
    offsets: [u32; LONGEST_CODE as usize],
    symbols: [u8; 256],
}

impl Codes {
    /// From a file's own form: how many codes there are of each length, and their symbols in order.
    #[cfg(not(target_os = "cuda"))]
    pub fn new(counts: &[u8; 16], symbols: &[u8; 256]) -> Self {
        let (mut limits, mut offsets) = ([0; 16], [0; 16]);
        let (mut code, mut place) = (0u32, 0u32);
        for (index, &count) in counts.iter().enumerate() {
            offsets[index] = place.wrapping_sub(code);
            (code, place) = (code + count as u32, place + count as u32);
            limits[index] = code << (15 - index);
            code *= 2;
        }
        Self { limits, offsets, symbols: *symbols }
    }
}

/// What a code means, in the 16 bits of an entry of the lookup table.
#[derive(Clone, Copy)]
pub struct Symbol(u32);

impl Symbol {
    /// Stands for a code that is longer than those that were searched.
    const LONGER: Self = Self(0);
    /// Stands for bits that are no code. It puts a value past the end of the unit, which is an error.
    const INVALID: Self = Self::pack(LONGEST_CODE, 1, UNIT_LEN + 1);

    #[inline(always)]
    const fn pack(code_bits: u32, value_bits: u32, step: u32) -> Self {
        Self((code_bits + value_bits) | value_bits << 5 | step << 9)
    }

    /// A file's symbol is a run of zeros and the length of the value that follows, in four bits each.
    #[inline(always)]
    fn new(code_bits: u32, byte: u32, is_ac: bool) -> Self {
        let (zeros, value_bits) = (byte >> 4, byte & 15);
        let ends_unit = is_ac && value_bits == 0 && zeros < 15;
        Self::pack(code_bits, value_bits, if ends_unit { UNIT_LEN } else { zeros + 1 })
    }

    /// The length of the code and its value together: 1 to 31.
    #[inline(always)]
    pub fn bits(self) -> u32 {
        self.0 & 31
    }

    /// The coefficients that it stands for, of which all but the last are zero.
    #[inline(always)]
    pub fn step(self) -> u32 {
        self.0 >> 9
    }

    /// The last coefficient, given the `window` of bits that starts with the code.
    #[inline(always)]
    pub fn value(self, window: u32) -> i32 {
        let ones = (1 << (self.0 >> 5 & 15)) - 1;
        let value = window >> (32 - self.bits()) & ones;
        // The lower half of the range stands for the negative values.
        value as i32 - if 2 * value <= ones { ones as i32 } else { 0 }
    }
}

/// A scan's codes, the short ones in a table in shared memory.
pub struct Lookup {
    codes: Global<Codes>,
    entries: Shared<u16>,
}

impl Lookup {
    /// All threads of the block must call it.
    #[inline(always)]
    pub fn build(codes: Global<Codes>) -> Self {
        let lookup = Self { codes, entries: shared![u16; TABLES * LOOKUP_LEN] };
        for table in 0..TABLES {
            unroll!(for i in 0..LOOKUP_LEN / THREADS {
                let pattern = i * THREADS + thread_index();
                let symbol = lookup.search::<0, LOOKUP_BITS>(table, pattern << (32 - LOOKUP_BITS));
                lookup.entries.set(table * LOOKUP_LEN + pattern, symbol.unwrap_or(Symbol::LONGER).0 as u16);
            });
        }
        sync_block();
        lookup
    }

    /// The symbol that `window` starts with.
    #[inline(always)]
    pub fn symbol(&self, table: u32, window: u32) -> Symbol {
        let entry = self.entries.get(table * LOOKUP_LEN + (window >> (32 - LOOKUP_BITS))) as u32;
        if entry != Symbol::LONGER.0 {
            return Symbol(entry);
        }
        self.search::<LOOKUP_BITS, LONGEST_CODE>(table, window).unwrap_or(Symbol::INVALID)
    }

    /// The symbol that `window` starts with, if its code has more than `ABOVE` bits and at most `UP_TO`.
    #[inline(always)]
    fn search<const ABOVE: u32, const UP_TO: u32>(&self, table: u32, window: u32) -> Option<Symbol> {
        let limits = self.codes.slice(table, 1).cast::<u32>();
        let (offsets, symbols) = (limits.at(LONGEST_CODE), limits.at(2 * LONGEST_CODE).cast::<u8>());
        let mut length = ABOVE + 1;
        unroll!(for i in 0..UP_TO - ABOVE {
            length += (window >> 16 >= limits.get(ABOVE + i)) as u32;
        });
        if length > UP_TO {
            return None;
        }
        let place = (window >> (32 - length)).wrapping_add(offsets.get(length - 1));
        Some(Symbol::new(length, symbols.get(place % 256) as u32, table % 2 == 1))
    }
}
