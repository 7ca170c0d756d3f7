//! A segment's bits, and the Huffman codes in them.

use super::super::HuffmanCodes;

const LOOKUP_BITS: u32 = 9;

/// Reads zeros past the end, so whether that happened is asked once, afterwards.
pub struct BitReader<'a> {
    bytes: &'a [u8],
    position: usize,
    /// The next bits, the first of them highest. A symbol leaves enough for its value.
    window: u64,
}

impl<'a> BitReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0, window: 0 }
    }

    pub fn is_inside(&self) -> bool {
        self.position <= 8 * self.bytes.len()
    }

    /// Brings at least 57 bits into the window.
    #[inline(always)]
    fn refill(&mut self) {
        #[cold]
        fn padded(rest: &[u8]) -> [u8; 8] {
            std::array::from_fn(|index| *rest.get(index).unwrap_or(&0))
        }
        let start = self.position / 8;
        let word = match self.bytes.get(start..start + 8) {
            Some(word) => word.try_into().expect("they are eight"),
            None => padded(self.bytes.get(start..).unwrap_or_default()),
        };
        self.window = u64::from_be_bytes(word) << (self.position % 8);
    }

    /// The `count` bits after a symbol, of which there are at most 32.
    #[inline(always)]
    pub fn take(&mut self, count: u32) -> u32 {
        let bits = (self.window >> 32 << count >> 32) as u32;
        (self.position, self.window) = (self.position + count as usize, self.window << count);
        bits
    }

    /// The next `count` bits, of which there are fewer than 64.
    #[inline(always)]
    pub fn take_many(&mut self, count: u32) -> u64 {
        let mut high = 0;
        if count > 32 {
            self.refill();
            high = u64::from(self.take(count - 32)) << 32;
        }
        self.refill();
        high | u64::from(self.take(count.min(32)))
    }

    /// The value of `count` bits after a symbol, of whose range the lower half stands for the negative ones.
    #[inline(always)]
    pub fn take_signed(&mut self, count: u32) -> i16 {
        let (value, ones) = (self.take(count), (1 << count) - 1);
        value.wrapping_sub(if 2 * value <= ones { ones } else { 0 }) as i16
    }

    /// The two halves of the next symbol, unless the bits are no code.
    #[inline(always)]
    pub fn take_symbol(&mut self, lookup: &Lookup) -> Option<(u32, u32)> {
        self.refill();
        let window = self.window;
        let matches = |&&(code, length, _): &&(u16, u8, u8)| window >> (64 - length) == u64::from(code);
        let (length, symbol) = match lookup.short[(window >> (64 - LOOKUP_BITS)) as usize] {
            (0, _) => lookup.long.iter().find(matches).map(|&(_, length, symbol)| (length, symbol))?,
            entry => entry,
        };
        self.take(length.into());
        Some(((symbol >> 4).into(), (symbol & 15).into()))
    }
}

pub struct Lookup {
    /// For each pattern of bits, the length and the symbol of the code that it starts with, if that is short.
    short: [(u8, u8); 1 << LOOKUP_BITS],
    /// The other codes, each with its length and symbol. The likeliest come first.
    long: Vec<(u16, u8, u8)>,
}

impl Default for Lookup {
    fn default() -> Self {
        Self { short: [(0, 0); 1 << LOOKUP_BITS], long: Vec::new() }
    }
}

impl Lookup {
    pub fn new(codes: &HuffmanCodes) -> Self {
        let mut lookup = Self::default();
        for entry @ (code, length, symbol) in codes.each() {
            match LOOKUP_BITS.checked_sub(length.into()) {
                Some(spare) => {
                    lookup.short[usize::from(code) << spare..][..1 << spare].fill((length, symbol))
                }
                None => lookup.long.push(entry),
            }
        }
        lookup
    }
}
