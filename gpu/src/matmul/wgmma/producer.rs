//! The thread that keeps the ring full.

use super::{Pipeline, Shape, Source, STEP};
use crate::arch::block_index;
use crate::arch::hopper::{self, Barrier};
use crate::element::Half;
use crate::epilogue::warp::PIECE_COLUMNS;
use crate::ring::Ring;
use crate::view::Shared;

/// Starts copying this block's share of a step of `b`, to every block of the cluster.
#[inline(always)]
fn load_weights<A: Source>(
    p: &Pipeline<A>,
    shape: Shape,
    to: Shared<Half>,
    column: u32,
    step: u32,
    full: Barrier,
) {
    let (rank, share) = (block_index() % shape.cluster, shape.columns / shape.cluster);
    unroll!(for tap in 0..shape.taps {
        let to = to.at((tap * shape.columns + rank * share) * STEP);
        let (column, depth) = (column + rank * share, p.a.depth(step, shape.taps, tap));
        if shape.cluster == 1 {
            p.b.load(to, column, depth, full);
        } else {
            p.b.multicast(to, column, depth, full, (1 << shape.cluster) - 1);
        }
    });
}

/// The work of the producer thread, and of any that help it to load `a`.
#[inline(always)]
pub fn produce<A: Source>(p: &Pipeline<A>, shape: Shape, mut ring: Ring, is_producer: bool) {
    let rows_not_copied = shape.rows - if A::LOADING_WARPS == 0 { p.schedule.height(shape) } else { 0 };
    let copied_bytes = 2 * (shape.ring().stage_len - rows_not_copied * STEP);
    for (row, column) in p.schedule.tiles(shape) {
        let mut cursor = p.a.seek(row);
        for step in 0..p.steps {
            let (full, [a, b]) = (ring.wait_until_empty(), shape.operands(ring));
            if is_producer {
                full.expect(copied_bytes);
                load_weights(p, shape, b, column, step, full);
            }
            p.a.load(a, &mut cursor, step, full);
            ring.advance();
        }
        // The consumers will want this tile's residual a few steps from now.
        if p.epilogue.residual.is_some() {
            for piece in 0..shape.columns / PIECE_COLUMNS {
                p.residual.prefetch(row, column + piece * PIECE_COLUMNS);
            }
        }
    }
}

/// With one tile for each block, the first wait for device memory is much of the time. So while the previous
/// kernel is still running, a block asks L2 for its biases, and those of the top row ask for everyone's weights.
#[inline(always)]
pub fn prefetch_weights<A: Source>(p: &Pipeline<A>, shape: Shape) {
    if let Some((row, column)) = p.schedule.tiles(shape).next() {
        if p.epilogue.bias.is_some() {
            unroll!(for line in 0..shape.columns / 32 {
                hopper::prefetch(p.epilogue.bias.at((column + 32 * line).min(p.epilogue.columns - 1)));
            });
        }
        if row == 0 && shape.cluster == 1 && p.prefetches {
            for step in 0..p.steps {
                p.b.prefetch(column, p.a.depth(step, 1, 0));
            }
        }
    }
}
