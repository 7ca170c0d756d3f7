//! Operations on each element. All their tensors have one shape, which may be any.

use crate::cuda::{Float, Gpu, Grid, Tensor};
use crate::{Activation, Result};
use gpu::divisor::Divisor;
use gpu::elementwise::{self, Activate, Add, AddSinusoids, DEPTH, Map, Scale, ScaleBias};
use gpu::kernel::Kernel;
use gpu::vector::full_len;
use gpu::view::Global;

const THREADS: u32 = 256;

impl Gpu {
    /// `out = max(x, 0)`. A NaN stays one.
    pub fn relu<T: Float>(&self, x: &Tensor<T>, out: &mut Tensor<T>) -> Result<()> {
        self.activate(x, Activation::Relu, out)
    }

    /// `out = activation(x)`
    pub fn activate<T: Float>(
        &self,
        x: &Tensor<T>,
        activation: Activation,
        out: &mut Tensor<T>,
    ) -> Result<()> {
        self.map(elementwise::activate_each(), [("activate: x", x)], |[x]| Activate(x, activation), out)
    }

    /// `out = a + b`
    pub fn add<T: Float>(&self, a: &Tensor<T>, b: &Tensor<T>, out: &mut Tensor<T>) -> Result<()> {
        self.map(elementwise::add(), [("add: a", a), ("add: b", b)], |[a, b]| Add(a, b), out)
    }

    /// `a += b`
    pub fn add_in_place<T: Float>(&self, a: &mut Tensor<T>, b: &Tensor<T>) -> Result<()> {
        self.map(elementwise::add(), [("add_in_place: a", a), ("add_in_place: b", b)], |[a, b]| Add(a, b), a)
    }

    /// `out = x * factor`
    pub fn scale<T: Float>(&self, x: &Tensor<T>, factor: f32, out: &mut Tensor<T>) -> Result<()> {
        self.map(elementwise::scale(), [("scale: x", x)], |[x]| Scale(x, factor), out)
    }

    /// `out = x * scale + bias`, element by element. [`Gpu::batch_norm`] does so by channel.
    pub fn scale_bias<T: Float>(
        &self,
        x: &Tensor<T>,
        scale: &Tensor<T>,
        bias: &Tensor<T>,
        out: &mut Tensor<T>,
    ) -> Result<()> {
        let inputs = [("scale_bias: x", x), ("scale_bias: scale", scale), ("scale_bias: bias", bias)];
        self.map(elementwise::scale_bias(), inputs, |[x, scale, bias]| ScaleBias(x, scale, bias), out)
    }

    /// Adds to `x[.., p, d]` the sine (even `d`) or cosine (odd `d`) of `p / 10000^(2 floor(d / 2) / width)`.
    pub fn add_sinusoidal_positions<T: Float>(&self, x: &mut Tensor<T>) -> Result<()> {
        let role = "add_sinusoidal_positions: x";
        let (_, [tokens, width]) = x.last_sizes(role)?;
        let decay = (-10000f64.log2() / width as f64) as f32;
        let [tokens, width] = [tokens, width].map(|size| Divisor::new(size as u32));
        self.map(elementwise::add_sinusoids(), [(role, x)], |[x]| AddSinusoids { x, tokens, width, decay }, x)
    }

    /// Checks the named inputs against `out`, which the caller has borrowed mutably, and launches.
    fn map<T: Float, Op, const INPUTS: usize>(
        &self,
        kernel: Kernel<Map<T::Device, Op>>,
        inputs: [(&str, &Tensor<T>); INPUTS],
        operation: impl FnOnce([Global<T::Device>; INPUTS]) -> Op,
        out: &Tensor<T>,
    ) -> Result<()> {
        let mut views = [Global::NONE; INPUTS];
        for (view, (role, input)) in views.iter_mut().zip(inputs) {
            input.expect_shape(role, out.shape())?;
            *view = self.view(input)?;
        }
        let p = Map { operation: operation(views), out: self.view(out)?, len: out.len() as u32 };
        let grid = Grid::new(p.len.div_ceil(THREADS * DEPTH * full_len::<T>()), THREADS);
        // SAFETY: all have one length, and a thread reads only the indices that it then writes.
        unsafe { self.launch(kernel, grid.moving((INPUTS + 1) * out.bytes()), &p) }
    }
}
