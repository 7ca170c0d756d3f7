//! Runs a [`Plan`] on the CPU.

use super::{Axis, PRECISION, Plan};

/// Sums start at one half, so that dropping the fraction rounds them.
const HALF: i32 = 1 << (PRECISION - 1);

impl Plan {
    /// Resizes rows of RGB bytes.
    pub fn apply(&self, pixels: &[u8]) -> Vec<u8> {
        let (columns, rows) = (&self.horizontal.used, &self.vertical.used);
        let all_rows = pixels.chunks_exact(self.horizontal.length * 3);
        let used =
            all_rows.take(rows.end).skip(rows.start).map(|row| &row[columns.start * 3..columns.end * 3]);
        let used: Vec<&[u8]> = used.collect();

        // Compiles the passes once for each set of vector instructions, and picks the widest at hand.
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                if self.vertical_first {
                    let between = vertical(&self.vertical, &used);
                    horizontal(&self.horizontal, &Vec::from_iter(between.chunks(columns.len() * 3)))
                } else {
                    let between = horizontal(&self.horizontal, &used);
                    vertical(
                        &self.vertical,
                        &Vec::from_iter(between.chunks(self.horizontal.starts.len() * 3)),
                    )
                }
            },
        )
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

#[inline(always)]
fn to_byte(sum: i32) -> u8 {
    (sum >> PRECISION).clamp(0, 255) as u8
}
