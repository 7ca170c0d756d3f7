//! Sums and maxima over lanes, warps and blocks. Every thread that takes part gets the result.
//!
//! Lanes exchange registers by shuffles, in a butterfly. A block then has one result a warp, which
//! go through shared memory into one more butterfly. The order is fixed, and so are the result's bits.

use crate::arch::{block_index, block_size, lane, shuffle_xor, sync_block, thread_index, warp, WARP};

/// A way to make one value of many.
pub trait Reduction {
    /// The result for no values.
    const IDENTITY: f32;
    /// The result for two.
    fn combine(a: f32, b: f32) -> f32;
}

/// Addition.
pub struct Sum;

impl Reduction for Sum {
    const IDENTITY: f32 = 0.0;

    #[inline(always)]
    fn combine(a: f32, b: f32) -> f32 {
        a + b
    }
}

/// The maximum, which passes over NaNs.
pub struct Max;

impl Reduction for Max {
    const IDENTITY: f32 = f32::NEG_INFINITY;

    #[inline(always)]
    fn combine(a: f32, b: f32) -> f32 {
        a.max(b)
    }
}

/// The reduction over each aligned group of `LANES` lanes. All 32 lanes must call it.
#[inline(always)]
fn reduce_lanes<R: Reduction, const LANES: u32>(mut value: f32) -> f32 {
    unroll!(for bit in 0..LANES.trailing_zeros() {
        value = R::combine(value, shuffle_xor(value, 1 << bit));
    });
    value
}

/// The sum over each aligned group of `LANES` lanes. All 32 lanes must call it.
#[inline(always)]
pub fn sum_of_lanes<const LANES: u32>(value: f32) -> f32 {
    reduce_lanes::<Sum, LANES>(value)
}

/// The maximum over each aligned group of `LANES` lanes. All 32 lanes must call it.
#[inline(always)]
pub fn max_of_lanes<const LANES: u32>(value: f32) -> f32 {
    reduce_lanes::<Max, LANES>(value)
}

/// The threads that share one piece of work, such as a row.
pub trait Team {
    /// How many threads it has.
    fn size() -> u32;
    /// This thread's place in it.
    fn member() -> u32;
    /// Its place in the grid.
    fn index() -> u32;
    /// The reduction of each member's `value`. All of them must call it.
    fn reduce<R: Reduction>(value: f32) -> f32;
}

/// A team of `LANES` neighbours in a warp, which needs no shared memory and no barrier.
pub struct Lanes<const LANES: u32>;
/// A team of one.
pub type Thread = Lanes<1>;
/// A team of 32.
pub type Warp = Lanes<WARP>;

impl<const LANES: u32> Team for Lanes<LANES> {
    #[inline(always)]
    fn size() -> u32 {
        LANES
    }

    #[inline(always)]
    fn member() -> u32 {
        thread_index() % LANES
    }

    #[inline(always)]
    fn index() -> u32 {
        block_index() * (block_size() / LANES) + thread_index() / LANES
    }

    #[inline(always)]
    fn reduce<R: Reduction>(value: f32) -> f32 {
        reduce_lanes::<R, LANES>(value)
    }
}

/// A team of the whole block, which is whole warps.
pub struct Block;

impl Team for Block {
    #[inline(always)]
    fn size() -> u32 {
        block_size()
    }

    #[inline(always)]
    fn member() -> u32 {
        thread_index()
    }

    #[inline(always)]
    fn index() -> u32 {
        block_index()
    }

    #[inline(always)]
    fn reduce<R: Reduction>(value: f32) -> f32 {
        let of_warps = shared![f32; WARP];
        let value = Warp::reduce::<R>(value);
        if lane() == 0 {
            of_warps.set(warp(), value);
        }
        sync_block();
        let value = if lane() < block_size() / WARP { of_warps.get(lane()) } else { R::IDENTITY };
        // The next reduction writes the same array.
        sync_block();
        Warp::reduce::<R>(value)
    }
}
