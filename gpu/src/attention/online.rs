//! The online softmax on tensor-core fragments, which the tensor-core rungs share.
//!
//! A warp has 16 queries. Each thread has a part of two of them, `lane / 4` and the one 8 below, and
//! four neighbouring lanes hold a whole row between them.

use super::{Attention, Head};
use crate::arch::{exp2, lane, pack_halves, reciprocal, select, sync_warp, WARP};
use crate::element::{Half, Packet};
use crate::reduce::{max_of_lanes, sum_of_lanes};
use crate::registers::Registers;
use crate::view::Shared;

/// 16 rows of `8 * N` sums. Of a fragment's four, the first two are of the thread's top row.
pub type Fragments<const N: usize> = Registers<[f32; 4], N>;

/// The keys in a full step. The last keys of a sequence go in short steps if that wastes less.
pub const FULL_STEP: u32 = 64;
/// The keys in a short step.
pub const SHORT_STEP: u32 = 16;

/// Whether a full step is the best for so many remaining keys.
#[inline(always)]
pub const fn takes_full_step(remaining: u32) -> bool {
    remaining > 2 * SHORT_STEP
}

/// What a warp knows of its queries after the keys so far. A head has up to `8 * CHUNKS` values.
pub struct Running<const CHUNKS: usize> {
    /// The sum of the values, each weighted by `exp(score - largest)`.
    pub weighted: Fragments<CHUNKS>,
    largest: Registers<f32, 2>,
    /// This thread's part of the sum of those weights.
    total: Registers<f32, 2>,
    /// The warp's first query, within its sequence.
    pub first_query: u32,
}

impl<const CHUNKS: usize> Running<CHUNKS> {
    #[inline(always)]
    pub fn new(first_query: u32) -> Self {
        let (largest, total) = (Registers::splat(f32::NEG_INFINITY), Registers::splat(0.0));
        Self { weighted: Fragments::splat([0.0; 4]), largest, total, first_query }
    }

    /// Turns the scores of the keys from `first_key` into weights, and rescales what came before to match.
    #[inline(always)]
    pub fn absorb<const N: usize>(
        &mut self,
        p: &Attention<Half>,
        tokens: u32,
        first_key: u32,
        scores: &mut Fragments<N>,
    ) {
        if first_key + 8 * N as u32 > p.visible(self.first_query, tokens) {
            self.hide_keys(p, tokens, first_key, scores);
        }
        unroll!(for half in 0..2 {
            let (left, right) = (2 * half as usize, 2 * half as usize + 1);
            let mut largest = self.largest[half];
            unroll!(for i in 0..N as u32 {
                largest = largest.max(scores[i][left].max(scores[i][right]));
            });
            // Every query sees key 0, so this is finite from the first step on.
            let largest = max_of_lanes::<4>(largest);
            let rescale = exp2((self.largest[half] - largest) * p.scale);
            let (shift, mut total) = (-largest * p.scale, self.total[half] * rescale);
            unroll!(for i in 0..N as u32 {
                scores[i][left] = exp2(scores[i][left] * p.scale + shift);
                scores[i][right] = exp2(scores[i][right] * p.scale + shift);
                total += scores[i][left] + scores[i][right];
            });
            unroll!(for i in 0..CHUNKS as u32 {
                self.weighted[i][left] *= rescale;
                self.weighted[i][right] *= rescale;
            });
            (self.largest[half], self.total[half]) = (largest, total);
        });
    }

    #[inline(always)]
    fn hide_keys<const N: usize>(
        &self,
        p: &Attention<Half>,
        tokens: u32,
        first_key: u32,
        scores: &mut Fragments<N>,
    ) {
        unroll!(for half in 0..2 {
            let visible = p.visible(self.first_query + lane() / 4 + 8 * half, tokens);
            let ahead = visible as i32 - (first_key + lane() % 4 * 2) as i32;
            unroll!(for i in 0..2 * N as u32 {
                let score = &mut scores[i / 2][(2 * half + i % 2) as usize];
                *score = select(ahead > (i / 2 * 8 + i % 2) as i32, *score, f32::NEG_INFINITY);
            });
        });
    }

    /// Divides by the total weight and writes the rows out, by way of `staging` so that stores are
    /// 128 bits wide. That is the warp's own, with chunk `o` of row `r` at `offset(r, o)`, in a
    /// pattern that repeats every eight rows.
    #[inline(always)]
    pub fn write(
        &self,
        head: &Head<Half>,
        head_size: u32,
        staging: Shared<Half>,
        offset: impl Fn(u32, u32) -> u32,
    ) {
        unroll!(for half in 0..2 {
            let scale = reciprocal(sum_of_lanes::<4>(self.total[half]));
            unroll!(for i in 0..CHUNKS as u32 {
                let sums = self.weighted[i];
                let pair = pack_halves(sums[2 * half as usize] * scale, sums[2 * half as usize + 1] * scale);
                staging.at(offset(lane() / 4, i) + lane() % 4 * 2).store(offset(8 * half, 0), pair);
            });
        });
        sync_warp();
        unroll!(for run in 0..Run::count(CHUNKS) {
            let Run { first_row, chunk, stride } = Run::new(CHUNKS, run);
            unroll!(for pass in 0..16 / stride {
                let row = first_row + pass * stride;
                let query = self.first_query + row;
                if (query < head.tokens) & (8 * chunk < head_size) {
                    let packet = staging.load::<Packet>(offset(row, chunk));
                    head.out.store(query * head.out_pitch + 8 * chunk, packet);
                }
            });
        });
    }
}

/// A lane's part when its warp copies rows of a head: one chunk of every `stride`th row.
///
/// A run is eight chunks wide, or the 2 or 4 that are left. So a lane keeps its chunk from row to row,
/// and needs no register for each of its addresses.
pub struct Run {
    pub first_row: u32,
    pub chunk: u32,
    pub stride: u32,
}

impl Run {
    /// The runs in a row of `chunks`.
    #[inline(always)]
    pub const fn count(chunks: usize) -> u32 {
        (chunks as u32 + 7) / 8
    }

    #[inline(always)]
    pub fn new(chunks: usize, number: u32) -> Self {
        let width = (chunks as u32 - 8 * number).min(8);
        Self { first_row: lane() / width, chunk: 8 * number + lane() % width, stride: WARP / width }
    }
}

/// The weights of keys `16 * i..16 * (i + 1)` as the left operand of the next multiplication. One
/// multiplication's sums are laid out as the next one's operand, so no thread needs another's.
#[inline(always)]
pub fn operand<const N: usize>(weights: &Fragments<N>, i: u32) -> [u32; 4] {
    let ([a, b, c, d], [e, f, g, h]) = (weights[2 * i], weights[2 * i + 1]);
    [pack_halves(a, b), pack_halves(c, d), pack_halves(e, f), pack_halves(g, h)]
}
