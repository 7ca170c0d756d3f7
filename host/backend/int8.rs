//! A linear layer whose weights are signed bytes.

use gpu::quantise::LARGEST;
use half::f16;

/// The inputs of such a layer are a multiple of this: the bytes in one 128-bit load.
pub const INT8_ALIGNMENT: usize = 16;

/// The layer on the host, on its way to a back end.
pub struct Int8Layer {
    pub inputs: usize,
    /// `[outputs, inputs]`
    pub weight: Vec<i8>,
    /// For each output, what a byte of its weights stands for, and its bias.
    pub scales_and_biases: Vec<[f16; 2]>,
}

impl Int8Layer {
    /// Rounds each output's row of `weight` by a scale of its own.
    pub fn round(weight: &[f32], bias: &[f32]) -> Self {
        let inputs = weight.len() / bias.len();
        let mut layer =
            Self { inputs, weight: Vec::with_capacity(weight.len()), scales_and_biases: Vec::new() };
        for (row, &bias) in weight.chunks(inputs).zip(bias) {
            // In this order of floats, a NaN is the largest, and so makes the output one too.
            let largest = row.iter().map(|value| value.abs()).max_by(f32::total_cmp).unwrap_or(0.0);
            // The next f16 up, so that no byte is too large, and none is divided by zero.
            let nearest = f16::from_f32(largest / LARGEST);
            let scale = if nearest.is_finite() { f16::from_bits(nearest.to_bits() + 1) } else { nearest };
            let factor = scale.to_f32().recip();
            layer.weight.extend(row.iter().map(|value| (value * factor).round_ties_even() as i8));
            layer.scales_and_biases.push([scale, f16::from_f32(bias)]);
        }
        layer
    }
}
