//! What matmul and convolution share: launching a rung over an output's tiles.

use crate::cuda::{Gpu, Grid, Work};
use crate::{Error, Result};
use gpu::element::Half;
use gpu::epilogue::{Epilogue, Form};
use gpu::kernel::Kernel;
use gpu::matmul::wgmma::{Pipeline, STEP, Schedule, Shape, Source, Variant};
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
        let residual =
            if data.is_some() { gpu.matrix_map(Matrix { data, rows, columns }, shape.rows)? } else { b };
        let line = source.line().get();
        let schedule = Schedule::new(shape, rows / (line + 1 - shape.taps) * line, columns, BAND);
        let (blocks, shared_bytes) = placement(shape, form, schedule.stacks(), gpu.info().multiprocessors);
        let grid = Grid::new(blocks, kernel.threads).shared(shared_bytes);
        let prefetches = schedule.stacks() == blocks;
        let pipeline =
            Pipeline { a: source, b, residual, epilogue: self.epilogue, schedule, steps, prefetches };
        // SAFETY: the shapes agree. TMA clips what it reads, and the epilogue what it writes.
        unsafe { gpu.launch(kernel, grid.doing(self.work()), &pipeline) }
    }
}

/// The stacks in a band of a [`Schedule`].
const BAND: u32 = 8;
/// The most shared memory that leaves room for a second block on a Hopper multiprocessor.
const HALF_OF_SHARED: u32 = 113 * 1024;

/// How many blocks to launch, and the shared memory for each.
fn placement(shape: Shape, form: Form, stacks: u32, multiprocessors: u32) -> (u32, u32) {
    // Blocks that start early may crowd in pairs onto the multiprocessors that the previous kernel left idle, and
    // each then loads at half speed. So some ask for just enough shared memory to keep their twins away, and still
    // fit beside a small tile: tiny ones, and the matmuls that add to a residual stream, which are every other one.
    let alone = shape == Shape::TINY
        || (shape == Shape::SMALL && form == Form::Residual && stacks <= multiprocessors);
    let shared_bytes = if alone { HALF_OF_SHARED + 1024 } else { shape.shared_bytes() };
    let resident = if shared_bytes <= HALF_OF_SHARED { 2 } else { 1 };
    (stacks.min(resident * multiprocessors / shape.cluster) * shape.cluster, shared_bytes)
}

/// About how long a product takes in tiles of one shape.
///
/// Tiles run in waves of one for each multiprocessor. Large ones are quickest for their size, but may
/// leave much of the last wave idle, and have no room to start beside another kernel.
fn cycles(shape: Shape, [rows, columns, depth]: [u32; 3], multiprocessors: u32) -> u64 {
    const PRODUCTS_A_CYCLE: u32 = 2048;
    const BYTES_A_CYCLE: u32 = 56;
    const LATE_START: u64 = 4000;
    let multiply = shape.rows * shape.columns * STEP / PRODUCTS_A_CYCLE;
    let load = (shape.rows + shape.columns / shape.cluster) * STEP * 2 / BYTES_A_CYCLE;
    // Loads overlap the multiplications, but compete with them for shared memory and for power.
    let step = load.max(multiply + load / 3);
    let waves = Schedule::new(shape, rows, columns, BAND).stacks().div_ceil(multiprocessors / shape.cluster);
    let start = if shape.shared_bytes() > HALF_OF_SHARED { LATE_START } else { 0 };
    start + u64::from(waves) * u64::from(depth.div_ceil(STEP)) * u64::from(step)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(rows: u32, columns: u32) -> Shape {
        let shapes = [Shape::LARGE, Shape::MEDIUM, Shape::SQUARE, Shape::SMALL, Shape::TINY];
        shapes.into_iter().min_by_key(|&shape| cycles(shape, [rows, columns, 1024], 132)).unwrap()
    }

    #[test]
    fn a_large_output_gets_the_largest_tile() {
        assert_eq!(choose(50176, 3072), Shape::LARGE);
        assert_eq!(choose(8192, 8192), Shape::LARGE);
    }

    #[test]
    fn a_small_output_is_spread_over_the_gpu() {
        assert_eq!(choose(50, 768), Shape::TINY);
        assert_eq!(choose(196, 3072), Shape::SMALL);
        assert_eq!(choose(257, 4096), Shape::SMALL);
    }

    #[test]
    fn only_small_blocks_share_a_multiprocessor() {
        let share = |shape, form, stacks| {
            let (blocks, shared_bytes) = placement(shape, form, stacks, 132);
            (blocks, shared_bytes <= HALF_OF_SHARED)
        };
        assert_eq!(share(Shape::TINY, Form::Plain, 80), (80, false));
        assert_eq!(share(Shape::SMALL, Form::Plain, 160), (160, true));
        assert_eq!(share(Shape::SMALL, Form::Plain, 1000), (264, true));
        assert_eq!(share(Shape::SMALL, Form::Residual, 108), (108, false));
        assert_eq!(share(Shape::SMALL, Form::Residual, 160), (160, true));
        assert_eq!(share(Shape::LARGE, Form::Plain, 1000), (132, false));
    }

    #[test]
    fn a_tile_that_fills_the_wave_beats_a_larger_one() {
        assert_eq!(choose(10 * 132 * 128, 128), Shape::SQUARE);
        assert_eq!(choose(46656, 1152), Shape::MEDIUM);
    }
}
