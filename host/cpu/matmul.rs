//! Linear layers: a task for each tile of the output.
//!
//! A task multiplies a block of rows by one panel of the weights, which were packed at load, and
//! applies the epilogue while the products are still in its cache.

use std::ops::Range;

use super::matrix::{Matrix, PANEL};
use crate::vector::vectorised;

/// The most rows in a tile: enough to pay for fetching a panel, few enough to stay in cache.
const MOST_ROWS: usize = 256;
/// Given more rows than this at once, `gemm` packs the panel over again.
const STRIP: usize = 48;

/// A strided view of a matrix, which lies inside its slice.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    values: &'a [f32],
    rows: usize,
    columns: usize,
    row_stride: usize,
    column_stride: usize,
}

impl<'a> Operand<'a> {
    pub fn row_major(values: &'a [f32], rows: usize, columns: usize, row_stride: usize) -> Self {
        assert!(rows == 0 || (rows - 1) * row_stride + columns <= values.len());
        Self { values, rows, columns, row_stride, column_stride: 1 }
    }

    pub fn transposed(self) -> Self {
        let Self { values, rows, columns, row_stride, column_stride } = self;
        Self { values, rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride }
    }
}

/// `out = factor * a · b`, row-major, on the calling thread.
pub fn multiply(a: Operand, b: Operand, factor: f32, out: &mut [f32]) {
    assert!(a.columns == b.rows && out.len() == a.rows * b.columns);
    // SAFETY: the operands lie inside their slices, and `out` has just room for their product.
    unsafe {
        gemm::gemm(
            a.rows,
            b.columns,
            a.columns,
            out.as_mut_ptr(),
            1,
            b.columns as isize,
            false,
            a.values.as_ptr(),
            a.column_stride as isize,
            a.row_stride as isize,
            b.values.as_ptr(),
            b.column_stride as isize,
            b.row_stride as isize,
            0.0,
            factor,
            false,
            false,
            false,
            gemm::Parallelism::None,
        );
    }
}

/// Computes `x · weightᵀ`, and hands each piece of a row to `epilogue(row, columns, products, out)`.
pub fn linear(
    x: &Matrix,
    weight: &Matrix,
    out: &mut Matrix,
    epilogue: impl Fn(usize, Range<usize>, &[f32], &mut [f32]) + Sync,
) {
    let blocks = x.rows().div_ceil(MOST_ROWS).max(1);
    let row_bounds: Vec<usize> = (0..=blocks).map(|block| block * x.rows() / blocks).collect();
    out.fill_tiles(&row_bounds, weight.rows(), PANEL, |tile, products| {
        let (rows, columns) = tile.extent();
        products.resize(rows.len() * columns.len(), 0.0);
        for (top, products) in rows.clone().step_by(STRIP).zip(products.chunks_mut(STRIP * columns.len())) {
            let strip = x.block(top..rows.end.min(top + STRIP), 0..x.columns());
            multiply(strip, weight.panel(columns.clone()), 1.0, products);
        }
        vectorised(
            #[inline(always)]
            || {
                for ((row, out), products) in tile.into_rows().zip(products.chunks(columns.len())) {
                    epilogue(row, columns.clone(), products, out);
                }
            },
        );
    });
}
