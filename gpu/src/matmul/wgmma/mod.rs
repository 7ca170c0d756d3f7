//! Matmul on Hopper, with TMA and wgmma: the top rung, and the one that the models run on.
//!
//! The idea that it adds is that nobody waits. A block stays on its multiprocessor and takes tile
//! after tile, and its warps specialise:
//!
//! - one *producer* thread keeps a [ring] of stages full through TMA, straight across tile borders;
//! - each *consumer* warpgroup multiplies 64 rows, and writes one tile's results out piece by piece
//!   while the tensor cores are at work on the next.
//!
//! The blocks of a cluster take tiles one below the other, so they need the same rows of `b`. Each
//! fetches its share of those, and TMA delivers it to all of them.

mod ring;
mod schedule;
mod source;

pub use schedule::Schedule;
pub use source::{Source, Taps};

use crate::arch::hopper::{self, Descriptor, Multiply, Sums, TensorMap, WARPGROUP};
use crate::arch::{block_index, shuffle, thread_index, warp, WARP};
use crate::element::Half;
use crate::epilogue::warp::{self as warp_epilogue, WarpEpilogue, CHUNK_COLUMNS, CHUNK_FRAGMENTS};
use crate::epilogue::Epilogue;
use crate::registers::Registers;
use crate::view::Shared;
use ring::Ring;

/// The depth that one step adds to the sums: a swizzled row of 128 bytes.
pub const STEP: u32 = 64;

/// How a kernel divides the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Of a tile. There is a consumer for every 64.
    pub rows: u32,
    /// Of a tile.
    pub columns: u32,
    /// In the ring.
    pub stages: u32,
    /// The blocks in a cluster.
    pub cluster: u32,
}

impl Shape {
    /// The most work for each byte loaded.
    pub const LARGE: Self = Self { rows: 128, columns: 256, stages: 4, cluster: 2 };
    /// Three quarters of that.
    pub const WIDE: Self = Self { rows: 128, columns: 192, stages: 5, cluster: 2 };
    /// Half of it.
    pub const SQUARE: Self = Self { rows: 128, columns: 128, stages: 6, cluster: 2 };
    /// For convolutions with few output channels.
    pub const TALL: Self = Self { rows: 256, columns: 64, stages: 4, cluster: 2 };
    /// For few rows. Two blocks fit on a multiprocessor, so the next kernel's can get ready meanwhile.
    pub const SMALL: Self = Self { rows: 64, columns: 128, stages: 4, cluster: 1 };
    /// Half of that.
    pub const TINY: Self = Self { rows: 64, columns: 64, stages: 6, cluster: 1 };

    /// The dynamic shared memory that a block needs, with the slack to align it.
    pub const fn shared_bytes(self) -> u32 {
        1024 + 2 * (Ring::shared_len(self) + self.consumer_warps() * self.epilogue_len())
    }

    const fn consumer_warps(self) -> u32 {
        self.rows / 16
    }

    const fn epilogue_len(self) -> u32 {
        warp_epilogue::shared_len(1, self.columns)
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
    /// For each tile; at least one.
    pub steps: u32,
}

#[inline(always)]
fn produce<A: Source>(p: &Pipeline<A>, shape: Shape, mut ring: Ring) {
    let (rank, share) = (block_index() % shape.cluster, shape.columns / shape.cluster);
    for (row, column) in p.schedule.tiles(shape) {
        let rows = p.a.seek(row);
        for step in 0..p.steps {
            let full = ring.claim();
            let depth = p.a.load(ring.a(), rows, step, full);
            if shape.cluster == 1 {
                p.b.load(ring.b(), column, depth, full);
            } else {
                let everyone = (1 << shape.cluster) - 1;
                p.b.multicast(ring.b().at(rank * share * STEP), column + rank * share, depth, full, everyone);
            }
            ring.advance();
        }
        // The consumers will want this tile's residual in a few steps from now.
        if p.epilogue.residual.is_some() {
            for chunk in 0..shape.columns / CHUNK_COLUMNS {
                p.residual.prefetch(row, column + chunk * CHUNK_COLUMNS);
            }
        }
    }
}

/// A warp's 16 rows of the previous tile, rounded to f16 and waiting in registers to be written out.
/// They leave in *pieces* of half a chunk, each of which takes about as long as a step.
struct Results<const FRAGMENTS: usize> {
    fragments: Registers<[u32; 2], FRAGMENTS>,
    row: u32,
    column: u32,
    pieces_left: u32,
}

impl<const FRAGMENTS: usize> Results<FRAGMENTS> {
    const CHUNKS: u32 = FRAGMENTS as u32 / CHUNK_FRAGMENTS;
    const PIECES: u32 = 2 * Self::CHUNKS;

