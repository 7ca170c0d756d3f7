//! Exact search: every row is scored, on all cores, straight from the mapped files.

use half::f16;
use rayon::prelude::*;

use super::Store;
use super::part::{ALL_PARTS, IMAGES, METADATA, Part};
use super::row::Row;
use crate::Result;

/// The rows that one thread scores at a time.
const CHUNK_ROWS: usize = 1024;

struct Candidate {
    cosine: f32,
    part: u64,
    row: usize,
}

impl Store {
    /// The `top` images nearest to `query`, which has unit length. Ties keep the store's order.
    pub(crate) fn search(&self, query: &[f32], top: usize) -> Result<Vec<(Row, f32)>> {
        assert_eq!(query.len(), self.model().dimensions);
        loop {
            let before = self.numbers(METADATA, &ALL_PARTS)?;
            let hits = self.parts(&ALL_PARTS).and_then(|parts| self.search_parts(&parts, query, top));
            // `index` may have replaced a part under us.
            if hits.is_ok() || self.numbers(METADATA, &ALL_PARTS)? == before {
                return hits;
            }
        }
    }

    fn search_parts(&self, parts: &[Part], query: &[f32], top: usize) -> Result<Vec<(Row, f32)>> {
        let (mut best, mut threshold) = (Vec::new(), f32::NEG_INFINITY);
        for part in parts {
            let matrix = self.matrix(IMAGES, part)?;
            let mut cosines = vec![0.0; part.rows];
            (cosines.par_chunks_mut(CHUNK_ROWS), matrix.values().par_chunks(CHUNK_ROWS * query.len()))
                .into_par_iter()
                .for_each(|(cosines, rows)| score(rows, query, cosines));

            let contenders = cosines.into_iter().enumerate().filter(|&(_, cosine)| cosine > threshold);
            best.extend(contenders.map(|(row, cosine)| Candidate { cosine, part: part.number, row }));
            if best.len() > top {
                let order = |a: &Candidate, b: &Candidate| {
                    b.cosine.total_cmp(&a.cosine).then((a.part, a.row).cmp(&(b.part, b.row)))
                };
                threshold = best.select_nth_unstable_by(top, order).1.cosine;
                best.truncate(top);
            }
        }

        best.sort_unstable_by_key(|candidate| (candidate.part, candidate.row));
        let mut hits = Vec::new();
        for in_part in best.chunk_by(|a, b| a.part == b.part) {
            let indices: Vec<_> = in_part.iter().map(|candidate| candidate.row).collect();
            let rows = self.table(in_part[0].part)?.select(&indices)?;
            hits.extend(rows.into_iter().zip(in_part).map(|(row, found)| (row, found.cosine)));
        }
        hits.sort_by(|a, b| b.1.total_cmp(&a.1));
        Ok(hits)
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
