//! Inference batch norm.

use crate::Result;
use crate::cuda::{Float, Gpu, Grid, Layout, Tensor};
use gpu::batch_norm::{self, DEPTH};
use gpu::divisor::Divisor;
use gpu::vector::len_for;

const THREADS: u32 = 128;

/// What a trained batch norm holds. Each tensor has a value for each channel.
#[derive(Clone, Copy, Debug)]
pub struct BatchNorm<'a> {
    /// The running mean.
    pub mean: &'a Tensor<f32>,
    /// The running variance.
    pub variance: &'a Tensor<f32>,
    /// The scale.
    pub gamma: &'a Tensor<f32>,
    /// The bias.
    pub beta: &'a Tensor<f32>,
    /// Added to the variance.
    pub epsilon: f32,
}

impl Gpu {
    /// `out = (x - mean) / sqrt(variance + epsilon) * gamma + beta`, for any number of spatial axes.
    pub fn batch_norm<T: Float>(
        &self,
        x: &Tensor<T>,
        layout: Layout,
        norm: BatchNorm,
        out: &mut Tensor<T>,
    ) -> Result<()> {
        let (images, spatial, channels) = layout.split("batch_norm: x", x.shape())?;
        out.expect_shape("batch_norm: out", x.shape())?;
        let statistic = |role: &str, tensor: &Tensor<f32>| {
            tensor.expect_shape(role, &[channels]).and_then(|()| self.view(tensor))
        };
        let pixels: usize = spatial.iter().product();
        let (rows, plane) = match layout {
            Layout::ChannelsFirst => (images as u32, pixels as u32),
            Layout::ChannelsLast => ((images * pixels) as u32, 1),
        };
        let width = channels as u32 * plane;
        let p = batch_norm::BatchNorm {
            x: self.view(x)?,
            rows,
            width: Divisor::new(width),
            plane: Divisor::new(plane),
            mean: statistic("batch_norm: mean", norm.mean)?,
            variance: statistic("batch_norm: variance", norm.variance)?,
            gamma: statistic("batch_norm: gamma", norm.gamma)?,
            beta: statistic("batch_norm: beta", norm.beta)?,
            epsilon: norm.epsilon,
            out: self.view(out)?,
        };
        let blocks = (rows.div_ceil(DEPTH) * width).div_ceil(THREADS * len_for::<T>(width));
        // SAFETY: the shapes agree, and each thread writes its own vectors.
        unsafe { self.launch(batch_norm::batch_norm(), Grid::new(blocks, THREADS).moving(2 * x.bytes()), &p) }
    }
}
