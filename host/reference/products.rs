//! Matmul, convolution, attention and the activations.

use super::softmax;
use crate::Activation;
use std::f64::consts::PI;

fn inner(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// `a[m, k] x b[n, k]ᵀ`
pub fn matmul(a: &[f64], b: &[f64], [m, n, k]: [usize; 3]) -> Vec<f64> {
    (0..m * n).map(|i| inner(&a[i / n * k..][..k], &b[i % n * k..][..k])).collect()
}

/// One value's activation.
pub fn activate(activation: Activation, x: f64) -> f64 {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    match activation {
        Activation::Identity => x,
        Activation::Relu if x < 0.0 => 0.0,
        Activation::Relu => x,
        Activation::Sigmoid => sigmoid(x),
        Activation::Tanh => x.tanh(),
        Activation::Gelu => x * normal_cdf(x),
        Activation::GeluTanh => x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0,
        Activation::QuickGelu => x * sigmoid(1.702 * x),
        Activation::Swish => x * sigmoid(x),
        _ => unimplemented!("{activation:?} has no reference"),
    }
}

/// `1/2 + φ(x) (x + x³/3 + x⁵/15 + ...)`. Past 9 deviations, what is left is below f64's precision.
fn normal_cdf(x: f64) -> f64 {
    let x = x.clamp(-9.0, 9.0);
    let (mut series, mut term, mut power) = (0.0, x, 1.0);
    while term.abs() > 1e-17 * f64::abs(series) {
        series += term;
        power += 2.0;
        term *= x * x / power;
    }
    0.5 + series * (-x * x / 2.0).exp() / (2.0 * PI).sqrt()
}

/// One spatial axis of a convolution.
#[derive(Clone, Copy, Debug)]
pub struct ConvAxis {
    /// Positions in the input.
    pub size: usize,
    /// Positions in the window.
    pub taps: usize,
    /// From one window to the next.
    pub stride: usize,
    /// Zeros at both ends.
    pub padding: usize,
    /// From one tap to the next.
    pub dilation: usize,
}

/// A channels-last convolution of any rank.
#[derive(Clone, Debug)]
pub struct Conv {
    /// In the batch.
    pub images: usize,
    /// Outermost first.
    pub axes: Vec<ConvAxis>,
    /// Channels, of all groups together.
    pub inputs: usize,
    /// Channels, of all groups together.
    pub outputs: usize,
    /// How many separate convolutions the channels fall into.
    pub groups: usize,
}

impl ConvAxis {
    fn outputs(&self) -> usize {
        (self.size + 2 * self.padding - (self.taps - 1) * self.dilation - 1) / self.stride + 1
    }
}

impl Conv {
    /// `[images, positions.., inputs]`
    pub fn input_shape(&self) -> Vec<usize> {
        [vec![self.images], self.each(|axis| axis.size), vec![self.inputs]].concat()
    }

    /// `[outputs, taps.., inputs / groups]`
    pub fn weight_shape(&self) -> Vec<usize> {
        [vec![self.outputs], self.each(|axis| axis.taps), vec![self.inputs / self.groups]].concat()
    }

    /// `[images, output positions.., outputs]`
    pub fn output_shape(&self) -> Vec<usize> {
        [vec![self.images], self.each(ConvAxis::outputs), vec![self.outputs]].concat()
    }

    /// The products in each sum.
    pub fn depth(&self) -> usize {
        self.weight_shape()[1..].iter().product()
    }

    /// The same window, as the launcher takes it.
    pub fn convolution(&self) -> crate::cuda::Convolution {
        crate::cuda::Convolution::new()
            .stride(&self.each(|axis| axis.stride))
            .padding(&self.each(|axis| axis.padding))
            .dilation(&self.each(|axis| axis.dilation))
            .groups(self.groups)
    }

    /// The sums, before any bias or activation.
    pub fn apply(&self, input: &[f64], weights: &[f64]) -> Vec<f64> {
        let (channels, depth) = (self.inputs / self.groups, self.depth());
        let (positions, taps) =
            (indices(&self.each(ConvAxis::outputs)), indices(&self.each(|axis| axis.taps)));
        let mut out = vec![0.0; self.output_shape().iter().product()];
        for (row, sums) in out.chunks_mut(self.outputs.max(1)).enumerate() {
            let (image, position) = (row / positions.len(), &positions[row % positions.len()]);
            for (t, tap) in taps.iter().enumerate() {
                let Some(pixel) = self.pixel(image, position, tap) else { continue };
                for (output, sum) in sums.iter_mut().enumerate() {
                    let group = output / (self.outputs / self.groups);
                    let under = &input[pixel * self.inputs + group * channels..][..channels];
                    *sum += inner(under, &weights[output * depth + t * channels..][..channels]);
                }
            }
        }
        out
    }

    /// Which of the batch's pixels is under a tap of the window at `position`. In the padding, none is.
    fn pixel(&self, image: usize, position: &[usize], tap: &[usize]) -> Option<usize> {
        self.axes.iter().enumerate().try_fold(image, |outer, (i, axis)| {
            let place = (position[i] * axis.stride + tap[i] * axis.dilation).checked_sub(axis.padding)?;
            (place < axis.size).then_some(outer * axis.size + place)
        })
    }

    fn each(&self, value: impl Fn(&ConvAxis) -> usize) -> Vec<usize> {
        self.axes.iter().map(value).collect()
    }
}

/// Every index into `shape`, in row-major order.
fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |outer, &size| {
        outer.iter().flat_map(|outer| (0..size).map(|i| [&outer[..], &[i]].concat())).collect()
    })
}

