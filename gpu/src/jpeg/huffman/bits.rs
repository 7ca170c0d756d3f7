//! Reads a stream of bits, the highest bit of each byte first.

use crate::arch::swap_bytes;
use crate::view::Global;

/// Keeps the two words around its position in registers, so that most symbols need no load.
pub struct BitReader {
    words: Global<u32>,
    position: u32,
    current: u32,
    next: u32,
}

impl BitReader {
    #[inline(always)]
    pub fn new(words: Global<u32>, position: u32) -> Self {
        let word = |index| swap_bytes(words.get(position / 32 + index));
        Self { words, position, current: word(0), next: word(1) }
    }

    /// The bits that come before the next.
    #[inline(always)]
    pub fn position(&self) -> u32 {
        self.position
    }

    /// The next 32 bits, the first of them highest.
    #[inline(always)]
    pub fn peek(&self) -> u32 {
        (((self.current as u64) << 32 | self.next as u64) << (self.position % 32) >> 32) as u32
    }

    /// Moves on by fewer than 32 bits.
    #[inline(always)]
    pub fn skip(&mut self, bits: u32) {
        let leaves_word = self.position % 32 + bits >= 32;
        self.position += bits;
        if leaves_word {
            self.current = self.next;
            self.next = swap_bytes(self.words.get(self.position / 32 + 1));
        }
    }
}
