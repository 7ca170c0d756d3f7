//! CLIP's ResNet, from pixels to tokens.
//!
//! A feature map is a matrix with a row of channels for each pixel, so a 1x1 convolution is a plain matmul.
//! Each batch norm is folded into its convolution, and each ReLU and residual runs in an epilogue.

use rayon::prelude::*;

use super::fold::Dense;
use crate::Activation::{Identity, Relu};
use crate::Result;
use crate::backend::{Backend, Grids, Linear, MapSize, NO_ROW, Window};
use crate::model::description::{BottleneckWeights, ConvolutionWeights, ResNetWeights};

const HALVING: MapSize = MapSize { height: 2, width: 2 };

pub struct ResNet<B: Backend> {
    side: usize,
    /// The windows of the first convolution, whose three channels are too few for a convolution's loads.
    window: Window,
    stem: [Linear<B>; 3],
    blocks: Vec<Bottleneck<B>>,
}

struct Bottleneck<B: Backend> {
    narrow: Linear<B>,
    mix: Linear<B>,
    halves: bool,
    widen: Linear<B>,
    shortcut: Option<Linear<B>>,
}

/// A ResNet's part of a workspace.
pub struct FeatureMaps<B: Backend> {
    /// They take turns.
    maps: [B::Matrix; 3],
    /// The [`Grids`] of the first convolution's output.
    starts: B::Indices,
    across: B::Indices,
    /// For each token, its row among the images' means, or in the last map.
    mean_rows: B::Indices,
    pixel_rows: B::Indices,
}

impl ResNetWeights {
    /// The elements of one image's largest map: the stem's last, or its pixels' windows.
    pub(super) fn map_elements(&self) -> usize {
        (self.side / 2).pow(2) * self.stem[2].layer.outputs().max(self.window().padded_len())
    }

    fn window(&self) -> Window {
        let [scale, shift] =
            [self.normalisation.scale, self.normalisation.shift].map(|all| all.map(|x| x as f32));
        Window { side: 3, stride: 2, padding: 1, scale, shift }
    }
}

impl<B: Backend> FeatureMaps<B> {
    /// Room for batches of up to so many `images`.
    pub fn reserve(
        backend: &B,
        transfers: &mut B::Transfers,
        weights: &ResNetWeights,
        images: usize,
    ) -> Result<Self> {
        let map = || backend.reserve_matrix(images * weights.map_elements());
        let maps = [map()?, map()?, map()?];
        let mut indices = |values: Vec<u32>| {
            let mut indices = backend.reserve_indices(values.len())?;
            backend.write_indices(transfers, &values, &mut indices).map(|()| indices)
        };
        let (images, across) = (images as u32, weights.side as u32 / 2);
        let pixels = (weights.side / ResNetWeights::REDUCTION).pow(2) as u32;
        let tokens =
            || (0..images).flat_map(|image| (0..=pixels).map(move |token| (image, token.checked_sub(1))));
        Ok(Self {
            maps,
            starts: indices((0..=images).map(|image| image * across * across).collect())?,
            across: indices(vec![across; images as usize])?,
            mean_rows: indices(tokens().map(|(image, pixel)| pixel.map_or(image, |_| NO_ROW)).collect())?,
            pixel_rows: indices(
                tokens().map(|(image, pixel)| pixel.map_or(NO_ROW, |pixel| image * pixels + pixel)).collect(),
            )?,
        })
    }
}

impl<B: Backend> ResNet<B> {
    pub fn load(backend: &B, weights: &ResNetWeights, epsilon: f32) -> Result<Self> {
        let fold = |convolution: &ConvolutionWeights| Dense::convolution(convolution, epsilon);
        let load = |convolution: &ConvolutionWeights| fold(convolution).upload(backend);
        let blocks =
            weights.blocks.par_iter().map(|BottleneckWeights { narrow, mix, halves, widen, shortcut }| {
                let shortcut = shortcut.as_ref().map(load).transpose()?;
                Ok(Bottleneck {
                    narrow: load(narrow)?,
                    mix: load(mix)?,
                    halves: *halves,
                    widen: load(widen)?,
                    shortcut,
                })
            });
        let [first, second, third] = &weights.stem;
        Ok(Self {
            side: weights.side,
            window: weights.window(),
            stem: [fold(first).with_aligned_inputs().upload(backend)?, load(second)?, load(third)?],
            blocks: blocks.collect::<Result<_>>()?,
        })
    }

    /// For each image, a row for the mean of its last map, then one for each of that map's pixels.
    pub fn forward(
        &self,
        backend: &B,
        pixels: &B::Pixels,
        images: usize,
        FeatureMaps { maps, starts, across, mean_rows, pixel_rows }: &mut FeatureMaps<B>,
        tokens: &mut B::Matrix,
    ) -> Result<()> {
        let [mut x, mut branch, mut spare] = maps.each_mut();
        let mut size = MapSize::square(self.side / 2);
        let grids =
            Grids { images, starts, across, cells: images * size.pixels(), most_cells: size.pixels() };
        backend.unroll_pixels(pixels, &grids, &self.window, spare)?;
        backend.linear(spare, &self.stem[0], Relu, None, branch)?;
        backend.convolve(branch, size, &self.stem[1], spare)?;
        backend.convolve(spare, size, &self.stem[2], branch)?;
        backend.average_pool(branch, size, HALVING, x)?;
        size = size.over(HALVING);

        for block in &self.blocks {
            backend.linear(x, &block.narrow, Relu, None, spare)?;
            backend.convolve(spare, size, &block.mix, branch)?;
            if block.halves {
                for map in [&mut branch, &mut x] {
                    backend.average_pool(map, size, HALVING, spare)?;
                    std::mem::swap(map, &mut spare);
                }
                size = size.over(HALVING);
            }
            if let Some(shortcut) = &block.shortcut {
                backend.linear(x, shortcut, Identity, None, spare)?;
                std::mem::swap(&mut x, &mut spare);
            }
            backend.add_linear_rectified(branch, &block.widen, x)?;
        }

        backend.average_pool(x, size, size, spare)?;
        backend.gather(images * (1 + size.pixels()), (x, pixel_rows), Some((spare, mean_rows)), tokens)
    }
}
