//! Prefix sums.

use crate::Result;
use crate::cuda::{Gpu, Grid, Tensor};
use gpu::scan::{MAX_SPANS, Scan, THREADS, TILE, scan_spans, sum_spans};
use gpu::view::Global;

impl Gpu {
    /// The length of the scratch memory of [`Gpu::prefix_sum_of_views`].
    pub(crate) const PARTIAL_SUMS: usize = MAX_SPANS as usize;

    /// `out[i] = x[0] + .. + x[i - 1]`, over all elements in row-major order. `out[0]` is 0, and sums wrap.
    ///
    /// It waits for its kernels, so as to free the 4 KiB through which they pass their partial sums.
    pub fn prefix_sum(&self, x: &Tensor<u32>, out: &mut Tensor<u32>) -> Result<()> {
        out.expect_shape("prefix_sum: out", x.shape())?;
        out.forget_order();
        let partial_sums = self.zeros::<u32>(&[Self::PARTIAL_SUMS])?;
        // SAFETY: they are three tensors of the right lengths.
        unsafe {
            self.prefix_sum_of_views(
                self.view(x)?,
                x.len() as u32,
                self.view(&partial_sums)?,
                self.view(out)?,
            )
        }
    }

    /// [`Gpu::prefix_sum`] in the caller's memory. It neither allocates nor waits.
    ///
    /// # Safety
    /// The views are of this GPU and apart. `x` and `out` have `len` elements.
    pub(crate) unsafe fn prefix_sum_of_views(
        &self,
        x: Global<u32>,
        len: u32,
        partial_sums: Global<u32>,
        out: Global<u32>,
    ) -> Result<()> {
        let span = len.div_ceil(MAX_SPANS).max(1).next_multiple_of(TILE);
        let (p, spans, bytes) =
            (Scan { x, out, partial_sums, len, span }, len.div_ceil(span), 4 * len as usize);
        // SAFETY: there are at most `MAX_SPANS` blocks, and each keeps to its own span and writes its own total.
        unsafe {
            // No span comes after the last, so its total is not needed.
            self.launch(sum_spans(), Grid::new(spans.saturating_sub(1), THREADS).moving(bytes), &p)?;
            self.launch(scan_spans(), Grid::new(spans, THREADS).moving(2 * bytes), &p)
        }
    }
}
