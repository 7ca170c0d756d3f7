//! Matmul on Hopper, with TMA and wgmma: the top rung, and the one that the models run on.
//!
//! The idea that it adds is that nobody waits. A block stays on its multiprocessor and takes tile
//! after tile, and its warps specialise:
//!
//! - one *producer* thread keeps a ring of stages full through TMA, straight across tile borders;
//! - each *consumer* warpgroup multiplies 64 rows, and writes one tile's results out piece by piece
//!   while the tensor cores are at work on the next.
//!
//! The blocks of a cluster take tiles one below the other, so they need the same rows of `b`. Each
//! fetches its share of those, and TMA delivers it to all of them.

mod consumer;
mod kernels;
mod pixels;
mod producer;
mod results;
mod schedule;
mod shape;
mod source;

#[cfg(not(target_os = "cuda"))]
pub use kernels::{conv_kernels, fp8_kernels, int8_kernels, matmul_kernels, pixel_kernels, Variant};
pub use pixels::Pixels;
pub use schedule::Schedule;
pub use shape::Shape;
pub use source::{Source, Taps};

use crate::arch::hopper::{self, Multiply, Sums, TensorMap};
use crate::arch::{block_size, thread_index, uniform_warp, WARP};
use crate::element::{Half, Packet};
use crate::epilogue::{Epilogue, Form};
use crate::ring::Ring;
use crate::tensor_cores::Format;

/// The depth that one step adds to the sums: a swizzled row of 128 bytes.
pub const STEP: u32 = 64;

/// The kernels' parameter. The output's width is a multiple of 8.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pipeline<A> {
    /// `[N, K]`, in boxes of `columns / cluster` rows.
    pub b: TensorMap,
    /// `[M, K]`, in boxes of a tile's [height](Shape::height).
    pub a: A,
    /// The residual, in boxes of the same height. Unused if there is none.
    pub residual: TensorMap,
    /// `[M, N]`
    pub epilogue: Epilogue<Half>,
    /// Which block takes which tiles.
    pub schedule: Schedule,
    /// Steps along K in each tile, at least one.
    pub steps: u32,
    /// Whether to fetch all of `b` into L2 early, which needs a block for every tile.
    pub prefetches: bool,
}

/// wgmma reads all of a tile's rows, so the block gives those that are trimmed off zeros, once and for all.
#[inline(always)]
fn clear_trimmed_rows(shape: Shape, height: u32, mut ring: Ring) {
    let mut index = height * STEP + 8 * thread_index();
    while index < shape.rows * STEP {
        for _ in 0..shape.stages {
            ring.operands().store(index, Packet::ZERO);
            ring.advance();
        }
        index += 8 * block_size();
    }
    hopper::publish_shared();
}

/// `FRAGMENTS` is `shape.columns / 8`.
#[inline(always)]
fn pipeline<A: Source, F: Format, const FRAGMENTS: usize>(p: &Pipeline<A>, shape: Shape, form: Form)
where
    Sums<FRAGMENTS, F::Sum>: Multiply<F>,
{
    let shared = hopper::shared_tiles();
    let ring = Ring::new(shape.ring(), shared);
    let is_producer = thread_index() == shape.consumer_warps() * WARP;
    if is_producer {
        p.a.warm_up();
        p.b.warm_up();
        ring.init(1 + A::LOADING_WARPS, shape.consumer_warps());
    }
    if shape.is_trimmed() {
        clear_trimmed_rows(shape, p.schedule.height(shape), ring);
    }
    ring.sync();
    // Not the producer's work, so that it cannot hold up the first loads.
    if thread_index() == 0 {
        producer::prefetch_weights(p, shape);
    }
    hopper::wait_for_previous_kernel();

    let warp = uniform_warp();
    // The largest tiles' sums and results need more registers than an equal share. TMA's producer needs next to none.
    let rebalance = shape.rows * shape.columns > Shape::SQUARE.rows * Shape::SQUARE.columns;
    if warp >= shape.consumer_warps() {
        if A::LOADING_WARPS > 0 {
            hopper::release_registers::<56>();
        } else if rebalance {
            hopper::release_registers::<24>();
        }
        if is_producer || A::LOADING_WARPS > 0 {
            producer::produce(p, shape, ring, is_producer);
        }
    } else {
        if A::LOADING_WARPS > 0 {
            hopper::claim_registers::<224>();
        } else if rebalance {
            hopper::claim_registers::<240>();
        }
        let out = shape.warp_epilogue(&p.epilogue, form, shared, warp).dropping(shape.taps - 1, p.a.line());
        consumer::consume::<A, F, FRAGMENTS>(p, shape, ring, warp, out);
    }
    // No block may leave while another can still arrive at its barriers.
    if shape.cluster > 1 {
        ring.sync();
    }
}
