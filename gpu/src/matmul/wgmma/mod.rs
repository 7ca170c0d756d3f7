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
mod schedule;
mod source;

#[cfg(not(target_os = "cuda"))]
pub use kernels::{conv_kernels, int8_kernels, matmul_kernels, pixel_kernels, Variant};
pub use schedule::Schedule;
pub use source::{Pixels, Source, Taps};

use crate::arch::hopper::{self, Multiply, Sums, TensorMap};
use crate::arch::{block_index, grid_size, thread_index, uniform_warp, WARP};
use crate::element::Half;
use crate::epilogue::warp::{self as warp_epilogue, WarpEpilogue, PIECE_COLUMNS};
use crate::epilogue::Epilogue;
use crate::epilogue::Form;
use crate::ring::{Layout, Ring};
use crate::tensor_cores::Format;
use crate::view::Shared;

/// The depth that one step adds to the sums: a swizzled row of 128 bytes.
pub const STEP: u32 = 64;

/// How a kernel divides the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Rows in a tile. There is a consumer warpgroup for every 64.
    pub rows: u32,
    /// Columns in a tile.
    pub columns: u32,
    /// Stages in the ring.
    pub stages: u32,
    /// The blocks in a cluster.
    pub cluster: u32,
}

impl Shape {
    /// 128x256 in clusters of two: the most work for each byte loaded.
    pub const LARGE: Self = Self { rows: 128, columns: 256, stages: 4, cluster: 2 };
    /// 128x128 with no cluster, for outputs that 256 columns would fill badly.
    pub const SQUARE: Self = Self { rows: 128, columns: 128, stages: 6, cluster: 1 };
    /// 256x64, for convolutions with few output channels.
    pub const TALL: Self = Self { rows: 256, columns: 64, stages: 4, cluster: 2 };
    /// 64x128, for few rows. Two blocks fit on a multiprocessor, so the next kernel's can get ready meanwhile.
    pub const SMALL: Self = Self { rows: 64, columns: 128, stages: 4, cluster: 1 };
    /// 64x64, for outputs so small that larger tiles would leave most multiprocessors idle.
    pub const TINY: Self = Self { rows: 64, columns: 64, stages: 6, cluster: 1 };

    /// The dynamic shared memory that a block needs, with the slack to align it.
    pub const fn shared_bytes(self) -> u32 {
        1024 + 2 * (self.ring().shared_len() + self.consumer_warps() * self.epilogue_len())
    }

    const fn ring(self) -> Layout {
        Layout { stages: self.stages, stage_len: (self.rows + self.columns) * STEP, cluster: self.cluster }
    }

    /// The rows of `a` and of `b` in the ring's current stage.
    #[inline(always)]
    fn operands(self, ring: Ring) -> [Shared<Half>; 2] {
        [ring.operands(), ring.operands().at(self.rows * STEP)]
    }

    const fn consumer_warps(self) -> u32 {
        self.rows / 16
    }

    const fn epilogue_len(self) -> u32 {
        warp_epilogue::shared_len(2, self.columns)
    }
}

/// The kernels' parameter. The output's width is a multiple of 8.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pipeline<A> {
    /// `[N, K]`, in boxes of `columns / cluster` rows.
    pub b: TensorMap,
    /// `[M, K]`, in boxes of `rows` rows.
    pub a: A,
    /// The residual, in boxes of a tile's rows. Unused if there is none.
    pub residual: TensorMap,
    /// `[M, N]`
    pub epilogue: Epilogue<Half>,
    /// Which block takes which tiles.
    pub schedule: Schedule,
    /// Steps along K in each tile, at least one.
    pub steps: u32,
}

/// The work of producer thread number `member`. The first of them starts all of TMA's copies.
#[inline(always)]
fn produce<A: Source>(p: &Pipeline<A>, shape: Shape, mut ring: Ring, member: u32) {
    let (rank, share) = (block_index() % shape.cluster, shape.columns / shape.cluster);
    let tma_rows = shape.columns + if A::GATHERERS == 0 { shape.rows } else { 0 };
    for (row, column) in p.schedule.tiles(shape) {
        let mut cursor = p.a.seek(row, shape.rows, member);
        for step in 0..p.steps {
            let (full, [a, b]) = (ring.wait_until_empty(), shape.operands(ring));
            if member == 0 {
                full.expect(tma_rows * STEP * 2);
                let (to, column) = (b.at(rank * share * STEP), column + rank * share);
                if shape.cluster == 1 {
                    p.b.load(to, column, p.a.depth(step), full);
                } else {
                    p.b.multicast(to, column, p.a.depth(step), full, (1 << shape.cluster) - 1);
                }
            }
            p.a.load(a, &mut cursor, step, full);
            ring.advance();
        }
        // The consumers will want this tile's residual a few steps from now.
        if member == 0 && p.epilogue.residual.is_some() {
            for piece in 0..shape.columns / PIECE_COLUMNS {
                p.residual.prefetch(row, column + piece * PIECE_COLUMNS);
            }
        }
    }
}

/// With one tile for each block, the wait for weights from device memory is much of the time. So
/// while the previous kernel is still running, the top row of tiles asks L2 for them.
#[inline(always)]
fn prefetch_weights<A: Source>(p: &Pipeline<A>, shape: Shape) {
    if shape.cluster == 1 && p.schedule.stacks() == grid_size() {
        if let Some((0, column)) = p.schedule.tiles(shape).next() {
            for step in 0..p.steps {
                p.b.prefetch(column, p.a.depth(step));
            }
        }
    }
}

/// `FRAGMENTS` is `shape.columns / 8`.
#[inline(always)]
fn pipeline<A: Source, F: Format, const FRAGMENTS: usize>(p: &Pipeline<A>, shape: Shape, form: Form)
where
    Sums<FRAGMENTS, F::Sum>: Multiply,
{
    let shared = hopper::shared_tiles();
    let ring = Ring::new(shape.ring(), shared);
    let member = thread_index().wrapping_sub(shape.consumer_warps() * WARP);
    if member == 0 {
        p.a.warm_up();
        p.b.warm_up();
        ring.init(1 + A::GATHERERS, shape.consumer_warps());
    }
    ring.sync();
    // Not the producer's work, so that it cannot hold up the first loads.
    if thread_index() == 0 {
        prefetch_weights(p, shape);
    }
    hopper::wait_for_previous_kernel();

    let warp = uniform_warp();
    // The largest tile's sums and results need more registers than an equal share.
    let rebalance = shape.columns == Shape::LARGE.columns;
    if warp >= shape.consumer_warps() {
        if rebalance {
            hopper::release_registers::<24>();
        }
        if A::GATHERERS > 0 {
            produce(p, shape, ring, member);
        } else if member == 0 {
            produce(p, shape, ring, 0);
        }
    } else {
        if rebalance {
            hopper::claim_registers::<240>();
        }
        let own = shared.at(shape.ring().shared_len() + warp * shape.epilogue_len());
        let out = WarpEpilogue::new(&p.epilogue, form, own, 2);
        consumer::consume::<A, F, FRAGMENTS>(p, shape, ring, warp, out);
    }
    // No block may leave while another can still arrive at its barriers.
    if shape.cluster > 1 {
        ring.sync();
    }
}
