//! Pooling over all of a sequence's tokens, or all of an image's pixels.

use super::rows::{RowPlan, expect_something_to_average};
use crate::cuda::{Float, Gpu, Grid, Layout, Tensor};
use crate::{Error, Result};
use gpu::arch::WARP;
use gpu::divisor::Divisor;
use gpu::kernel::Kernel;
use gpu::pool::global::{self, DEPTH, RowMeans, STRIP, Sequences, THREADS};
use gpu::vector::len_for;

/// Enough threads that one round of loads covers a sequence, if a block can have so many.
fn block_size(tokens: u32) -> u32 {
    (tokens.div_ceil(DEPTH).clamp(1, THREADS / STRIP) * STRIP).next_multiple_of(WARP)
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
        let whole_heads = heads > 0 && width.is_multiple_of(heads) && width.saturating_add(heads) <= pitch;
        if !whole_heads || sequences.checked_mul(tokens) != Some(rows.iter().product()) {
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
        let ([tokens, pitch], [heads, head_size]) =
            (token_shape.map(|n| n as u32), head_shape.map(|n| n as u32));
        let strips = head_size.div_ceil(STRIP * len_for::<T>(pitch | head_size));
        let blocks = (out.len() as u32).checked_div(head_size).unwrap_or(0) * strips;
        let (heads, strips) = (Divisor::new(heads), Divisor::new(strips));
        let p = Sequences { x: self.view(x)?, tokens, pitch, heads, head_size, strips, out: self.view(out)? };
        // SAFETY: the caller's promise, and each block writes its own strip.
        unsafe {
            self.launch(kernel, Grid::new(blocks, block_size(tokens)).moving(x.bytes() + out.bytes()), &p)
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn blocks_grow_with_the_sequence() {
        assert_eq!([0, 1, 32, 49, 196, 1 << 30].map(super::block_size), [32, 32, 32, 64, 224, 256]);
    }
}
