//! The first rung: tiles in shared memory, and f32 arithmetic.
//!
//! A block keeps 32 queries in shared memory, four for each warp, and walks the keys 32 at a time. At
//! each step a lane first stands for one key, and scores it against the warp's queries. Then it stands
//! for four of the head's dimensions, and adds up the weighted values there.

use super::{Attention, Head};
use crate::arch::{exp2, lane, reciprocal, sync_block, warp, WARP};
use crate::element::Float;
use crate::reduce::{max_of_lanes, sum_of_lanes};
use crate::registers::Registers;
use crate::view::{Global, Shared};
use glam::Vec4;

/// The queries that a block takes.
pub const QUERIES: u32 = TOKENS;

/// The rows of a tile.
const TOKENS: u32 = WARP;
/// The largest head, and four elements of padding: lanes that read a row each then use different banks.
const PITCH: u32 = 4 * WARP + 4;
const _: () = assert!(TOKENS == 256 / WARP * 4, "each of a block's warps takes four rows of a tile");

/// One value for each of a warp's queries.
type PerQuery<V> = Registers<V, 4>;

kernel! {
    /// Attention for heads of up to 128 values.
    #[launch("basic", threads = 256)]
    pub fn attention_tiled<T: Float>(p: &Attention<T>) {
        attend(p, shared![f32; TOKENS * PITCH], shared![f32; TOKENS * PITCH], shared![f32; QUERIES * TOKENS]);
    }
}

/// `tile` holds a step's keys, and then its values.
#[inline(always)]
fn attend<T: Float>(p: &Attention<T>, queries: Shared<f32>, tile: Shared<f32>, weights: Shared<f32>) {
    let head = p.head();
    if head.first_query >= head.tokens {
        return;
    }
    load_tile(&head, p.head_size, head.queries, head.first_query, queries);
    let (queries, weights) = (queries.at(4 * warp() * PITCH), weights.at(4 * warp() * TOKENS));
    let first_query = head.first_query + 4 * warp();

    let mut peaks = PerQuery::splat(f32::NEG_INFINITY);
    let mut totals = PerQuery::splat(0.0); // Of this lane's keys alone.
    let mut sums = PerQuery::splat(Vec4::ZERO);
    let mut first_key = 0;
    while first_key < p.visible(head.first_query + QUERIES - 1, head.tokens) {
        load_tile(&head, p.head_size, head.keys, first_key, tile);
        sync_block();
        let scores = score(queries, tile.at(lane() * PITCH), p.head_size);
        unroll!(for q in 0..4 {
            let visible = first_key + lane() < p.visible(first_query + q, head.tokens);
            let score = if visible { scores[q] * p.scale } else { f32::NEG_INFINITY };
            // Every query sees the first key, so its peak is finite from the first step on.
            let peak = peaks[q].max(max_of_lanes::<WARP>(score));
            let (weight, fade) = (exp2(score - peak), exp2(peaks[q] - peak));
            weights.set(q * TOKENS + lane(), weight);
            peaks[q] = peak;
            totals[q] = totals[q] * fade + weight;
            sums[q] *= fade;
        });
        sync_block();

        load_tile(&head, p.head_size, head.values, first_key, tile);
        sync_block();
        if 4 * lane() < p.head_size {
            add_weighted(&mut sums, weights, tile.at(4 * lane()));
        }
        sync_block();
        first_key += TOKENS;
    }

    unroll!(for q in 0..4 {
        let result = Registers((sums[q] * reciprocal(sum_of_lanes::<WARP>(totals[q]))).to_array());
        unroll!(for i in 0..4 {
            let (query, d) = (first_query + q, 4 * lane() + i);
            if query < head.tokens && d < p.head_size {
                head.out.set(query * head.out_pitch + d, T::from_f32(result[i]));
            }
        });
    });
}

/// Copies 32 tokens from `first` on, four for each warp. What is past their end or the head's is zero.
#[inline(always)]
fn load_tile<T: Float>(head: &Head<T>, head_size: u32, from: Global<T>, first: u32, to: Shared<f32>) {
    let mut d = lane();
    while d < (head_size + 3) / 4 * 4 {
        unroll!(for i in 0..4 {
            let row = 4 * warp() + i;
            let inside = first + row < head.tokens && d < head_size;
            to.set(
                row * PITCH + d,
                if inside { from.get((first + row) * head.pitch + d).to_f32() } else { 0.0 },
            );
        });
        d += WARP;
    }
}

/// The dot product of `key` with each query.
#[inline(always)]
fn score(queries: Shared<f32>, key: Shared<f32>, head_size: u32) -> PerQuery<f32> {
    let (mut scores, mut d) = (PerQuery::splat(0.0), 0);
    while d < head_size {
        let key: Vec4 = key.load(d);
        unroll!(for q in 0..4 {
            scores[q] += key.dot(queries.load(q * PITCH + d));
        });
        d += 4;
    }
    scores
}

/// Adds four dimensions of each of the tile's values, with each query's weight for it.
#[inline(always)]
fn add_weighted(sums: &mut PerQuery<Vec4>, weights: Shared<f32>, values: Shared<f32>) {
    unroll!(for key in 0..TOKENS {
        let value: Vec4 = values.load(key * PITCH);
        unroll!(for q in 0..4 {
            sums[q] += value * weights.get(q * TOKENS + key);
        });
    });
}
