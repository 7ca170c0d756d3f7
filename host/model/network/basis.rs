//! A rotation of the residual stream, which readies it for eight bits.
//!
//! A few channels of a trained stream are far larger than the rest, and a row's scale would have to fit those.
//! A rotation spreads each over all channels. It keeps lengths, and so the layernorms' factors, and it is folded
//! into every layer that writes or reads the stream.

use std::f32::consts::TAU;

use crate::vector::{add_multiple, dot, scale};

pub struct Basis {
    width: usize,
    /// The normal of a mirror that brings a row of ones back to itself. So a row with a mean of zero keeps that.
    mirror: Vec<f32>,
}

impl Basis {
    pub fn new(width: usize) -> Self {
        let mut mirror = vec![1.0; width];
        spread(&mut mirror, width);
        mirror.iter_mut().for_each(|value| *value -= 1.0);
        let length = dot(&mirror, &mirror).sqrt();
        scale(&mut mirror, length.recip());
        Self { width, mirror }
    }

    /// Rotates each column of a row-major matrix that has a row for each channel. A vector is one column.
    pub fn rotate(&self, values: &mut [f32]) {
        spread(values, self.width);
        let mut along = vec![0.0; values.len() / self.width];
        for (row, &normal) in values.chunks(along.len()).zip(&self.mirror) {
            add_multiple(&mut along, normal, row);
        }
        for (row, normal) in values.chunks_mut(along.len()).zip(&self.mirror) {
            add_multiple(row, -2.0 * normal, &along);
        }
    }
}

/// An orthogonal transform in which every channel has about the same share in every other: scattered signs,
/// Hadamard's transform within blocks of a power of two, and Hartley's across the blocks.
fn spread(values: &mut [f32], width: usize) {
    let (columns, blocks) = (values.len() / width, width >> width.trailing_zeros());
    for (channel, row) in (1u32..).zip(values.chunks_mut(columns)) {
        if channel.wrapping_mul(channel).wrapping_mul(0x9e37_79b9) >> 31 == 1 {
            row.iter_mut().for_each(|value| *value = -*value);
        }
    }
    for level in 0..width.trailing_zeros() {
        for pair in values.chunks_mut(2 * (columns << level)) {
            let (low, high) = pair.split_at_mut(columns << level);
            low.iter_mut().zip(high).for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
        }
    }
    let (before, block) = (values.to_vec(), values.len() / blocks);
    values.fill(0.0);
    for (to, sums) in values.chunks_mut(block).enumerate() {
        for (from, terms) in before.chunks(block).enumerate() {
            let (sine, cosine) = (TAU * (to * from % blocks) as f32 / blocks as f32).sin_cos();
            add_multiple(sums, (sine + cosine) / (width as f32).sqrt(), terms);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_lengths_and_means_and_spreads_every_channel() {
        for width in [16, 48, 768, 1152] {
            let mut matrix =
                Vec::from_iter((0..width * width).map(|index| f32::from(index % (width + 1) == 0)));
            Basis::new(width).rotate(&mut matrix);
            let rows = Vec::from_iter(matrix.chunks(width));
            for (index, row) in rows.iter().enumerate() {
                assert!(
                    (dot(row, row) - 1.0).abs() < 1e-4 && dot(row, rows[(index + 7) % width]).abs() < 1e-4
                );
                assert!((row.iter().sum::<f32>() - 1.0).abs() < 1e-3, "row {index} of {width}");
                assert!(
                    row.iter().all(|value| value.abs() < 4.0 / (width as f32).sqrt()),
                    "row {index} of {width}"
                );
            }
        }
    }
}
