//! The warps that multiply, and write the results out.

use super::{Pipeline, Shape, STEP};
use crate::arch::hopper::{self, Descriptor, Multiply, Sums};
use crate::arch::sync_warp;
use crate::element::Packet;
use crate::epilogue::warp::{Piece, Spot, WarpEpilogue};
use crate::registers::Registers;
use crate::ring::Ring;
use crate::tensor_cores::Format;

/// A warpgroup's way through one tile.
struct Steps<F: Format, const FRAGMENTS: usize> {
    sums: Sums<FRAGMENTS, F::Sum>,
    shape: Shape,
    ring: Ring,
    /// The warpgroup's first row within a tile.
    first_row: u32,
    left: u32,
    started: bool,
}

impl<F: Format, const FRAGMENTS: usize> Steps<F, FRAGMENTS>
where
    Sums<FRAGMENTS, F::Sum>: Multiply,
{
    /// Starts the next step, if there is one, and returns while the tensor cores work on it.
    #[inline(always)]
    fn advance(&mut self) {
        if self.left == 0 {
            return;
        }
        self.ring.wait_until_full();
        let [a, b] = self.shape.operands(self.ring);
        let (a, b) = (Descriptor::new(a).at(self.first_row, 0), Descriptor::new(b));
        hopper::begin_multiplies();
        unroll!(for k in 0..STEP / 16 {
            self.sums.multiply(a.at(0, 16 * k), b.at(0, 16 * k), k > 0 || self.started);
        });
        hopper::commit_multiplies();
        hopper::wait_multiplies::<1>();
        if self.started {
            self.ring.release_previous();
        }
        self.ring.advance();
        (self.left, self.started) = (self.left - 1, true);
    }

    /// Runs the remaining steps, and waits for the sums.
    #[inline(always)]
    fn finish(&mut self) {
        while self.left > 0 {
            self.advance();
        }
        hopper::wait_multiplies::<0>();
        self.ring.release_previous();
        hopper::pin(&mut self.sums);
    }
}

/// A warp's 16 rows of the previous tile, rounded to f16 and waiting in registers to be written out.
struct Results {
    /// Top and bottom in turn. Narrow tiles leave the last ones unused.
    pieces: Registers<Piece, 8>,
    spot: Spot,
}

impl Results {
    /// Writes out `count` pieces, with a step of the next tile started before each.
    ///
    /// A piece takes two turns, so that its trip through shared memory and its residual's trip from L2
    /// both pass while the warp is busy with its neighbour.
    #[inline(always)]
    fn write(&self, count: u32, out: WarpEpilogue, mut start_step: impl FnMut()) {
        let spot = |piece: u32| self.spot.plus(piece % 2, piece / 2);
        let mut residual = Piece::splat(Packet::ZERO);
        unroll!(for turn in 0..count + 1 {
            start_step();
            let previous = (turn > 0).then(|| (out.take((turn - 1) % 2), residual));
            if turn < count {
                residual = out.residual(spot(turn));
                out.put(turn % 2, out.activate(self.pieces[turn]));
            }
            if let Some((piece, residual)) = previous {
                out.write(spot(turn - 1), piece, residual);
            }
            sync_warp();
        });
    }
}

/// The work of consumer warp number `warp`.
#[inline(always)]
pub fn consume<A, F: Format, const FRAGMENTS: usize>(
    p: &Pipeline<A>,
    shape: Shape,
    ring: Ring,
    warp: u32,
    out: WarpEpilogue,
) where
    Sums<FRAGMENTS, F::Sum>: Multiply,
{
    let mut steps = Steps::<F, FRAGMENTS> {
        sums: hopper::unset(),
        shape,
        ring,
        first_row: warp / 4 * 64,
        left: 0,
        started: false,
    };
    let spot = Spot { row: 0, column: 0, end: p.epilogue.columns };
    let mut results = Results { pieces: Registers::splat(Piece::splat(Packet::ZERO)), spot };
    let (mut tiles, mut first) = (p.schedule.tiles(shape), true);
    loop {
        // After the last tile comes one of no steps, during which the last results are written.
        let tile = tiles.next();
        (steps.left, steps.started) = (if tile.is_some() { p.steps } else { 0 }, false);
        if !first {
            results.write(
                FRAGMENTS as u32 / 4,
                out,
                #[inline(always)]
                || steps.advance(),
            );
        }
        let (row, column) = match tile {
            Some((row, column)) => (row + 16 * warp, column),
            None => return hopper::wait_multiplies::<0>(),
        };
        if !first {
            steps.advance();
        }
        let scales = out.prepare::<FRAGMENTS>(row, column);
        steps.finish();
        unroll!(for i in 0..FRAGMENTS as u32 / 8 {
            [results.pieces[2 * i], results.pieces[2 * i + 1]] =
                out.affine::<F, FRAGMENTS>(&steps.sums, 8 * i, scales);
        });
        (results.spot, first) = (Spot { row, column, ..spot }, false);
    }
}
