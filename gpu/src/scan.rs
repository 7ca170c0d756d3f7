//! Prefix sums of `u32`: each element becomes the sum of those before it. Sums wrap.
//!
//! That is how threads whose outputs differ in length find where each one's output starts. It looks
//! serial, but is built in three levels, each from the one below:
//!
//! | Level | Idea |
//! | --- | --- |
//! | [`warp_prefix_sum`] | Each lane adds the sum that is 1, 2, 4, 8 and 16 lanes back. |
//! | [`block_prefix_sum`] | The warps' totals are at most 32 values, so one more warp sum does for them. |
//! | The grid | Blocks cannot wait for each other, so there are two launches: *reduce, then scan*. |
//!
//! Each block takes one *span* of the input. [`sum_spans`] leaves each span's total. In [`scan_spans`] a
//! block adds up the totals before its own, and then walks its span a *tile* at a time, four elements a
//! thread, carrying the sum so far. The input is read twice and the output written once.

use crate::arch::{block_index, lane, shuffle, shuffle_up, thread_index, warp, WARP};
use crate::reduce::{gather_warps, Block, Sum, Team};
use crate::registers::Registers;
use crate::view::Global;

/// Threads in a block of either kernel.
pub const THREADS: u32 = 256;
/// The elements that a block takes at a time.
pub const TILE: u32 = THREADS * Run::LEN;
/// The most spans in a launch: a tile of totals, which a block adds up with one load a thread.
pub const MAX_SPANS: u32 = TILE;

/// What a thread learns from a prefix sum over its warp or its block.
#[derive(Clone, Copy, Debug)]
pub struct PrefixSum {
    /// The sum of the values of the threads before this one.
    pub before: u32,
    /// The sum of all the threads' values.
    pub total: u32,
}

/// The prefix sum of each lane's `value`. All 32 lanes must call it.
#[inline(always)]
pub fn warp_prefix_sum(value: u32) -> PrefixSum {
    // After each step, `sum` covers twice as many lanes, ending with this one.
    let mut sum = value;
    unroll!(for step in 0..WARP.trailing_zeros() {
        let earlier = shuffle_up(sum, 1 << step);
        if lane() >= 1 << step {
            sum = sum.wrapping_add(earlier);
        }
    });
    PrefixSum { before: sum.wrapping_sub(value), total: shuffle(sum, WARP - 1) }
}

/// The prefix sum of each thread's `value`. It is a block barrier: all threads must call it, and they are
/// whole warps.
#[inline(always)]
pub fn block_prefix_sum(value: u32) -> PrefixSum {
    let lanes = warp_prefix_sum(value);
    let warps = warp_prefix_sum(gather_warps(lanes.total, 0));
    PrefixSum { before: shuffle(warps.before, warp()).wrapping_add(lanes.before), total: warps.total }
}

/// A thread's four neighbouring elements of a tile: one 128-bit access.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Run(Registers<u32, 4>);

impl Run {
    const LEN: u32 = 4;

    /// This thread's run of the tile from `tile` on, with zeros from `end` on.
    #[inline(always)]
    fn load(from: Global<u32>, tile: u32, end: u32) -> Self {
        let first = tile + thread_index() * Self::LEN;
        if first + Self::LEN <= end {
            return from.load(first);
        }
        let mut values = Registers::splat(0);
        unroll!(for i in 0..Self::LEN {
            if first + i < end {
                values[i] = from.get(first + i);
            }
        });
        Self(values)
    }

    /// Writes this thread's run of the tile from `tile` on, as far as `end`.
    #[inline(always)]
    fn store(self, to: Global<u32>, tile: u32, end: u32) {
        let first = tile + thread_index() * Self::LEN;
        if first + Self::LEN <= end {
            return to.store(first, self);
        }
        // The last element is past the end. A store for it here makes libnvvm split the 128-bit one above.
        unroll!(for i in 0..Self::LEN - 1 {
            if first + i < end {
                to.set(first + i, self.0[i]);
            }
        });
    }

    #[inline(always)]
    fn sum(self) -> u32 {
        self.0[0].wrapping_add(self.0[1]).wrapping_add(self.0[2]).wrapping_add(self.0[3])
    }

    /// For each element, `start` plus those before it in the run.
    #[inline(always)]
    fn prefix_sums(self, start: u32) -> Self {
        let mut sums = Registers::splat(start);
        unroll!(for i in 0..Self::LEN - 1 {
            sums[i + 1] = sums[i].wrapping_add(self.0[i]);
        });
        Self(sums)
    }
}

/// `out[i] = x[0] + .. + x[i - 1]`
#[repr(C)]
pub struct Scan {
    /// `[len]`
    pub x: Global<u32>,
    /// `[len]`
    pub out: Global<u32>,
    /// Each span's total, which the first kernel writes and the second reads.
    pub partial_sums: Global<u32>,
    /// Elements in `x` and in `out`.
    pub len: u32,
    /// Elements in a block's span, a multiple of [`TILE`].
    pub span: u32,
}

impl Scan {
    /// Where this block's span starts and ends.
    #[inline(always)]
    fn span(&self) -> (u32, u32) {
        let start = block_index() * self.span;
        (start, self.len.min(start + self.span))
    }
}

kernel! {
    /// Adds up each span. Launch it with [`THREADS`] threads.
    #[launch("basic", threads = 256)]
    pub fn sum_spans(p: &Scan) {
        let (mut tile, end) = p.span();
        let mut mine = 0u32;
        while tile < end {
            mine = mine.wrapping_add(Run::load(p.x, tile, end).sum());
            tile += TILE;
        }
        let total = Block::reduce::<Sum<u32>>(mine);
        if thread_index() == 0 {
            p.partial_sums.set(block_index(), total);
        }
    }

    /// Writes each span's prefix sums. Launch it with [`THREADS`] threads.
    #[launch("basic", threads = 256)]
    pub fn scan_spans(p: &Scan) {
        let mut carry = Block::reduce::<Sum<u32>>(Run::load(p.partial_sums, 0, block_index()).sum());
        let (mut tile, end) = p.span();
        while tile < end {
            let run = Run::load(p.x, tile, end);
            let threads = block_prefix_sum(run.sum());
            run.prefix_sums(carry.wrapping_add(threads.before)).store(p.out, tile, end);
            carry = carry.wrapping_add(threads.total);
            tile += TILE;
        }
    }
}
