//! The second rung: tiles in shared memory.
//!
//! There is still one thread an output, but a block walks along K together. At each step every thread
//! fetches one entry of `a` and one of `b`, coalesced, and then uses 32 of each that its neighbours
//! fetched. That is 32 times less traffic to global memory.

use super::{Matrix, Operand, Product};
use crate::arch::{lane, sync_block, warp, WARP};
use crate::element::Float;
use crate::view::Shared;

const SIDE: u32 = WARP;
/// Lanes read down a column of `b`'s tile. One element of padding puts those in 32 different banks.
const B_PITCH: u32 = SIDE + 1;
const _: () = assert!(SIDE * SIDE == 1024, "a block has a thread for each output");

/// The rows and columns of the output that a block computes: a row for each warp.
pub const TILE: [u32; 2] = [SIDE, SIDE];

kernel! {
    /// `a x bᵀ`, from tiles in shared memory.
    #[launch("basic", threads = 1024)]
    pub fn matmul_tiled<T: Float>(p: &Product<Matrix<T>, T>) {
        multiply(p, shared![f32; SIDE * SIDE], shared![f32; SIDE * B_PITCH]);
    }
}

#[inline(always)]
fn multiply<A: Operand, T: Float>(p: &Product<A, T>, a_tile: Shared<f32>, b_tile: Shared<f32>) {
    let tile = p.tiling.tile();
    let (y, x) = (warp(), lane());
    let (a_row, b_row) = (p.a.row(tile.row + y, tile.group), p.b.row(tile.column + y, 0));

    // Threads outside the output stay in the loop: the others need their loads, and wait for them.
    let (mut sum, mut start) = (0.0, 0);
    while start < p.b.columns {
        a_tile.set(y * SIDE + x, p.a.get(&a_row, &p.a.column(start + x)));
        b_tile.set(y * B_PITCH + x, p.b.get(&b_row, &(start + x)));
        sync_block(); // The tiles are whole before anyone reads them.

        unroll!(for k in 0..SIDE {
            sum += a_tile.get(y * SIDE + k) * b_tile.get(x * B_PITCH + k);
        });
        sync_block(); // Everyone has read them before anyone overwrites them.
        start += SIDE;
    }

    let (row, column) = (tile.row + y, tile.column + x);
    if row < p.epilogue.rows && column < tile.end {
        p.epilogue.store(row, column, sum);
    }
}
