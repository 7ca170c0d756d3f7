//! A warp's 16 rows of a finished tile, rounded to f16 and waiting in registers to be written out.

use crate::arch::hopper::Sums;
use crate::arch::sync_warp;
use crate::element::Packet;
use crate::epilogue::warp::{Piece, Spot, WarpEpilogue};
use crate::registers::Registers;
use crate::tensor_cores::Format;

/// Top and bottom in turn. Narrow tiles leave the last ones unused.
type Pieces = Registers<Piece, 8>;

/// The rows have `8 * FRAGMENTS` columns.
pub struct Results<const FRAGMENTS: usize> {
    pieces: Pieces,
    /// Where the first piece belongs.
    spot: Spot,
}

impl<const FRAGMENTS: usize> Results<FRAGMENTS> {
    const PIECES: u32 = FRAGMENTS as u32 / 4;
    /// In [`Self::write_in_turns`].
    pub const TURNS: u32 = Self::PIECES + 1;

    /// Applies the rows' `scales`, and the biases that `out` has shared.
    #[inline(always)]
    pub fn new<F: Format>(
        out: WarpEpilogue<F>,
        spot: Spot,
        sums: &Sums<FRAGMENTS, F::Sum>,
        scales: [f32; 2],
    ) -> Self {
        let mut pieces = Pieces::splat(Piece::splat(Packet::ZERO));
        unroll!(for i in 0..Self::PIECES / 2 {
            [pieces[2 * i], pieces[2 * i + 1]] = out.affine(sums, 8 * i, scales);
        });
        Self { pieces, spot }
    }

    #[inline(always)]
    fn spot_of(&self, piece: u32) -> Spot {
        self.spot.plus(piece % 2, piece / 2)
    }

    /// Writes them out when the warp has nothing else to do, and so has the registers for all residuals at once.
    #[inline(always)]
    pub fn write(&self, out: WarpEpilogue<impl Format>) {
        let mut residuals = Pieces::splat(Piece::splat(Packet::ZERO));
        unroll!(for piece in 0..Self::PIECES {
            residuals[piece] = out.residual(self.spot_of(piece));
        });
        unroll!(for pair in 0..Self::PIECES / 2 {
            out.put(0, self.pieces[2 * pair]);
            out.put(1, self.pieces[2 * pair + 1]);
            sync_warp();
            unroll!(for slot in 0..2 {
                // Were it activated before its trip, as in turns, ptxas would do both ahead of time, and spill.
                let piece = out.activate(out.take(slot));
                out.write(self.spot_of(2 * pair + slot), piece, residuals[2 * pair + slot]);
            });
            sync_warp();
        });
    }

    /// Writes them out, and calls `before` at the start of each turn.
    ///
    /// A piece takes two turns, so that its trip through shared memory and its residual's trip from L2
    /// both pass while the warp is busy with its neighbour.
    #[inline(always)]
    pub fn write_in_turns(&self, out: WarpEpilogue<impl Format>, mut before: impl FnMut(u32)) {
        let mut residual = Piece::splat(Packet::ZERO);
        unroll!(for turn in 0..Self::TURNS {
            before(turn);
            let previous = (turn > 0).then(|| (out.take((turn - 1) % 2), residual));
            if turn < Self::PIECES {
                residual = out.residual(self.spot_of(turn));
                out.put(turn % 2, out.activate(self.pieces[turn]));
            }
            if let Some((piece, residual)) = previous {
                out.write(self.spot_of(turn - 1), piece, residual);
            }
            sync_warp();
        });
    }
}
