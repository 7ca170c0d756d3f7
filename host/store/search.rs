//! Exact search: every row is scored, on all cores, straight from the mapped files.

use half::f16;
use rayon::prelude::*;

use super::Snapshot;

/// The rows that one thread scores at a time.
const CHUNK_ROWS: usize = 1024;

/// A row that a search found.
#[derive(Clone, Copy, Debug)]
pub struct Match {
    /// Its number in the snapshot.
    pub row: usize,
    /// The cosine similarity of its embedding and the query.
    pub cosine: f32,
}

impl Snapshot {
    /// The `top` rows nearest to `query`, which has unit length, best first. Ties keep the store's order.
    pub fn nearest(&self, query: &[f32], top: usize) -> Vec<Match> {
        assert_eq!(query.len(), self.dimensions);
        let order = |a: &Match, b: &Match| b.cosine.total_cmp(&a.cosine).then(a.row.cmp(&b.row));
        let (mut best, mut threshold) = (Vec::new(), f32::NEG_INFINITY);
        for open in &self.parts {
            let mut cosines = vec![0.0; open.part.rows];
            (cosines.par_chunks_mut(CHUNK_ROWS), open.images.values().par_chunks(CHUNK_ROWS * query.len()))
                .into_par_iter()
                .for_each(|(cosines, rows)| score(rows, query, cosines));

            let scored = (open.first_row..).zip(cosines).map(|(row, cosine)| Match { row, cosine });
            best.extend(scored.filter(|found| found.cosine > threshold));
            if best.len() > top {
                threshold = best.select_nth_unstable_by(top, order).1.cosine;
                best.truncate(top);
            }
        }
        best.sort_unstable_by(order);
        // Rounding to float16 can leave an embedding a little longer than 1.
        best.iter_mut().for_each(|found| found.cosine = found.cosine.clamp(-1.0, 1.0));
        best
    }
}

/// The dot product of `query` with each of `rows`.
fn score(rows: &[f16], query: &[f32], cosines: &mut [f32]) {
    for (row, cosine) in rows.chunks_exact(query.len()).zip(cosines) {
        *cosine = dot(row, query);
    }
}

fn dot(row: &[f16], query: &[f32]) -> f32 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("f16c") && is_x86_feature_detected!("fma") {
        // SAFETY: this processor has the instructions.
        return unsafe { dot_f16c(row, query) };
    }
    dot_portable(row, query)
}

fn dot_portable(row: &[f16], query: &[f32]) -> f32 {
    row.iter().zip(query).map(|(value, weight)| value.to_f32() * weight).sum()
}

/// Eight values an instruction, into four sums so that no addition waits for the one before.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "f16c,fma")]
fn dot_f16c(row: &[f16], query: &[f32]) -> f32 {
    use std::arch::x86_64::{
        __m128i, __m256, _mm256_add_ps, _mm256_cvtph_ps, _mm256_fmadd_ps, _mm256_setzero_ps,
    };

    let ((row, row_rest), (query, query_rest)) = (row.as_chunks::<32>(), query.as_chunks::<32>());
    let mut sums = [_mm256_setzero_ps(); 4];
    for (values, weights) in row.iter().zip(query) {
        let (values, weights): ([__m128i; 4], [__m256; 4]) =
            (bytemuck::cast(*values), bytemuck::cast(*weights));
        for lane in 0..4 {
            sums[lane] = _mm256_fmadd_ps(_mm256_cvtph_ps(values[lane]), weights[lane], sums[lane]);
        }
    }
    let sum = _mm256_add_ps(_mm256_add_ps(sums[0], sums[1]), _mm256_add_ps(sums[2], sums[3]));
    bytemuck::cast::<_, [f32; 8]>(sum).iter().sum::<f32>() + dot_portable(row_rest, query_rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dot_matches_f64_at_any_length() {
        let mut random = fastrand::Rng::with_seed(3);
        for length in [1, 31, 32, 33, 512, 1152] {
            let row: Vec<_> = (0..length).map(|_| f16::from_f32(random.f32() - 0.5)).collect();
            let query: Vec<_> = (0..length).map(|_| random.f32() - 0.5).collect();
            let exact: f64 = row.iter().zip(&query).map(|(a, &b)| a.to_f64() * f64::from(b)).sum();
            assert!((f64::from(dot(&row, &query)) - exact).abs() < 1e-5, "length {length}");
        }
    }
}
