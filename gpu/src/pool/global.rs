//! Pooling a whole sequence, or a whole image, into one value for each column.
//!
//! A block takes a *strip* of one sequence, [`STRIP`] vectors wide, which is one 128-byte line. Its
//! threads stand in rows of that many and stride down the tokens. Their sums meet through shuffles
//! within a warp, and then through shared memory.

use crate::arch::{
    block_index, block_size, lane, reciprocal, shuffle_xor, sync_block, thread_index, warp, WARP,
};
use crate::divisor::Divisor;
use crate::element::{Float, Half};
use crate::reduce::{Block, Max, Reduction, Sum, Team, Warp};
use crate::registers::Registers;
use crate::row::Rows;
use crate::softmax::{normaliser, weight};
use crate::vector::Vector;
use crate::view::Global;

/// The vectors across a block's strip.
pub const STRIP: u32 = 8;
/// The tokens that a thread asks for at once.
pub const DEPTH: u32 = 8;
/// The most threads that a block may have.
pub const THREADS: u32 = 256;
const _: () = assert!(WARP % STRIP == 0 && THREADS % WARP == 0, "a block is whole warps of whole strips");

/// Sequences of tokens, whose columns fall into heads. A plain mean has one head.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Sequences<T> {
    /// `[sequences, tokens, pitch]`
    pub x: Global<T>,
    /// Tokens in each sequence, at least one.
    pub tokens: u32,
    /// The elements from one token to the next.
    pub pitch: u32,
    /// How many heads there are.
    pub heads: Divisor,
    /// Columns in a head.
    pub head_size: u32,
    /// The strips that cover a head.
    pub strips: Divisor,
    /// `[sequences, heads, head_size]`
    pub out: Global<T>,
}

/// Sequences of different lengths, back to back.
#[repr(C)]
pub struct Ragged {
    /// Its `tokens` are those of the longest.
    pub all: Sequences<Half>,
    /// Each sequence's first token, then the end of the last. None is empty.
    pub starts: Global<u32>,
}

/// This block's part of the work.
struct Strip<T> {
    /// The sequence, from its first token.
    x: Global<T>,
    head: u32,
    /// Where the head's results go.
    out: Global<T>,
    /// Which of the head's vectors this thread sums.
    vector: u32,
}

impl<T: Float> Sequences<T> {
    /// A number that a vector's length divides only if every vector is aligned.
    #[inline(always)]
    fn alignment(&self) -> u32 {
        self.pitch | self.head_size
    }

    #[inline(always)]
    fn strip(&self) -> Strip<T> {
        self.strip_from(|sequence| sequence * self.tokens)
    }

    /// This block's strip, where a sequence begins at the token `first_token(sequence)`.
    #[inline(always)]
    fn strip_from(&self, first_token: impl Fn(u32) -> u32) -> Strip<T> {
        let (heads_before, strip) = self.strips.div_rem(block_index());
        let (sequence, head) = self.heads.div_rem(heads_before);
        Strip {
            x: self.x.slice(first_token(sequence) * self.pitch, self.tokens * self.pitch),
            head,
            out: self.out.slice(heads_before * self.head_size, self.head_size),
            vector: strip * STRIP + thread_index() % STRIP,
        }
    }

    /// The reduction of `term(token)` over the sequence.
    #[inline(always)]
    fn reduce_tokens<R: Reduction<Value = f32>>(&self, term: impl Fn(u32) -> f32) -> f32 {
        let (mut mine, mut token) = (R::IDENTITY, thread_index());
        while token < self.tokens {
            mine = R::combine(mine, term(token));
            token += block_size();
        }
        Block::reduce::<R>(mine)
    }

    #[inline(always)]
    fn attend(&self, strip: Strip<T>) {
        let scores = strip.x.at(self.heads.get() * self.head_size + strip.head);
        let score = |token: u32| scores.get(token * self.pitch).to_f32();
        let max = self.reduce_tokens::<Max>(score);
        let weight = |token: u32| weight(score(token), max);
        let scale = normaliser(self.reduce_tokens::<Sum>(weight));
        vectorised!(T, self.alignment(), |N| self.weighted_sum::<N>(&strip, weight, scale))
    }

