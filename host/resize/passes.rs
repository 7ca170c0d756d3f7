//! Runs a [`Plan`] on the CPU.

use gpu::resize::{HALF, to_byte};

use super::{Axis, Plan};
use crate::vector::vectorised;

impl Plan {
    /// Resizes rows of RGB bytes.
    pub fn apply(&self, pixels: &[u8]) -> Vec<u8> {
        let (columns, rows) = (&self.horizontal.used, &self.vertical.used);
        let all_rows = pixels.chunks_exact(self.horizontal.length * 3);
        let used =
            all_rows.take(rows.end).skip(rows.start).map(|row| &row[columns.start * 3..columns.end * 3]);
        let used: Vec<&[u8]> = used.collect();

        let row_between = self.between().0 * 3;
        let mut out = vectorised(
            #[inline(always)]
            || {
                if self.vertical_first {
                    let between = vertical(&self.vertical, &used);
                    horizontal(&self.horizontal, &Vec::from_iter(between.chunks(row_between)))
                } else {
                    let between = horizontal(&self.horizontal, &used);
                    vertical(&self.vertical, &Vec::from_iter(between.chunks(row_between)))
                }
            },
        );
        if self.fill != 0 {
            self.fill_outside(&mut out);
        }
        out
    }

    fn fill_outside(&self, pixels: &mut [u8]) {
        let width = self.output().0;
        for (index, pixel) in pixels.chunks_mut(3).enumerate() {
            if !self.vertical.inside.contains(&(index / width))
                || !self.horizontal.inside.contains(&(index % width))
            {
                pixel.fill(self.fill);
            }
        }
    }
}

/// Blends whole rows.
#[inline(always)]
fn vertical(axis: &Axis, rows: &[&[u8]]) -> Vec<u8> {
    let mut sums = vec![0; rows[0].len()];
    let mut out = Vec::with_capacity(axis.starts.len() * sums.len());
    for (start, weights) in axis.windows() {
        sums.fill(HALF);
        for (&row, &weight) in rows[start..].iter().zip(weights) {
            for (sum, &byte) in sums.iter_mut().zip(row) {
                *sum += i32::from(byte) * weight;
            }
        }
        out.extend(sums.iter().map(|&sum| to_byte(sum)));
    }
    out
}

/// Blends the pixels within each row. A pixel is widened to four lanes, to fill a vector.
#[inline(always)]
fn horizontal(axis: &Axis, rows: &[&[u8]]) -> Vec<u8> {
    let mut pixels = vec![[0; 4]; axis.used.len()];
    let mut out = Vec::with_capacity(rows.len() * axis.starts.len() * 3);
    for row in rows {
        for (pixel, &[r, g, b]) in pixels.iter_mut().zip(row.as_chunks().0) {
            *pixel = [r.into(), g.into(), b.into(), 0i32];
        }
        for (start, weights) in axis.windows() {
            let mut sums = [HALF; 4];
            for (pixel, weight) in pixels[start..].iter().zip(weights) {
                sums = std::array::from_fn(|lane| sums[lane] + pixel[lane] * weight);
            }
            out.extend_from_slice(&sums.map(to_byte)[..3]);
        }
    }
    out
}
