//! Prefix sums.

use crate::Result;
use crate::cuda::{Gpu, Grid, Tensor};
use gpu::scan::{MAX_SPANS, Scan, THREADS, TILE, scan_spans, sum_spans};

impl Gpu {
    /// The length of [`Gpu::prefix_sum_with`]'s scratch tensor.
    pub(crate) const PARTIAL_SUMS: usize = MAX_SPANS as usize;

    /// `out[i] = x[0] + .. + x[i - 1]`, over all elements in row-major order. `out[0]` is 0, and sums wrap.
    ///
    /// It waits for its kernels, so as to free the 4 KiB through which they pass their partial sums.
    pub fn prefix_sum(&self, x: &Tensor<u32>, out: &mut Tensor<u32>) -> Result<()> {
        self.prefix_sum_with(x, &mut self.zeros(&[Self::PARTIAL_SUMS])?, out)
    }

    /// [`Gpu::prefix_sum`] with the caller's scratch tensor. It neither allocates nor waits.
    pub(crate) fn prefix_sum_with(
        &self,
        x: &Tensor<u32>,
        partial_sums: &mut Tensor<u32>,
        out: &mut Tensor<u32>,
    ) -> Result<()> {
        out.expect_shape("prefix_sum: out", x.shape())?;
        partial_sums.expect_shape("prefix_sum: the partial sums", &[Self::PARTIAL_SUMS])?;
        out.forget_order();
        let len = x.len() as u32;
        let span = len.div_ceil(MAX_SPANS).max(1).next_multiple_of(TILE);
        let p = Scan {
            x: self.view(x)?,
            out: self.view(out)?,
            partial_sums: self.view(partial_sums)?,
            len,
            span,
        };
        let spans = len.div_ceil(span);
        // SAFETY: there are at most `MAX_SPANS` blocks, and each keeps to its own span and writes its own total.
        unsafe {
            // No span comes after the last, so its total is not needed.
            self.launch(sum_spans(), Grid::new(spans.saturating_sub(1), THREADS).moving(x.bytes()), &p)?;
            self.launch(scan_spans(), Grid::new(spans, THREADS).moving(2 * x.bytes()), &p)
        }
    }
}
