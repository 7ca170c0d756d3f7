//! Pooling over all of a sequence's tokens, or all of an image's pixels.

use super::rows::{RowPlan, expect_something_to_average};
use crate::cuda::{Float, Gpu, Grid, Layout, Tensor, f16};
use crate::{Error, Result};
use gpu::arch::WARP;
use gpu::divisor::Divisor;
use gpu::kernel::Kernel;
use gpu::pool::global::{self, DEPTH, Ragged, RowMeans, STRIP, Sequences, THREADS};
use gpu::vector::len_for;

/// Enough threads that one round of loads covers a sequence, if a block can have so many.
fn block_size(tokens: u32) -> u32 {
    (tokens.div_ceil(DEPTH).clamp(1, THREADS / STRIP) * STRIP).next_multiple_of(WARP)
}

/// Whether a row of `pitch` elements holds `width` values in whole heads, and a score for each.
fn has_whole_heads(pitch: usize, heads: usize, width: usize) -> bool {
    heads > 0 && width.is_multiple_of(heads) && width.saturating_add(heads) <= pitch
}

impl Gpu {
    /// The mean over the tokens: `[.., tokens, width]` to `[.., width]`.
    pub fn mean_pool<T: Float>(&self, x: &Tensor<T>, out: &mut Tensor<T>) -> Result<()> {
        let (sequences, [tokens, width]) = x.last_sizes("mean_pool: x")?;
        out.expect_shape("mean_pool: out", &[sequences, &[width]].concat())?;
        expect_something_to_average("mean_pool", tokens, out)?;
        // SAFETY: `x` has `tokens` rows for each row of `out`, of the same width.
        unsafe { self.pool_sequences(global::mean_pool(), x, [tokens, width], [1, width], out) }
    }

    /// The mean of each channel over all spatial axes, into `out` of shape `[images, channels]`.
    pub fn global_average_pool<T: Float>(
        &self,
        x: &Tensor<T>,
        layout: Layout,
        out: &mut Tensor<T>,
    ) -> Result<()> {
        let (images, spatial, channels) = layout.split("global_average_pool: x", x.shape())?;
        out.expect_shape("global_average_pool: out", &[images, channels])?;
        let pixels = spatial.iter().product();
        expect_something_to_average("global_average_pool", pixels, out)?;
        if layout == Layout::ChannelsLast {
            // SAFETY: `x` has `pixels` rows for each row of `out`, of the same width.
            return unsafe {
                self.pool_sequences(global::mean_pool(), x, [pixels, channels], [1, channels], out)
            };
        }
        let p = RowMeans { x: self.rows(x, pixels)?, out: self.view(out)? };
        let grid = RowPlan::WARPS.grid(p.x.count)?.moving(x.bytes() + out.bytes());
        // SAFETY: each warp reads its own plane, and writes its own element.
        unsafe { self.launch(global::row_means(), grid, &p) }
    }

    /// One row of `out` for each `tokens` rows of `x`: each head's values, weighted by the softmax of its
    /// scores. A row of `x` is as many values as a row of `out`, a score for each head, then any padding.
    #[doc(hidden)]
    pub fn attention_pool<T: Float>(
        &self,
        x: &Tensor<T>,
        tokens: usize,
        heads: usize,
        out: &mut Tensor<T>,
    ) -> Result<()> {
        let (rows, [pitch]) = x.last_sizes("attention_pool: x")?;
        let [sequences, width] = out.sizes("attention_pool: out")?;
        if !has_whole_heads(pitch, heads, width)
            || sequences.checked_mul(tokens) != Some(rows.iter().product())
        {
            return Err(Error::Invalid(format!(
                "attention_pool: {x:?} is not {sequences} sequences of {tokens} tokens, each with {width} values \
                 in {heads} heads and their scores"
            )));
        }
        expect_something_to_average("attention_pool", tokens, out)?;
        // SAFETY: `x` has `tokens` rows for each row of `out`, each with room for the values and the scores.
        unsafe {
            self.pool_sequences(global::attention_pool(), x, [tokens, pitch], [heads, width / heads], out)
        }
    }

    /// [`Gpu::attention_pool`] where sequence `i` is rows `starts[i]..starts[i + 1]`, and has up to `longest`.
    ///
    /// # Safety
    /// Whenever the kernel runs, `starts` rises, and ends within the rows of `x`.
    pub(in crate::cuda) unsafe fn attention_pool_ragged(
        &self,
        x: &Tensor<f16>,
        (starts, longest): (&Tensor<u32>, usize),
        heads: usize,
        out: &mut Tensor<f16>,
    ) -> Result<()> {
        let ([_, pitch], [sequences, width]) =
            (x.sizes("attention_pool: x")?, out.sizes("attention_pool: out")?);
        starts.expect_shape("attention_pool: starts", &[sequences + 1])?;
        if !has_whole_heads(pitch, heads, width) {
            return Err(Error::Invalid(format!(
                "attention_pool: {x:?} has no {heads} heads of {width} values"
            )));
        }
        let (all, grid) = self.deal_strips(x, [longest, pitch], [heads, width / heads], out)?;
        // SAFETY: the caller's promise, and each block writes its own strip.
        unsafe {
            self.launch(global::attention_pool_ragged(), grid, &Ragged { all, starts: self.view(starts)? })
        }
    }

    /// # Safety
    /// `x` and `out` have the shapes that [`Sequences`] gives, with all that the kernel reads in a token.
    unsafe fn pool_sequences<T: Float>(
        &self,
        kernel: Kernel<Sequences<T::Device>>,
        x: &Tensor<T>,
        token_shape: [usize; 2],
        head_shape: [usize; 2],
        out: &mut Tensor<T>,
    ) -> Result<()> {
        let (p, grid) = self.deal_strips(x, token_shape, head_shape, out)?;
        // SAFETY: the caller's promise, and each block writes its own strip.
        unsafe { self.launch(kernel, grid, &p) }
    }

    /// A block for each strip of each head of each row of `out`.
    fn deal_strips<T: Float>(
        &self,
        x: &Tensor<T>,
        token_shape: [usize; 2],
        head_shape: [usize; 2],
        out: &Tensor<T>,
    ) -> Result<(Sequences<T::Device>, Grid)> {
        let ([tokens, pitch], [heads, head_size]) =
            (token_shape.map(|n| n as u32), head_shape.map(|n| n as u32));
        let strips = head_size.div_ceil(STRIP * len_for::<T>(pitch | head_size));
        let blocks = (out.len() as u32).checked_div(head_size).unwrap_or(0) * strips;
        let (heads, strips) = (Divisor::new(heads), Divisor::new(strips));
        let p = Sequences { x: self.view(x)?, tokens, pitch, heads, head_size, strips, out: self.view(out)? };
        Ok((p, Grid::new(blocks, block_size(tokens)).moving(x.bytes() + out.bytes())))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn blocks_grow_with_the_sequence() {
        assert_eq!([0, 1, 32, 49, 196, 1 << 30].map(super::block_size), [32, 32, 32, 64, 224, 256]);
    }
}
