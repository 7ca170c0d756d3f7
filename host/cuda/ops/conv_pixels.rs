//! Convolution of pixels, as bytes.

use super::conv::CheckedConv;
use super::product::Checked;
use crate::Result;
use crate::cuda::{Convolution, Epilogue, Gpu, Grid, KernelSet, Tensor, f16};
use gpu::divisor::Divisor;
use gpu::matmul::wgmma::{self, Pixels, Variant};
use gpu::matmul::{Matrix, mma, register};
use gpu::unfold::{THREAD_IMAGES, Unfold, unfold_patches};

impl Gpu {
    /// [`Gpu::conv`] over one or two axes of pixels, where a byte `p` stands for `(p - 128) / 128`.
    ///
    /// On `hopper`, windows that do not overlap may first be written out as f16. The `Gpu` keeps the memory for
    /// that, which is up to twice the largest such `input`.
    pub fn conv_pixels(
        &self,
        input: &Tensor<u8>,
        weights: &Tensor<f16>,
        convolution: &Convolution,
        epilogue: Epilogue<f16>,
        out: &mut Tensor<f16>,
    ) -> Result<()> {
        let conv =
            self.check_conv::<u8, f16, 2>(input, (weights, weights.shape()), convolution, epilogue, out)?;
        if let Some(variant) = self.converting_kernel(&conv) {
            return self.launch_converting(&conv, variant);
        }
        let unfolded_len = conv.a.rows as usize * conv.b.columns as usize;
        if self.kernels() == KernelSet::Hopper && conv.suits_wgmma() && unfolded_len <= input.len() {
            return self.with_scratch(unfolded_len, |unfolded| self.launch_unfolded(&conv, unfolded));
        }
        match self.kernels().generation() {
            None => conv.launch(self, register::conv_pixels_register(), register::TILE, 0),
            Some(generation) => conv.launch_mma(self, generation, mma::conv_pixels),
        }
    }

    /// The same with `unfolded` as that memory, for `weights` that stand for another shape. Their rows end in
    /// zeros, up to a multiple of 8.
    pub(in crate::cuda) fn conv_patches(
        &self,
        (input, unfolded): (&Tensor<u8>, &mut Tensor<f16>),
        weights: (&Tensor<f16>, &[usize]),
        convolution: &Convolution,
        epilogue: Epilogue<f16>,
        out: &mut Tensor<f16>,
    ) -> Result<()> {
        let conv = self.check_conv::<u8, f16, 2>(input, weights, convolution, epilogue, out)?;
        match self.converting_kernel(&conv) {
            Some(variant) => self.launch_converting(&conv, variant),
            None => self.launch_unfolded(&conv, unfolded),
        }
    }

    /// The wgmma kernel that converts bytes as it loads them, if it can run `conv` and its tile is the one that a
    /// matmul of that size would take.
    fn converting_kernel(&self, conv: &CheckedConv<u8, f16, 2>) -> Option<Variant<Pixels>> {
        let is_plain = conv.a.run == 8 && conv.a.axes.0.iter().all(|axis| axis.padding == 0);
        if self.kernels() != KernelSet::Hopper || !conv.suits_wgmma() || !is_plain {
            return None;
        }
        let best = conv.choose(self, wgmma::matmul_kernels())?.shape;
        conv.choose(self, wgmma::pixel_kernels()).filter(|variant| variant.shape == best)
    }

    fn launch_converting(&self, conv: &CheckedConv<u8, f16, 2>, variant: Variant<Pixels>) -> Result<()> {
        conv.launch_wgmma(self, variant, Pixels(conv.a), conv.a.columns.div_ceil(wgmma::STEP))
    }

    fn launch_unfolded(&self, conv: &CheckedConv<u8, f16, 2>, unfolded: &mut Tensor<f16>) -> Result<()> {
        let Checked { a: patches, b, epilogue, groups, a_bytes, packed } = *conv;
        assert!(groups == 1 && b.columns.is_multiple_of(8), "rows are whole packets of one group");
        unfolded.reshape(&[patches.rows as usize, b.columns as usize])?;
        let (kernel, packets) = (unfold_patches(), b.columns / 8);
        let rows_an_image = Divisor::new(patches.axes.0.iter().map(|axis| axis.output.get()).product());
        let images = patches.rows / rows_an_image.get();
        let threads = images.div_ceil(THREAD_IMAGES) * rows_an_image.get() * packets;
        let grid = Grid::new(threads.div_ceil(kernel.threads), kernel.threads);
        let p = Unfold { patches, rows_an_image, packets: Divisor::new(packets), out: self.view(unfolded)? };
        // SAFETY: `locate` keeps loads inside the input, and each thread writes its own packets of rows that are there.
        unsafe { self.launch(kernel, grid.moving(a_bytes + unfolded.bytes()), &p) }?;

        let a = Matrix { data: p.out, rows: patches.rows, columns: b.columns };
        self.launch_best_matmul::<f16>(&Checked { a, b, epilogue, groups, a_bytes: unfolded.bytes(), packed })
    }
}
