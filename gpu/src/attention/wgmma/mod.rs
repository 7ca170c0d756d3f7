//! Attention on Hopper, with wgmma: a warpgroup takes 64 queries, and walks along keys in shared memory.
//!
//! That walk is here. The two rungs differ in how the keys get there: [`resident`] loads all of a
//! head's at once, and [`streamed`] passes them through a ring.

pub mod resident;
pub mod streamed;

use super::online::{operand, takes_full_step, Fragments, Running, FULL_STEP, SHORT_STEP};
use super::Attention;
use crate::arch::hopper::{self, Descriptor, Multiply, MultiplyFragment};
use crate::element::Half;
use crate::registers::Registers;
use core::ops::Range;

/// The queries that a warpgroup takes at a time. A share's are a multiple of this.
pub const TILE_QUERIES: u32 = 64;

/// The tiles that a warpgroup multiplies, each with a token in a row.
#[derive(Clone, Copy)]
struct Operands {
    queries: Descriptor,
    keys: Descriptor,
    values: Descriptor,
    /// The column at which a query or a key starts. Values start at 0.
    first_column: u32,
    /// The token in the first row of `keys` and `values`.
    first_token: u32,
}

/// Takes in the `keys` of a sequence of `tokens`. The last step may reach past them.
#[inline(always)]
fn attend<const CHUNKS: usize>(
    p: &Attention<Half>,
    tokens: u32,
    keys: Range<u32>,
    from: Operands,
    running: &mut Running<CHUNKS>,
) where
    Fragments<CHUNKS>: MultiplyFragment,
{
    let mut key = keys.start;
    while takes_full_step(keys.end.saturating_sub(key)) {
        step::<8, CHUNKS>(p, tokens, key, from, running);
        key += FULL_STEP;
    }
    while key < keys.end {
        step::<2, CHUNKS>(p, tokens, key, from, running);
        key += SHORT_STEP;
    }
}

/// Takes in the `8 * N` keys from `first_key`.
#[inline(always)]
fn step<const N: usize, const CHUNKS: usize>(
    p: &Attention<Half>,
    tokens: u32,
    first_key: u32,
    from: Operands,
    running: &mut Running<CHUNKS>,
) where
    Fragments<N>: Multiply,
    Fragments<CHUNKS>: MultiplyFragment,
{
    let row = first_key - from.first_token;
    let mut scores = hopper::unset::<N, f32>();
    hopper::begin_multiplies();
    unroll!(for depth in 0..CHUNKS as u32 / 2 {
        let column = from.first_column + 16 * depth;
        scores.multiply(from.queries.at(0, column), from.keys.at(row, column), depth > 0);
    });
    hopper::commit_multiplies();
    hopper::wait_multiplies::<0>();
    hopper::pin(&mut scores);

    running.absorb(p, tokens, first_key, &mut scores);
    let mut weights = Registers::<[u32; 4], N>::splat([0; 4]);
    unroll!(for i in 0..N as u32 / 2 {
        weights[i] = operand(&scores, i);
    });

    hopper::pin(&mut running.weighted);
    hopper::begin_multiplies();
    unroll!(for i in 0..N as u32 / 2 {
        running.weighted.multiply_fragment(weights[i], from.values.at(row + 16 * i, 0));
    });
    hopper::commit_multiplies();
    hopper::wait_multiplies::<0>();
    hopper::pin(&mut running.weighted);
}
