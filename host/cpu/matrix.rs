//! Matrices on the CPU, and the ways in which threads share the writing of one.

use std::marker::PhantomData;
use std::ops::Range;

use rayon::prelude::*;

use super::matmul::Operand;

/// The outputs in one panel of a weight matrix: the width of `gemm`'s widest register tile.
pub const PANEL: usize = 64;
/// Fewer rows than this are not worth handing to another thread.
pub const FEWEST_ROWS: usize = 64;
/// Floats in a cache line.
const LINE: usize = 16;

/// A matrix of f32, whose shape may change within its capacity.
pub struct Matrix {
    rows: usize,
    columns: usize,
    /// Whether it is stored as transposed panels of [`PANEL`] rows, which a matmul reads in order.
    in_panels: bool,
    storage: Vec<f32>,
    /// The first index that is on a cache line.
    start: usize,
}

impl Matrix {
    pub(super) fn with_capacity(capacity: usize) -> Self {
        let storage = vec![0.0; capacity + LINE];
        let start = (storage.as_ptr().addr() / size_of::<f32>()).wrapping_neg() % LINE;
        Self { rows: 0, columns: 0, in_panels: false, storage, start }
    }

    pub(super) fn new(rows: usize, columns: usize, values: &[f32]) -> Self {
        assert_eq!(values.len(), rows * columns);
        let mut matrix = Self::with_capacity(values.len());
        matrix.fill_rows(rows, columns, |index, row| {
            row.copy_from_slice(&values[index * columns..][..columns])
        });
        matrix
    }

    pub(super) fn in_panels(rows: usize, columns: usize, values: &[f32]) -> Self {
        assert_eq!(values.len(), rows * columns);
        let mut matrix = Self::with_capacity(values.len());
        let panels = matrix.reshape(rows, columns).par_chunks_mut(PANEL * columns);
        panels.zip(values.par_chunks(PANEL * columns)).for_each(|(panel, values)| {
            let height = values.len() / columns;
            // A cache line of each row at a time, so that both sides stay in the first-level cache.
            for (block, panel) in panel.chunks_mut(LINE * height).enumerate() {
                for (index, row) in values.chunks(columns).enumerate() {
                    let places = panel.chunks_exact_mut(height);
                    places.zip(&row[block * LINE..]).for_each(|(place, &value)| place[index] = value);
                }
            }
        });
        Self { in_panels: true, ..matrix }
    }

    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    pub(super) fn columns(&self) -> usize {
        self.columns
    }

    pub(super) fn row(&self, index: usize) -> &[f32] {
        assert!(!self.in_panels);
        &self.values()[index * self.columns..][..self.columns]
    }

    pub(super) fn block(&self, rows: Range<usize>, columns: Range<usize>) -> Operand<'_> {
        assert!(!self.in_panels);
        let values = &self.values()[rows.start * self.columns + columns.start..];
        Operand::row_major(values, rows.len(), columns.len(), self.columns)
    }

    /// The transpose of one panel's rows.
    pub(super) fn panel(&self, rows: Range<usize>) -> Operand<'_> {
        match self.in_panels {
            true => Operand::row_major(
                &self.values()[rows.start * self.columns..],
                self.columns,
                rows.len(),
                rows.len(),
            ),
            false => self.block(rows, 0..self.columns).transposed(),
        }
    }

    /// Gives the matrix a shape and calls `fill` for each row, in parallel.
    pub(super) fn fill_rows(&mut self, rows: usize, columns: usize, fill: impl Fn(usize, &mut [f32]) + Sync) {
        let rows = self.reshape(rows, columns).par_chunks_mut(columns).enumerate();
        rows.with_min_len(FEWEST_ROWS).for_each(|(index, row)| fill(index, row));
    }

    /// Gives the matrix a shape and calls `fill` for each tile, in parallel. The tiles are `tile_width`
    /// wide and lie between neighbouring `row_bounds`, which run from 0 to the number of rows.
    /// `fill` also gets a buffer, which it keeps for some of the following tiles.
    pub(super) fn fill_tiles(
        &mut self,
        row_bounds: &[usize],
        columns: usize,
        tile_width: usize,
        fill: impl Fn(Tile, &mut Vec<f32>) + Sync,
    ) {
        assert!(row_bounds.is_sorted());
        let values = Shared(self.reshape(row_bounds[row_bounds.len() - 1], columns).as_mut_ptr());
        let across = columns.div_ceil(tile_width);
        (0..(row_bounds.len() - 1) * across).into_par_iter().for_each_init(Vec::new, |buffer, index| {
            let left = index % across * tile_width;
            let tile = Tile {
                rows: row_bounds[index / across]..row_bounds[index / across + 1],
                columns: left..columns.min(left + tile_width),
                values,
                stride: columns,
                borrow: PhantomData,
            };
            fill(tile, buffer);
        });
    }

    fn values(&self) -> &[f32] {
        &self.storage[self.start..][..self.rows * self.columns]
    }

    fn reshape(&mut self, rows: usize, columns: usize) -> &mut [f32] {
        (self.rows, self.columns) = (rows, columns);
        &mut self.storage[self.start..][..rows * columns]
    }
}

#[derive(Clone, Copy)]
struct Shared(*mut f32);

// SAFETY: the pointer is only used through tiles, and no two of those overlap.
unsafe impl Sync for Shared {}

/// A rectangle of a matrix that one thread alone may write.
pub struct Tile<'a> {
    rows: Range<usize>,
    columns: Range<usize>,
    values: Shared,
    stride: usize,
    borrow: PhantomData<&'a mut f32>,
}

impl<'a> Tile<'a> {
    /// Its rows and its columns.
    pub fn extent(&self) -> (Range<usize>, Range<usize>) {
        (self.rows.clone(), self.columns.clone())
    }

    /// Each row's number in the matrix, with the tile's part of it.
    #[inline(always)]
    pub fn into_rows(self) -> impl Iterator<Item = (usize, &'a mut [f32])> {
        let Self { rows, columns, values, stride, .. } = self;
        rows.map(move |row| {
            // SAFETY: `fill_tiles` holds the matrix exclusively and cuts it into tiles that are inside it
            // and disjoint; this consumes the tile and yields each of its rows once.
            (row, unsafe {
                std::slice::from_raw_parts_mut(values.0.add(row * stride + columns.start), columns.len())
            })
        })
    }
}