    /// Writes pieces until at most `keep` are left.
    #[inline(always)]
    fn write_down_to(&mut self, keep: u32, out: WarpEpilogue<1>, columns: u32) {
        while self.pieces_left > keep {
            let piece = Self::PIECES - self.pieces_left;
            // Registers cannot be indexed, so each chunk has a branch of its own.
            unroll!(for chunk in 0..Self::CHUNKS {
                if piece == 2 * chunk {
                    out.fill(
                        0,
                        #[inline(always)]
                        |i| self.fragments[chunk * CHUNK_FRAGMENTS + i],
                    );
                }
            });
            out.drain::<2>(piece % 2 * 8, self.row, self.column + piece / 2 * CHUNK_COLUMNS, columns);
            self.pieces_left -= 1;
        }
    }
}

#[inline(always)]
fn consume<A, const FRAGMENTS: usize>(
    p: &Pipeline<A>,
    shape: Shape,
    mut ring: Ring,
    warp: u32,
    own: Shared<Half>,
) where
    Sums<FRAGMENTS>: Multiply,
{
    let out = WarpEpilogue::new(&p.epilogue, own);
    let mut sums = Sums::<FRAGMENTS>::splat([0.0; 4]);
    let mut results =
        Results::<FRAGMENTS> { fragments: Registers::splat([0; 2]), row: 0, column: 0, pieces_left: 0 };

    for (row, column) in p.schedule.tiles(shape) {
        let row = row + 16 * warp;
        let mut scales = [1.0; 2];
        let mut step = 0;
        loop {
            ring.wait_until_full();
            let (a, b) = (Descriptor::new(ring.a()).at(warp / 4 * 64, 0), Descriptor::new(ring.b()));
            hopper::begin_multiplies();
            unroll!(for k in 0..STEP / 16 {
                sums.multiply(a.at(0, 16 * k), b.at(0, 16 * k), k > 0 || step > 0);
            });
            hopper::commit_multiplies();
            hopper::wait_multiplies::<1>();

            // The tensor cores are busy with this step, so what follows costs nothing.
            let mut keep = results.pieces_left;
            if step == 0 {
                scales = out.prepare::<FRAGMENTS>(row, column);
            } else {
                ring.release_previous();
                keep = keep.saturating_sub(1);
            }
            ring.advance();
            step += 1;
            results.write_down_to(keep.min(p.steps - step), out, p.epilogue.columns);
            if step == p.steps {
                break;
            }
        }
        hopper::wait_multiplies::<0>();
        ring.release_previous();
        hopper::pin(&mut sums);
        unroll!(for i in 0..FRAGMENTS as u32 {
            results.fragments[i] = out.affine(i, sums[i], scales);
        });
        (results.row, results.column, results.pieces_left) = (row, column, Results::<FRAGMENTS>::PIECES);
    }
    results.write_down_to(0, out, p.epilogue.columns);
}

/// `FRAGMENTS` is `shape.columns / 8`.
#[inline(always)]
fn pipeline<A: Source, const FRAGMENTS: usize>(p: &Pipeline<A>, shape: Shape)
where
    Sums<FRAGMENTS>: Multiply,
{
    let shared = hopper::shared_tiles();
    let ring = Ring::new(shape, shared);
    let producer = thread_index() == shape.consumer_warps() * WARP;
    if producer {
        ring.init();
        p.a.warm_up();
        p.b.warm_up();
    }
    ring.sync();
    hopper::wait_for_previous_kernel();

    // The shuffle tells ptxas that a warp's lanes agree, so it can use its uniform registers.
    let warp = shuffle(warp(), 0);
    // The widest tile's sums and results need more registers than an equal share.
    let rebalance = shape.columns > WARPGROUP;
    if warp >= shape.consumer_warps() {
        if rebalance {
            hopper::release_registers::<24>();
        }
        if producer {
            produce(p, shape, ring);
        }
    } else {
        if rebalance {
            hopper::claim_registers::<240>();
        }
        let own = shared.at(Ring::shared_len(shape) + warp * shape.epilogue_len());
        consume::<A, FRAGMENTS>(p, shape, ring, warp, own);
    }
    // No block may leave while another can still arrive at its barriers.
    if shape.cluster > 1 {
        ring.sync();
    }
}

kernel! {
    /// The product of two matrices, in [`Shape::LARGE`] tiles.
    #[launch("hopper", threads = 384, minctasm = 1, cluster_dim_x = 2)]
    pub fn matmul_wgmma_128x256(p: &Pipeline<TensorMap>) {
        pipeline::<_, 32>(p, Shape::LARGE);
    }

    /// In [`Shape::WIDE`] tiles.
    #[launch("hopper", threads = 384, minctasm = 1, cluster_dim_x = 2)]
    pub fn matmul_wgmma_128x192(p: &Pipeline<TensorMap>) {
        pipeline::<_, 24>(p, Shape::WIDE);
    }

    /// In [`Shape::SQUARE`] tiles.
    #[launch("hopper", threads = 288, minctasm = 1, cluster_dim_x = 2)]
    pub fn matmul_wgmma_128x128(p: &Pipeline<TensorMap>) {
        pipeline::<_, 16>(p, Shape::SQUARE);
    }

    /// In [`Shape::SMALL`] tiles.
    #[launch("hopper", threads = 160, minctasm = 2)]
    pub fn matmul_wgmma_64x128(p: &Pipeline<TensorMap>) {
        pipeline::<_, 16>(p, Shape::SMALL);
    }

    /// In [`Shape::TINY`] tiles.
    #[launch("hopper", threads = 160, minctasm = 2)]
    pub fn matmul_wgmma_64x64(p: &Pipeline<TensorMap>) {
        pipeline::<_, 8>(p, Shape::TINY);
    }

    /// A 2-D convolution, in [`Shape::LARGE`] tiles.
    #[launch("hopper", threads = 384, minctasm = 1, cluster_dim_x = 2)]
    pub fn conv_wgmma_128x256(p: &Pipeline<Taps>) {
        pipeline::<_, 32>(p, Shape::LARGE);
    }

    /// In [`Shape::SQUARE`] tiles.
    #[launch("hopper", threads = 288, minctasm = 1, cluster_dim_x = 2)]
    pub fn conv_wgmma_128x128(p: &Pipeline<Taps>) {
        pipeline::<_, 16>(p, Shape::SQUARE);
    }

    /// In [`Shape::TALL`] tiles.
    #[launch("hopper", threads = 544, minctasm = 1, cluster_dim_x = 2)]
    pub fn conv_wgmma_256x64(p: &Pipeline<Taps>) {
        pipeline::<_, 8>(p, Shape::TALL);
    }
}
