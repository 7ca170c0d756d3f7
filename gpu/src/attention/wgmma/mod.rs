//! Attention on Hopper, with wgmma: a warpgroup takes 64 queries, and walks along keys in shared memory.
//!
//! That walk is here. The two rungs differ in how the keys get there: [`resident`] loads all of a
//! head's at once, and [`streamed`] passes them through a ring.

pub mod resident;
pub mod streamed;

use super::online::{operand, takes_full_step, Fragments, Running, FULL_STEP};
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

/// Where a warpgroup finds its keys and values, a full step's at a time.
trait Keys {
    /// The tiles that hold the tokens from `first`, once those are there.
    fn enter(&mut self, first: u32) -> Operands;
    /// Gives up the oldest tiles that were entered.
    fn leave(&mut self);
}

/// Tiles that hold all the tokens, and stay.
impl Keys for Operands {
    #[inline(always)]
    fn enter(&mut self, _: u32) -> Operands {
        *self
    }

    #[inline(always)]
    fn leave(&mut self) {}
}

/// Takes in the first `count` keys of a sequence of `tokens`. The last step may reach past them.
#[inline(always)]
fn attend<const CHUNKS: usize>(
    p: &Attention<Half>,
    tokens: u32,
    count: u32,
    keys: &mut impl Keys,
    running: &mut Running<CHUNKS>,
) where
    Fragments<CHUNKS>: MultiplyFragment,
{
    let in_full_steps = (count / FULL_STEP + takes_full_step(count % FULL_STEP) as u32) * FULL_STEP;
    if in_full_steps > 0 {
        steps::<8, CHUNKS>(p, tokens, 0..in_full_steps, keys, running);
    }
    if in_full_steps < count {
        steps::<2, CHUNKS>(p, tokens, in_full_steps..count, &mut keys.enter(in_full_steps), running);
        keys.leave();
    }
}

/// Takes in a `range` of keys that is not empty, `8 * N` at a time.
///
/// One step's values and the next one's scores go to the tensor cores together, so a step waits only once.
#[inline(always)]
fn steps<const N: usize, const CHUNKS: usize>(
    p: &Attention<Half>,
    tokens: u32,
    range: Range<u32>,
    keys: &mut impl Keys,
    running: &mut Running<CHUNKS>,
) where
    Fragments<N>: Multiply,
    Fragments<CHUNKS>: MultiplyFragment,
{
    let (mut key, mut from) = (range.start, keys.enter(range.start));
    let mut scores = from.scores::<N, CHUNKS>(key);
    loop {
        // A warp past the last query must still multiply with its warpgroup, but need not take exponentials.
        if running.first_query < tokens {
            running.absorb(p, tokens, key, &mut scores);
        }
        let weighed = Weighed::new(&scores, from, key);
        key += 8 * N as u32;
        if key >= range.end {
            weighed.start_adding(&mut running.weighted);
            break;
        }
        from = keys.enter(key);
        weighed.start_adding(&mut running.weighted);
        if CHUNKS > 8 {
            // A larger head leaves no registers for the weights beside the next scores.
            hopper::wait_multiplies::<0>(); // For speed alone.
        }
        scores = from.scores::<N, CHUNKS>(key);
        hopper::pin(&mut running.weighted);
        keys.leave();
    }
    hopper::wait_multiplies::<0>();
    hopper::pin(&mut running.weighted);
    keys.leave();
}

impl Operands {
    /// The scores of the `8 * N` keys from `first_key`. It waits for all that the tensor cores are at.
    #[inline(always)]
    fn scores<const N: usize, const CHUNKS: usize>(self, first_key: u32) -> Fragments<N>
    where
        Fragments<N>: Multiply,
    {
        let mut scores = hopper::unset::<N, f32>();
        hopper::begin_multiplies();
        unroll!(for depth in 0..CHUNKS as u32 / 2 {
            let (row, column) = (first_key - self.first_token, self.first_column + 16 * depth);
            scores.multiply(self.queries.at(0, column), self.keys.at(row, column), depth > 0);
        });
        hopper::commit_multiplies();
        hopper::wait_multiplies::<0>();
        hopper::pin(&mut scores);
        scores
    }
}

/// A step's weights, as an operand for every 16 of its `8 * N` keys, and the values that they weigh.
struct Weighed<const N: usize> {
    weights: Registers<[u32; 4], N>,
    values: Descriptor,
}

impl<const N: usize> Weighed<N> {
    #[inline(always)]
    fn new(absorbed: &Fragments<N>, from: Operands, first_key: u32) -> Self {
        let mut weights = Registers::splat([0; 4]);
        unroll!(for i in 0..N as u32 / 2 {
            weights[i] = operand(absorbed, i);
        });
        Self { weights, values: from.values.at(first_key - from.first_token, 0) }
    }

    #[inline(always)]
    fn start_adding<const CHUNKS: usize>(&self, sums: &mut Fragments<CHUNKS>)
    where
        Fragments<CHUNKS>: MultiplyFragment,
    {
        hopper::pin(sums);
        hopper::begin_multiplies();
        unroll!(for i in 0..N as u32 / 2 {
            sums.multiply_fragment(self.weights[i], self.values.at(16 * i, 0));
        });
        hopper::commit_multiplies();
    }
}
