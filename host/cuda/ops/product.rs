//! What matmul and convolution share: launching a rung over an output's tiles.

use super::wgmma_plan::{band, cycles, placement};
use crate::cuda::{Gpu, Grid, Work};
use crate::{Error, Result};
use gpu::element::Half;
use gpu::epilogue::{Epilogue, Form};
use gpu::kernel::Kernel;
use gpu::matmul::wgmma::{Pipeline, Schedule, Source, Variant};
use gpu::matmul::{Matrix, Product, Tiling, mma};
use gpu::tensor_cores::Generation;
use std::any::Any;

/// A product whose shapes have been checked against each other.
pub struct Checked<A, T> {
    pub a: A,
    pub b: Matrix<T>,
    pub epilogue: Epilogue<T>,
    pub groups: u32,
    /// The size of the tensor behind `a`.
    pub a_bytes: usize,
    /// The values in each element of `a` and `b`: two if they are bytes.
    pub packed: usize,
}

impl<A: Copy + 'static, T: Copy + 'static> Checked<A, T> {
    /// Itself, if it has these types. That is how generic code finds the f16 kernels.
    pub fn typed<B: 'static>(&self) -> Option<&Checked<B, Half>> {
        (self as &dyn Any).downcast_ref()
    }

    pub fn work(&self) -> Work {
        let [m, n, k] = [self.epilogue.rows, self.b.rows, self.b.columns].map(|size| size as usize);
        let outputs = if self.epilogue.residual.is_some() { 2 } else { 1 };
        let result_bytes = if self.epilogue.fp8_scale > 0.0 { 1 } else { size_of::<T>() };
        let bytes = self.a_bytes + n * k * size_of::<T>() + outputs * m * n * result_bytes;
        let depth = k * self.packed;
        Work { flops: 2.0 * (m * n) as f64 * depth as f64, bytes: bytes as f64, shape: [m, n, depth] }
    }

    /// Launches a rung that gives each block one tile.
    pub fn launch(
        &self,
        gpu: &Gpu,
        kernel: Kernel<Product<A, T>>,
        tile: [u32; 2],
        shared_bytes: u32,
    ) -> Result<()> {
        if self.epilogue.rows == 0 || self.epilogue.columns == 0 {
            return Ok(());
        }
        let tiling = Tiling::new(tile, self.groups, self.epilogue.columns / self.groups);
        let grid = Grid::new(tiling.blocks(self.epilogue.rows), kernel.threads).shared(shared_bytes);
        let product = Product { a: self.a, b: self.b, epilogue: self.epilogue, tiling };
        // SAFETY: the shapes agree, and the kernels hold every access against them.
        unsafe { gpu.launch(kernel, grid.doing(self.work()), &product) }
    }
}

impl<A: Copy + 'static> Checked<A, Half> {
    /// Launches the kernel of the mma rung that `choose` gives for a generation and a form of epilogue.
    pub fn launch_mma(
        &self,
        gpu: &Gpu,
        generation: Generation,
        choose: impl Fn(Generation, Form) -> Option<Kernel<Product<A, Half>>>,
    ) -> Result<()> {
        let form = Form::of(&self.epilogue);
        let unknown = || Error::Invalid(format!("there is no kernel for a {form:?} epilogue"));
        self.launch(
            gpu,
            choose(generation, form).ok_or_else(unknown)?,
            mma::TILE,
            mma::shared_bytes(generation),
        )
    }

    /// Whether TMA can read `b`, and the epilogue write whole chunks.
    pub fn suits_wgmma(&self) -> bool {
        let Matrix { rows, columns, .. } = self.b;
        self.groups == 1
            && self.epilogue.rows > 0
            && [rows, columns].iter().all(|&size| size > 0 && size % 8 == 0)
    }

    /// The wgmma kernel that suits this product best, if any can run its epilogue.
    pub fn choose<S>(&self, gpu: &Gpu, mut variants: Vec<Variant<S>>) -> Option<Variant<S>> {
        let Epilogue { rows, columns, .. } = self.epilogue;
        let form = Form::of(&self.epilogue);
        variants.retain(|variant| variant.form.serves(form));
        let cost = |shape| cycles(shape, [rows, columns, self.b.columns], gpu.info().multiprocessors);
        variants.into_iter().min_by_key(|variant| (cost(variant.shape), variant.form == Form::Any))
    }

    /// Launches a wgmma kernel, to which `source` gives `a` in `steps` steps.
    pub fn launch_wgmma<S: Source>(
        &self,
        gpu: &Gpu,
        variant: Variant<S>,
        source: S,
        steps: u32,
    ) -> Result<()> {
        let (Variant { shape, kernel, form }, Epilogue { residual: data, rows, columns, .. }) =
            (variant, self.epilogue);
        let b = gpu.matrix_map(self.b, shape.columns / shape.cluster)?;
        let residual = Matrix { data, rows, columns };
        let residual = if data.is_some() { gpu.matrix_map(residual, shape.height(rows))? } else { b };
        let line = source.line().get();
        let band = band(self.a_bytes, self.b.rows as usize * self.b.columns as usize * size_of::<Half>());
        let schedule = Schedule::new(shape, rows / (line + 1 - shape.taps) * line, columns, band);
        let (blocks, shared_bytes) = placement(shape, form, schedule.stacks(), gpu.info().multiprocessors);
        let grid = Grid::new(blocks, kernel.threads).shared(shared_bytes);
        let prefetches = schedule.stacks() == blocks;
        let pipeline =
            Pipeline { a: source, b, residual, epilogue: self.epilogue, schedule, steps, prefetches };
        // SAFETY: the shapes agree. TMA clips what it reads, and the epilogue what it writes.
        unsafe { gpu.launch(kernel, grid.doing(self.work()), &pipeline) }
    }
}
