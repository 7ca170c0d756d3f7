//! The first rung: one thread an output, reading straight from global memory.
//!
//! Every multiplication waits for two loads, and the 32 lanes of a warp read 32 different rows of `b`,
//! so none of those loads is coalesced.

use super::{Matrix, Operand, Product};
use crate::arch::{lane, warp, WARP};
use crate::element::Float;

/// The rows and columns of the output that a block computes: a row for each warp.
pub const TILE: [u32; 2] = [8, WARP];

kernel! {
    /// `a x bᵀ`, with no shared memory.
    #[launch("basic", threads = 256)]
    pub fn matmul_naive<T: Float>(p: &Product<Matrix<T>, T>) {
        multiply(p);
    }
}

#[inline(always)]
fn multiply<A: Operand, T: Float>(p: &Product<A, T>) {
    let tile = p.tiling.tile();
    let (row, column) = (tile.row + warp(), tile.column + lane());
    if row >= p.epilogue.rows || column >= tile.end {
        return;
    }

    let (a_row, b_row) = (p.a.row(row, tile.group), p.b.row(column, 0));
    let mut sum = 0.0;
    for k in 0..p.b.columns {
        sum += p.a.get(&a_row, &p.a.column(k)) * p.b.get(&b_row, &k);
    }
    p.epilogue.store(row, column, sum);
}