/// Self-attention of one sequence, from `[tokens, 3, heads, head_size]` to `[tokens, heads, head_size]`.
pub fn attention(qkv: &[f64], heads: usize, head_size: usize, causal: bool) -> Vec<f64> {
    let tokens = qkv.len() / (3 * heads * head_size);
    let mut out = vec![0.0; qkv.len() / 3];
    for (i, result) in out.chunks_mut(head_size).enumerate() {
        let (token, head) = (i / heads, i % heads);
        let part =
            |token: usize, part: usize| &qkv[((token * 3 + part) * heads + head) * head_size..][..head_size];
        let keys = if causal { token + 1 } else { tokens };
        let score = |key| inner(part(token, 0), part(key, 1)) / (head_size as f64).sqrt();
        for (key, weight) in softmax(&(0..keys).map(score).collect::<Vec<_>>(), keys).into_iter().enumerate()
        {
            result.iter_mut().zip(part(key, 2)).for_each(|(sum, value)| *sum += weight * value);
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn activations_agree_with_pytorch() {
        // torch.nn.functional in f64, at -2.5 and at 0.75.
        let expected = [
            [-2.5, 0.75],
            [0.0, 0.75],
            [0.075858180021, 0.679178699175],
            [-0.986614298151, 0.635148952387],
            [-0.015524163314, 0.580029485717],
            [-0.01508426609, 0.579960555166],
            [-0.034986165049, 0.586390057535],
            [-0.189645450053, 0.509384024382],
        ];
        for (&activation, values) in Activation::ALL.iter().zip(expected) {
            for (x, value) in [-2.5, 0.75].into_iter().zip(values) {
                assert!((activate(activation, x) - value).abs() < 1e-11, "{activation:?} of {x}");
            }
        }
        assert_eq!(expected.len(), Activation::ALL.len());
    }

    #[test]
    fn convolution_agrees_with_pytorch() {
        // conv2d in f64, of 0, 1, 2.. with 0, 1, 2.., both counted in channels-last order.
        let axes = vec![
            ConvAxis { size: 3, taps: 2, stride: 2, padding: 1, dilation: 1 },
            ConvAxis { size: 4, taps: 2, stride: 1, padding: 0, dilation: 2 },
        ];
        let conv = Conv { images: 1, axes, inputs: 4, outputs: 2, groups: 2 };
        let count = |n: u32| (0..n).map(f64::from).collect::<Vec<_>>();
        assert_eq!(
            conv.apply(&count(48), &count(16)),
            [116.0, 368.0, 204.0, 584.0, 960.0, 2968.0, 1072.0, 3336.0]
        );
    }
}
