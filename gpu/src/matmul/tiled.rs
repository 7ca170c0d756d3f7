//! The second rung: tiles in shared memory.
//!
//! There is still one thread an output, but a block walks along K together. At each step every thread
//! fetches one entry of `a` and one of `b`, coalesced, and then uses 32 of each that its neighbours
//! fetched. That is 32 times fewer loads from global memory.

use super::naive::Matmul;
use super::Matrix;
use crate::arch::{block_index, lane, sync_block, warp, WARP};
use crate::element::Float;

/// The rows, and the columns, of a tile. A warp takes a row, and a lane a column.
const SIDE: u32 = WARP;
/// Lanes read down a column of `b`'s tile. One element of padding puts those in 32 different banks.
const B_PITCH: u32 = SIDE + 1;
const _: () = assert!(SIDE * SIDE == 1024, "a block has a thread for each output");

kernel! {
    /// `a x bᵀ`. Launch it with a block for each tile of the output.
    #[launch("basic", threads = 1024)]
    pub fn matmul_tiled<T: Float>(p: &Matmul<T>) {
        let Matmul { a, b, out } = p;
        let (a_tile, b_tile) = (shared![f32; SIDE * SIDE], shared![f32; SIDE * B_PITCH]);
        let across = tiles(out.columns);
        let (top, left) = (block_index() / across * SIDE, block_index() % across * SIDE);
        let (y, x) = (warp(), lane());

        // Threads outside the output stay in the loop: the others need their loads, and wait for them.
        let mut sum = 0.0;
        for step in 0..tiles(a.columns) {
            a_tile.set(y * SIDE + x, entry_or_zero(a, top + y, step * SIDE + x));
            b_tile.set(y * B_PITCH + x, entry_or_zero(b, left + y, step * SIDE + x));
            sync_block(); // The tiles are whole before anyone reads them.

            for k in 0..SIDE {
                sum += a_tile.get(y * SIDE + k) * b_tile.get(x * B_PITCH + k);
            }
            sync_block(); // Everyone has read them before anyone overwrites them.
        }

        if top + y < out.rows && left + x < out.columns {
            out.store(top + y, left + x, sum);
        }
    }
}

/// How many tiles cover `len` rows or columns.
#[inline(always)]
pub fn tiles(len: u32) -> u32 {
    (len + SIDE - 1) / SIDE
}

/// A tile may overhang its matrix. Zeros there add nothing to a sum.
#[inline(always)]
fn entry_or_zero<T: Float>(matrix: &Matrix<T>, row: u32, column: u32) -> f32 {
    if row < matrix.rows && column < matrix.columns {
        matrix.entry(row, column)
    } else {
        0.0
    }
}