    /// Writes the strip's sums over the tokens, each weighted by `weight(token)`, times `scale`.
    #[inline(always)]
    fn weighted_sum<const N: usize>(&self, strip: &Strip<T>, weight: impl Fn(u32) -> f32, scale: f32) {
        let column = strip.vector * N as u32;
        let values = strip.x.at(strip.head * self.head_size + column.min(self.head_size - N as u32));
        let (mut first, step) = (thread_index() / STRIP, block_size() / STRIP);
        let mut sums = Vector::<N>::splat(0.0);
        while first < self.tokens {
            // Past the end it reads the last token again. A branch would keep the loads apart.
            let mut terms = Registers::<_, { DEPTH as usize }>::splat(sums);
            unroll!(for i in 0..DEPTH {
                let token = (first + i * step).min(self.tokens - 1);
                terms[i] = Vector::load(values, token * self.pitch) * weight(token);
            });
            unroll!(for i in 0..DEPTH {
                sums = if first + i * step < self.tokens { sums + terms[i] } else { sums };
            });
            first += DEPTH * step;
        }
        let sums = sum_down_block(sums);
        if thread_index() < STRIP && column < self.head_size {
            (sums * scale).store(strip.out, column);
        }
    }
}

/// Adds up the threads that have the same place in their rows. The first row gets the results.
#[inline(always)]
fn sum_down_block<const N: usize>(mut sums: Vector<N>) -> Vector<N> {
    let of_warps = shared![f32; THREADS / WARP * 8 * STRIP];
    let place = |warp: u32, i: u32| (warp * 8 + i) * STRIP + lane();
    unroll!(for bit in 0..(WARP / STRIP).trailing_zeros() {
        sums = sums.map(|sum| sum + shuffle_xor(sum, STRIP << bit));
    });
    if lane() < STRIP {
        unroll!(for i in 0..N as u32 {
            of_warps.set(place(warp(), i), sums.0[i]);
        });
    }
    sync_block();
    let mut other = 1;
    while thread_index() < STRIP && other < block_size() / WARP {
        sums = sums + Vector::from_fn(|i| of_warps.get(place(other, i)));
        other += 1;
    }
    sums
}

/// `out[row] = mean(x[row])`
#[repr(C)]
pub struct RowMeans<T> {
    /// `[rows, width]`
    pub x: Rows<T>,
    /// `[rows]`
    pub out: Global<T>,
}

kernel! {
    /// The mean of each sequence's tokens.
    #[launch("basic", threads = 256, minctasm = 4)]
    pub fn mean_pool<T: Float>(p: &Sequences<T>) {
        vectorised!(T, p.alignment(), |N| p.weighted_sum::<N>(&p.strip(), |_| 1.0, reciprocal(p.tokens as f32)))
    }

    /// Each head's tokens, weighted by the softmax of its scores. A token's scores follow its values.
    #[launch("basic", threads = 256, minctasm = 4)]
    pub fn attention_pool<T: Float>(p: &Sequences<T>) {
        p.attend(p.strip())
    }

    /// The same for sequences of different lengths.
    #[launch("basic", threads = 256, minctasm = 4)]
    pub fn attention_pool_ragged(p: &Ragged) {
        let sequence = p.all.heads.div_rem(p.all.strips.div_rem(block_index()).0).0;
        let first_token = p.starts.get(sequence);
        let own = Sequences { tokens: p.starts.get(sequence + 1) - first_token, ..p.all };
        own.attend(own.strip_from(|_| first_token))
    }

    /// The mean of each row, such as a plane of an NCHW image, a warp a row.
    #[launch("basic", threads = 256)]
    pub fn row_means<T: Float>(p: &RowMeans<T>) {
        with_row!(T, Warp, p.x, |row| row.write_one(p.out, row.reduce_values::<Sum>(|x| x) * row.per_element()))
    }
}
