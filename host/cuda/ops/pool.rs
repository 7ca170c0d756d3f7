//! Pooling with a sliding window.

use super::rows::check_block_size;
use crate::cuda::{Float, Gpu, Grid, Layout, Tensor};
use crate::{Error, Result};
use gpu::divisor::Divisor;
use gpu::pool::tiled::{Extent, Tiled, pool_tiled};
use gpu::pool::{Axis, Pool, direct, unrolled};
use gpu::vector::{full_len, len_for};

const THREADS: u32 = 256;
const MAX_PATCH: u64 = (Grid::PORTABLE_SHARED_BYTES / size_of::<f32>()) as u64;

/// A window that slides over images, and what is made of it. Pairs are `[down, across]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pooling {
    average: bool,
    window: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
}

impl Pooling {
    /// The maximum of windows that lie side by side. Padding never wins, and a NaN always does.
    pub fn max(window: [usize; 2]) -> Self {
        Self { average: false, window, stride: window, padding: [0; 2] }
    }

    /// The average of windows that lie side by side. Padding counts as zeros, as in PyTorch.
    pub fn average(window: [usize; 2]) -> Self {
        Self { average: true, ..Self::max(window) }
    }

    /// Sets the pixels from one window to the next.
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// Sets the padding at each end of each axis, which is less than the window.
    pub fn padding(self, padding: [usize; 2]) -> Self {
        Self { padding, ..self }
    }

    /// The shape of the output, for an input of this shape.
    pub fn output_shape(&self, input: &[usize], layout: Layout) -> Result<Vec<usize>> {
        let (images, [y, x], channels) = self.geometry(input, layout)?;
        let (height, width) = (y.output.get() as usize, x.output.get() as usize);
        Ok(match layout {
            Layout::ChannelsFirst => vec![images, channels, height, width],
            Layout::ChannelsLast => vec![images, height, width, channels],
        })
    }

    /// Checks the input's shape, and returns its images, its two axes and its channels.
    fn geometry(&self, input: &[usize], layout: Layout) -> Result<(usize, [Axis; 2], usize)> {
        let (images, &[height, width], channels) = layout.split("pool: x", input)? else {
            return Err(Error::Invalid(format!("pool: x has shape {input:?}, but needs 4 axes")));
        };
        Ok((images, [self.axis(0, height)?, self.axis(1, width)?], channels))
    }

    fn axis(&self, axis: usize, input: usize) -> Result<Axis> {
        let (window, stride, padding) = (self.window[axis], self.stride[axis], self.padding[axis]);
        let padded = input.saturating_add(padding.saturating_mul(2));
        let cause = if window == 0 || stride == 0 {
            "a window or a stride is 0".to_owned()
        } else if padding >= window {
            format!("a padding of {padding} would fill a window of {window}")
        } else if window > padded || input == 0 {
            format!("a window of {window} is larger than an input of {input} with a padding of {padding}")
        } else if padded > i32::MAX as usize {
            format!("a padded input of {padded} is past the index range")
        } else {
            let output = Divisor::new(((padded - window) / stride + 1) as u32);
            let [input, window, stride, padding] =
                [input, window, stride.min(padded), padding].map(|n| n as u32);
            return Ok(Axis { input, output, window, stride, padding });
        };
        Err(Error::Invalid(format!("pool: {cause}")))
    }
}

/// The rungs of [`gpu::pool`].
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolRung {
    Direct,
    Tiled,
    Unrolled,
}

impl PoolRung {
    /// Every rung, in the ladder's order.
    pub const ALL: [Self; 3] = [Self::Direct, Self::Tiled, Self::Unrolled];

    /// Short of unrolling, a tile pays only where there are no vectors and each input is read often.
    fn best<T>([y, x]: [Axis; 2], channels: u32) -> Self {
        let reads = y.window.div_ceil(y.stride).saturating_mul(x.window.div_ceil(x.stride));
        if unrolled_outputs::<T>([y, x], channels).is_some() {
            Self::Unrolled
        } else if len_for::<T>(channels) == 1 && reads > 4 && tile_and_patch([y, x], channels).is_some() {
            Self::Tiled
        } else {
            Self::Direct
        }
    }
}

/// How many outputs a thread of the unrolled rung writes, if that rung takes this shape.
fn unrolled_outputs<T>([y, x]: [Axis; 2], channels: u32) -> Option<u32> {
    let (fits, outputs) = match channels {
        1 => {
            let known = matches!((x.window, x.stride, x.padding), (2, 2, 0) | (3, 1 | 2, 1));
            (known && len_for::<T>(x.input) > 1, full_len::<T>() / x.stride)
        }
        _ => (matches!(x.window, 2 | 3) && len_for::<T>(channels) > 1, full_len::<T>()),
    };
    (fits && y.window == x.window).then_some(outputs)
}

