//! Arithmetic on weights, done once in f32 at load, so that a forward pass need not do it.

use gpu::arch::f32_to_fp8;
use gpu::element::Fp8;
use half::f16;

use super::basis::Basis;
use super::rounding::{Rounding, scale_of};
use crate::Result;
use crate::backend::{Backend, Fp8Layer, Int8Layer, Linear, Norm};
use crate::model::description::{ConvolutionWeights, LinearWeights, NormWeights, Normalisation};
use crate::vector::{add, add_multiple, dot, scale};

/// Rows of this many f16 values fill the GPU's 128-bit loads.
pub const ALIGNMENT: usize = 8;
/// An MLP's hidden rows are padded to whole cache lines of f16, or each of TMA's reads would straddle two.
pub const MLP_ALIGNMENT: usize = 64;

/// A linear layer on the host: a row of `weight` for each output.
pub struct Dense {
    inputs: usize,
    weight: Vec<f32>,
    bias: Vec<f32>,
}

impl Dense {
    pub fn read(layer: &LinearWeights) -> Self {
        Self::stack(std::slice::from_ref(layer))
    }

    /// A layer that changes nothing.
    pub fn identity(width: usize) -> Self {
        let weight = (0..width * width).map(|index| f32::from(index % (width + 1) == 0)).collect();
        Self { inputs: width, weight, bias: vec![0.0; width] }
    }

    /// A convolution and its batch norm, `γ(y - mean) / √(variance + epsilon) + β`, as one layer whose inputs
    /// are in (y, x, channel) order.
    pub fn convolution(weights: &ConvolutionWeights, epsilon: f32) -> Self {
        let ConvolutionWeights { channels, layer, norm, mean, variance } = weights;
        let (gamma, variance) = (norm.gamma.values(), variance.values());
        let factors =
            gamma.iter().zip(&*variance).map(|(gamma, variance)| gamma / (variance + epsilon).sqrt());
        let mut dense = Self::read(layer).channels_last(*channels);
        dense.bias.iter_mut().zip(&*mean.values()).for_each(|(bias, mean)| *bias -= mean);
        dense = dense.scaled(&Vec::from_iter(factors));
        add(&mut dense.bias, &norm.beta.values());
        dense
    }

    /// Takes in a factor on each output.
    pub fn scaled(mut self, factors: &[f32]) -> Self {
        for ((row, bias), &factor) in self.weight.chunks_mut(self.inputs).zip(&mut self.bias).zip(factors) {
            scale(row, factor);
            *bias *= factor;
        }
        self
    }

    /// One layer that gives the outputs of all of `layers`, which have the same inputs.
    pub fn stack(layers: &[LinearWeights]) -> Self {
        let inputs = layers[0].inputs;
        let weights: Vec<_> = layers.iter().map(|layer| layer.weight.values()).collect();
        let biases = layers.iter().zip(&weights).flat_map(|(layer, weight)| match &layer.bias {
            Some(bias) => bias.values().into_owned(),
            None => vec![0.0; weight.len() / inputs],
        });
        Self { inputs, bias: biases.collect(), weight: weights.concat() }
    }

    /// Takes in a layernorm's scale and shift: `W(γx + β) + b = (Wγ)x + (Wβ + b)`.
    pub fn after_norm(self, norm: &NormWeights) -> Self {
        self.after_scaling(&norm.gamma.values(), &norm.beta.values())
    }

    fn after_scaling(mut self, scale: &[f32], shift: &[f32]) -> Self {
        for (row, bias) in self.weight.chunks_mut(self.inputs).zip(&mut self.bias) {
            *bias += dot(row, shift);
            row.iter_mut().zip(scale).for_each(|(weight, scale)| *weight *= scale);
        }
        self
    }

    /// Turns inputs in (channel, y, x) order into (y, x, channel) order.
    pub fn channels_last(mut self, channels: usize) -> Self {
        let pixels = self.inputs / channels;
        for row in self.weight.chunks_mut(self.inputs) {
            let planes = row.to_vec();
            for (index, weight) in row.iter_mut().enumerate() {
                *weight = planes[index % channels * pixels + index / channels];
            }
        }
        self
    }

    /// Takes in the pixels' normalisation, so that an input is `(byte - 128) / 128`, which f16 holds exactly.
    pub fn on_bytes(self, Normalisation { scale, shift }: &Normalisation) -> Self {
        let pixels = self.inputs / 3;
        let shift = [0, 1, 2].map(|channel| (128.0 * scale[channel] + shift[channel]) as f32);
        let scale = scale.map(|scale| (128.0 * scale) as f32);
        self.after_scaling(&scale.repeat(pixels), &shift.repeat(pixels))
    }

    /// Takes the mean over the outputs out of them, for a layer that adds to the stream.
    pub fn centred(mut self) -> Self {
        let outputs = self.bias.len() as f32;
        let mut sums = vec![0.0; self.inputs];
        for row in self.weight.chunks(self.inputs) {
            sums.iter_mut().zip(row).for_each(|(sum, weight)| *sum += weight);
        }
        let means: Vec<f32> = sums.iter().map(|sum| sum / outputs).collect();
        for row in self.weight.chunks_mut(self.inputs) {
            row.iter_mut().zip(&means).for_each(|(weight, mean)| *weight -= mean);
        }
        let mean = self.bias.iter().sum::<f32>() / outputs;
        self.bias.iter_mut().for_each(|bias| *bias -= mean);
        self
    }

