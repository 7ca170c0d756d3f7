//! Rotary positions (Su et al., 2021), applied to queries and keys on their way out of the matmul.
//!
//! Each pair of neighbouring columns is a point in a plane, and is turned about the origin by an angle
//! that depends on the token and on the pair's place in its head. A thread writes eight neighbouring
//! columns, so it holds four whole pairs, and one load brings their four angles.

use crate::divisor::Divisor;
use crate::element::{Chunk, Half, Packet};
use crate::view::Global;

/// The angles for a matrix whose rows are the tokens of sequences of one length.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rotary {
    /// `[tokens, head_size]`, optional: each pair's cosine, then its sine.
    pub turns: Global<Half>,
    /// Tokens in a sequence.
    pub tokens: Divisor,
    /// Columns in a head, a multiple of 8.
    pub head_size: Divisor,
    /// The columns from this one on, which are attention's values, stay as they are.
    pub end: u32,
}

/// Four pairs of cosine 1 and sine 0.
const NO_TURN: Packet = Packet([0x3c00; 4]);

impl Rotary {
    /// Stands for rotary positions that were left out.
    pub fn none() -> Self {
        Self { turns: Global::NONE, tokens: Divisor::new(1), head_size: Divisor::new(1), end: 0 }
    }

    /// The turns of the eight columns from `column`, which is a multiple of 8.
    #[inline(always)]
    pub fn turns(&self, row: u32, column: u32) -> Packet {
        let (token, place) = (self.tokens.div_rem(row).1, self.head_size.div_rem(column).1);
        let mut turns = NO_TURN;
        if column < self.end {
            turns = self.turns.load(token * self.head_size.get() + place);
        }
        turns
    }
}

/// Turns each of four pairs by its angle.
#[inline(always)]
pub fn rotate(mut values: Chunk, turns: Packet) -> Chunk {
    let turns = turns.widen();
    unroll!(for pair in 0..4 {
        let (x, y) = (values[2 * pair], values[2 * pair + 1]);
        let (cosine, sine) = (turns[2 * pair], turns[2 * pair + 1]);
        values[2 * pair] = x * cosine - y * sine;
        values[2 * pair + 1] = x * sine + y * cosine;
    });
    values
}