/// About a thousand outputs, or fewer if their inputs would not fit in shared memory.
fn tile_and_patch([y, x]: [Axis; 2], channels: u32) -> Option<[[u32; 3]; 2]> {
    let (channels, side) = if channels >= 8 { (channels.min(16), 8) } else { (channels, 32) };
    let mut tile = [y.output.get().min(side), x.output.get().min(side), channels];
    loop {
        let patch = [(tile[0] - 1) * y.stride + y.window, (tile[1] - 1) * x.stride + x.window, tile[2]];
        if patch.iter().fold(1u64, |volume, &size| volume.saturating_mul(size.into())) <= MAX_PATCH {
            return Some([tile, patch]);
        }
        let longest = tile.iter_mut().max().filter(|size| **size > 1)?;
        *longest /= 2;
    }
}

impl Gpu {
    /// MaxPool2D or AvgPool2D. `out` has the shape that [`Pooling::output_shape`] gives.
    pub fn pool<T: Float>(
        &self,
        x: &Tensor<T>,
        layout: Layout,
        pooling: Pooling,
        out: &mut Tensor<T>,
    ) -> Result<()> {
        self.pool_by(None, x, layout, pooling, out)
    }

    /// Pooling on a given rung and block size, or the best. A rung refuses a shape that it cannot take.
    #[doc(hidden)]
    pub fn pool_by<T: Float>(
        &self,
        plan: Option<(PoolRung, u32)>,
        x: &Tensor<T>,
        layout: Layout,
        pooling: Pooling,
        out: &mut Tensor<T>,
    ) -> Result<()> {
        out.expect_shape("pool: out", &pooling.output_shape(x.shape(), layout)?)?;
        let (images, axes, channels) = pooling.geometry(x.shape(), layout)?;
        let (images, channels) = match layout {
            Layout::ChannelsFirst => ((images * channels) as u32, 1),
            Layout::ChannelsLast => (images as u32, channels as u32),
        };
        let p = Pool {
            input: self.view(x)?,
            y: axes[0],
            x: axes[1],
            channels: Divisor::new(channels),
            average: pooling.average,
            scale: if pooling.average { 1.0 / (axes[0].window as f32 * axes[1].window as f32) } else { 1.0 },
            out: self.view(out)?,
            len: out.len() as u32,
        };
        let (rung, threads) = plan.unwrap_or_else(|| (PoolRung::best::<T>(axes, channels), THREADS));
        check_block_size(threads)?;
        let grid = |blocks: u32| Grid::new(blocks, threads).moving(x.bytes() + out.bytes());
        let refusal = || Error::Invalid(format!("pool: the {rung:?} rung cannot take {pooling:?} on {x:?}"));
        let (kernel, outputs) = match rung {
            PoolRung::Direct => (direct::pool_direct(), len_for::<T>(channels)),
            PoolRung::Unrolled => (
                if channels == 1 {
                    unrolled::pool_unrolled_planes()
                } else {
                    unrolled::pool_unrolled_pixels()
                },
                unrolled_outputs::<T>(axes, channels).ok_or_else(refusal)?,
            ),
            PoolRung::Tiled => {
                let [tile, patch] = tile_and_patch(axes, channels.max(1)).ok_or_else(refusal)?;
                let sizes = [axes[0].output.get(), axes[1].output.get(), channels];
                let tiles: [u32; 3] = std::array::from_fn(|i| sizes[i].div_ceil(tile[i]));
                let blocks = images * tiles.iter().product::<u32>();
                let [tile, patch, tiles] = [tile, patch, tiles].map(|sizes| Extent(sizes.map(Divisor::new)));
                let grid = grid(blocks).shared(4 * patch.volume());
                // SAFETY: the shapes agree, the patch covers the tile's windows, and each block writes its tile.
                return unsafe { self.launch(pool_tiled(), grid, &Tiled { pool: p, tile, patch, tiles }) };
            }
        };
        // SAFETY: the shapes agree, vectors are aligned, and each thread writes its own outputs.
        unsafe { self.launch(kernel, grid(p.len.div_ceil(threads * outputs)), &p) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cuda::f16;

    fn best(pooling: Pooling, size: usize, channels: u32) -> PoolRung {
        PoolRung::best::<f16>([0, 1].map(|axis| pooling.axis(axis, size).unwrap()), channels)
    }

    #[test]
    fn the_common_windows_are_unrolled_where_there_are_vectors() {
        for pooling in [Pooling::max([3, 3]).stride([2, 2]).padding([1, 1]), Pooling::average([2, 2])] {
            assert_eq!([best(pooling, 112, 1), best(pooling, 13, 64)], [PoolRung::Unrolled; 2]);
            assert_eq!([best(pooling, 13, 1), best(pooling, 112, 3)], [PoolRung::Direct; 2]);
        }
    }

    #[test]
    fn much_overlap_is_tiled_if_the_window_fits() {
        let sliding = |window: usize| Pooling::max([window; 2]).stride([1, 1]);
        assert_eq!([best(sliding(5), 200, 1), best(sliding(110), 200, 3)], [PoolRung::Tiled; 2]);
        assert_eq!([best(sliding(5), 200, 64), best(sliding(111), 200, 1)], [PoolRung::Direct; 2]);
    }
}