    /// Has it read a stream that is in this basis, if there is one.
    pub fn reading(mut self, basis: Option<&Basis>) -> Self {
        if let Some(basis) = basis {
            self.weight.chunks_mut(self.inputs).for_each(|row| basis.rotate(row));
        }
        self
    }

    /// Has it write to a stream that is in this basis, if there is one.
    pub fn writing(mut self, basis: Option<&Basis>) -> Self {
        if let Some(basis) = basis {
            basis.rotate(&mut self.weight);
            basis.rotate(&mut self.bias);
        }
        self
    }

    /// Turns an attention layer's Q, K and V into V and one score for each head, for a query that is
    /// always `probe`. A score is `q · (Kx + b) / √size`, which is linear in `x`.
    pub fn probed(self, probe: &[f32], heads: usize) -> Self {
        let width = self.inputs;
        let size = width / heads;
        let (queries, rest) = self.weight.split_at(width * width);
        let (keys, values) = rest.split_at(width * width);
        let mut scores = vec![0.0; heads * width];
        for (index, (query, key)) in queries.chunks(width).zip(keys.chunks(width)).enumerate() {
            let factor = (dot(query, probe) + self.bias[index]) / (size as f32).sqrt();
            add_multiple(&mut scores[index / size * width..][..width], factor, key);
        }
        // The keys' bias adds the same to every token's score, which a softmax ignores.
        let bias = [&self.bias[2 * width..], &vec![0.0; heads]].concat();
        Self { inputs: width, weight: [values, &scores].concat(), bias }
    }

    /// Adds outputs of zero, up to a multiple of [`ALIGNMENT`].
    pub fn with_aligned_outputs(self) -> Self {
        let outputs = self.bias.len().next_multiple_of(ALIGNMENT);
        self.with_outputs(outputs)
    }

    /// Adds outputs of zero, up to so many in all.
    pub fn with_outputs(mut self, outputs: usize) -> Self {
        self.weight.resize(outputs * self.inputs, 0.0);
        self.bias.resize(outputs, 0.0);
        self
    }

    /// Adds inputs that it ignores, to follow a layer [with aligned outputs](Self::with_aligned_outputs).
    pub fn with_aligned_inputs(self) -> Self {
        let inputs = self.inputs.next_multiple_of(ALIGNMENT);
        self.with_inputs(inputs)
    }

    /// Adds inputs that it ignores, up to so many in all.
    pub fn with_inputs(mut self, inputs: usize) -> Self {
        let padding = vec![0.0; inputs - self.inputs];
        if !padding.is_empty() {
            self.weight = self.weight.chunks(self.inputs).flat_map(|row| [row, &padding].concat()).collect();
            self.inputs += padding.len();
        }
        self
    }

    /// A bound on its outputs' magnitudes, if it reads through a folded layernorm: an input is then no longer than
    /// the root of its width.
    pub fn reach(&self) -> f32 {
        let reach = |(row, bias): (&[f32], &f32)| (self.inputs as f32 * dot(row, row)).sqrt() + bias.abs();
        self.weight.chunks(self.inputs).zip(&self.bias).map(reach).fold(1.0, f32::max)
    }

    /// Rounds it to FP8, for inputs whose magnitudes are at most `reach`.
    pub fn in_fp8(&self, reach: f32) -> Fp8Layer {
        let input_scale = Fp8::LARGEST / reach;
        let (mut weight, mut scales_and_biases) = (Vec::with_capacity(self.weight.len()), Vec::new());
        for (row, &bias) in self.weight.chunks(self.inputs).zip(&self.bias) {
            // A column's scale also undoes the inputs'.
            let scale = scale_of(row, Fp8::LARGEST * input_scale);
            let factor = (scale.to_f32() * input_scale).recip();
            weight.extend(row.iter().map(|value| f32_to_fp8(value * factor) as i8));
            scales_and_biases.push([scale, f16::from_f32(bias)]);
        }
        Fp8Layer { bytes: Int8Layer { inputs: self.inputs, weight, scales_and_biases }, input_scale }
    }

    pub fn upload_int8<B: Backend>(self, backend: &B, rounding: &Rounding) -> Result<B::Int8Linear> {
        backend.int8_layer(&rounding.layer(&self.weight, &self.bias))
    }

    pub fn upload<B: Backend>(self, backend: &B) -> Result<Linear<B>> {
        let weight = backend.weights(self.bias.len(), self.inputs, &self.weight)?;
        Ok(Linear { weight, bias: backend.floats(&self.bias)? })
    }
}

/// A layernorm that cannot be folded, because something other than a linear layer reads it.
pub fn upload_norm<B: Backend>(backend: &B, norm: &NormWeights, epsilon: f32) -> Result<Norm<B>> {
    Ok(Norm {
        gamma: backend.floats(&norm.gamma.values())?,
        beta: backend.floats(&norm.beta.values())?,
        epsilon,
    })
}
