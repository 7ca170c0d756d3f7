//! Sums, maxima and votes over lanes, warps and blocks. Every thread that takes part gets the result.
//!
//! Lanes exchange registers by shuffles, in a butterfly. A block then has one result a warp, which
//! go through shared memory into one more butterfly. The order is fixed, and so are the result's bits.

use crate::arch::{ballot, block_index, block_size, lane, shuffle_xor, sync_block, thread_index, warp};
use crate::arch::{Word, WARP};
use core::marker::PhantomData;

/// A way to make one value of many.
pub trait Reduction {
    /// The type of the values: `f32`, `u32` or `i32`.
    type Value: Word;
    /// The result for no values.
    const IDENTITY: Self::Value;
    /// The result for two values.
    fn combine(a: Self::Value, b: Self::Value) -> Self::Value;
}

/// Addition, which wraps for integers. `Sum` alone is `Sum<f32>`.
pub struct Sum<V = f32>(PhantomData<V>);
/// The maximum, which passes over NaNs. `Max` alone is `Max<f32>`.
pub struct Max<V = f32>(PhantomData<V>);

macro_rules! reductions {
    ($($Name:ident<$V:ty>: $identity:expr, |$a:ident, $b:ident| $combined:expr;)*) => {$(
        impl Reduction for $Name<$V> {
            type Value = $V;
            const IDENTITY: $V = $identity;

            #[inline(always)]
            fn combine($a: $V, $b: $V) -> $V {
                $combined
            }
        }
    )*};
}

reductions! {
    Sum<f32>: 0.0, |a, b| a + b;
    Sum<u32>: 0, |a, b| a.wrapping_add(b);
    Sum<i32>: 0, |a, b| a.wrapping_add(b);
    Max<f32>: f32::NEG_INFINITY, |a, b| a.max(b);
    Max<u32>: u32::MIN, |a, b| if a > b { a } else { b };
    Max<i32>: i32::MIN, |a, b| if a > b { a } else { b };
}

/// The reduction over each aligned group of `LANES` lanes. All 32 lanes must call it.
#[inline(always)]
fn reduce_lanes<R: Reduction, const LANES: u32>(mut value: R::Value) -> R::Value {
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
    /// How many threads the team has.
    fn size() -> u32;
    /// This thread's place in the team.
    fn member() -> u32;
    /// The team's place in the grid.
    fn index() -> u32;
    /// The reduction of each member's `value`. All of them must call it.
    fn reduce<R: Reduction>(value: R::Value) -> R::Value;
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
    fn reduce<R: Reduction>(value: R::Value) -> R::Value {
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
    fn reduce<R: Reduction>(value: R::Value) -> R::Value {
        let of_warp = Warp::reduce::<R>(value);
        Warp::reduce::<R>(gather_warps(of_warp, R::IDENTITY))
    }
}

/// Takes one `value` for each warp, and gives lane `w` of every warp that of warp `w`, or `absent` if the
/// block has no such warp. It is a block barrier: all threads must call it, and they are whole warps.
#[inline(always)]
pub fn gather_warps<V: Word>(value: V, absent: V) -> V {
    let of_warps = shared![u32; WARP].cast::<V>();
    if lane() == 0 {
        of_warps.set(warp(), value);
    }
    sync_block();
    let value = if lane() < block_size() / WARP { of_warps.get(lane()) } else { absent };
    // The next call writes the same array.
    sync_block();
    value
}

/// Whether `condition` holds for any thread of the block. It is a block barrier: all threads must call
/// it, and they are whole warps.
#[inline(always)]
pub fn any_in_block(condition: bool) -> bool {
    ballot(gather_warps(ballot(condition), 0) != 0) != 0
}
