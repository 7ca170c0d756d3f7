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

pub fn pool(x: &Matrix, tokens: usize, heads: usize, width: usize, out: &mut Matrix) {
    let size = width / heads;
    let one_row_each: Vec<usize> = (0..=x.rows() / tokens).collect();
    out.fill_tiles(&one_row_each, width, size, |tile, scores| {
        let (_, head) = tile.extent();
        for (sequence, out) in tile.into_rows() {
            let rows = sequence * tokens..(sequence + 1) * tokens;
            scores.clear();
            scores.extend(rows.clone().map(|row| x.row(row)[width + head.start / size]));
            softmax(scores);
            multiply(Operand::row_major(scores, 1, tokens, tokens), x.block(rows, head.clone()), 1.0, out);
        }
    });
}
