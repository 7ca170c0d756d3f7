//! Attention: a task for each head of each sequence, whose scores stay in that thread's cache.

use super::matmul::{Operand, multiply};
use super::matrix::Matrix;
use crate::vector::softmax;

pub fn attend(qkv: &Matrix, starts: &[usize], heads: usize, causal: bool, out: &mut Matrix) {
    let width = qkv.columns() / 3;
    let size = width / heads;
    out.fill_tiles(starts, width, size, |tile, buffer| {
        let (rows, head) = tile.extent();
        let tokens = rows.len();
        let [queries, keys, values] =
            [0, width, 2 * width].map(|part| qkv.block(rows.clone(), part + head.start..part + head.end));
        buffer.resize(tokens * (tokens + size), 0.0);
        let (scores, attended) = buffer.split_at_mut(tokens * tokens);

        multiply(queries, keys.transposed(), (size as f32).sqrt().recip(), scores);
        for (query, scores) in scores.chunks_mut(tokens).enumerate() {
            let (seen, hidden) = scores.split_at_mut(if causal { query + 1 } else { tokens });
            softmax(seen);
            hidden.fill(0.0);
        }
        multiply(Operand::row_major(scores, tokens, tokens, tokens), values, 1.0, attended);
        tile.into_rows()
            .zip(attended.chunks(size))
            .for_each(|((_, out), attended)| out.copy_from_slice(attended));
    });
}

/// Gives the queries and the keys their rotary positions.
pub fn rotate(turns: &Matrix, qkv: &mut Matrix) {
    let width = qkv.columns() / 3;
    qkv.fill_rows(qkv.rows(), qkv.columns(), |index, row| {
        let turns = turns.row(index % turns.rows()).as_chunks().0.iter().cycle();
        for ([x, y], [cosine, sine]) in row[..2 * width].as_chunks_mut().0.iter_mut().zip(turns) {
            (*x, *y) = (*x * cosine - *y * sine, *x * sine + *y * cosine);
        }
    });
}

pub fn pool(x: &Matrix, starts: &[usize], heads: usize, width: usize, out: &mut Matrix) {
    let size = width / heads;
    let one_row_each: Vec<usize> = (0..starts.len()).collect();
    out.fill_tiles(&one_row_each, width, size, |tile, scores| {
        let (_, head) = tile.extent();
        for (sequence, out) in tile.into_rows() {
            let rows = starts[sequence]..starts[sequence + 1];
            let tokens = rows.len();
            scores.clear();
            scores.extend(rows.clone().map(|row| x.row(row)[width + head.start / size]));
            softmax(scores);
            multiply(Operand::row_major(scores, 1, tokens, tokens), x.block(rows, head.clone()), 1.0, out);
        }
    });
}
