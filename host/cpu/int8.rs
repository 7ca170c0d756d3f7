//! Eight bits, played in f32. It is no quicker, but rounds as a GPU does, so that a store can be used anywhere.

use gpu::quantise::{LARGEST, LEAST_RANGE};

use super::{Cpu, Matrix};
use crate::backend::{Int8Layer, Linear, Stream};

/// The values that a layer's bytes stand for.
pub fn widen(Int8Layer { inputs, weight, scales_and_biases }: &Int8Layer) -> Linear<Cpu> {
    let rows = weight.chunks(*inputs).zip(scales_and_biases);
    let values = rows.flat_map(|(row, [scale, _])| {
        let scale = scale.to_f32();
        row.iter().map(move |&byte| f32::from(byte) * scale)
    });
    Linear {
        weight: Matrix::in_panels(scales_and_biases.len(), *inputs, &Vec::from_iter(values)),
        bias: scales_and_biases.iter().map(|[_, bias]| bias.to_f32()).collect(),
    }
}

/// Moves each value to the nearest that a byte of its row can stand for.
pub fn round(Stream { values, squares }: &Stream<Cpu>, out: &mut Stream<Cpu>) {
    out.squares[..values.rows()].copy_from_slice(&squares[..values.rows()]);
    out.values.fill_rows(values.rows(), values.columns(), |index, row| {
        let step =
            values.row(index).iter().fold(LEAST_RANGE, |largest, value| value.abs().max(largest)) / LARGEST;
        row.iter_mut()
            .zip(values.row(index))
            .for_each(|(out, value)| *out = (value / step).round_ties_even() * step);
    });
}
