//! The first rung: one thread an output, reading straight from global memory.
//!
//! Every multiplication waits for two loads, and the 32 lanes of a warp read 32 different rows of `b`,
//! so none of those loads is coalesced.

use super::Matrix;
use crate::arch::{block_index, block_size, thread_index};
use crate::element::Float;
use crate::epilogue::Epilogue;

/// Threads in each block.
pub const THREADS: u32 = 256;

/// The parameter of this rung and the next.
#[repr(C)]
pub struct Matmul<T> {
    /// `[M, K]`
    pub a: Matrix<T>,
    /// `[N, K]`
    pub b: Matrix<T>,
    /// `[M, N]`
    pub out: Epilogue<T>,
}

kernel! {
    /// `a x bᵀ`. Launch it with a thread for each output.
    #[launch("basic", threads = 256)]
    pub fn matmul_naive<T: Float>(p: &Matmul<T>) {
        let Matmul { a, b, out } = p;
        let index = block_index() * block_size() + thread_index();
        let (row, column) = (index / out.columns, index % out.columns);
        if row < out.rows {
            let mut sum = 0.0;
            for k in 0..a.columns {
                sum += a.entry(row, k) * b.entry(column, k);
            }
            out.store(row, column, sum);
        }
    }
}

impl<T: Float> Matrix<T> {
    /// `self[row][column]`
    #[inline(always)]
    pub fn entry(&self, row: u32, column: u32) -> f32 {
        self.data.get(row * self.columns + column).to_f32()
    }
}
