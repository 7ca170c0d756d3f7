//! Operations on images that each have their own grid of cells.

use gpu::divisor::Divisor;
use gpu::grids::{self as kernels, ResizedPositions, Unroll};
use gpu::vector::len_for;

use crate::Result;
use crate::backend::{Grids, Window};
use crate::cuda::{Gpu, Grid, Tensor, f16};

const THREADS: u32 = 256;

impl Gpu {
    /// See [`Backend::unroll_pixels`](crate::backend::Backend::unroll_pixels).
    pub(in crate::cuda) fn unroll(
        &self,
        pixels: &Tensor<u8>,
        grids: &Grids<Self>,
        window: &Window,
        out: &mut Tensor<f16>,
    ) -> Result<()> {
        let &Window { side, stride, padding, scale, shift } = window;
        let pixels = pixels.alias(&[grids.cells, stride, stride, 3])?;
        out.expect_shape("unroll_pixels: out", &[grids.cells, window.padded_len()])?;
        let (grids, grid) = self.deal(grids, window.padded_len() as u32 / 8)?;
        let p = Unroll {
            grids,
            pixels: self.view(&pixels)?.cast(),
            side: side as u32,
            line: Divisor::new(3 * side as u32),
            stride: stride as u32,
            padding: padding as u32,
            scale,
            shift,
            out: self.view(out)?,
        };
        // SAFETY: the grids have so many cells, which both tensors hold, and each thread writes its own vector.
        unsafe { self.launch(kernels::unroll_pixels(), grid.moving(pixels.bytes() + out.bytes()), &p) }
    }

    /// See [`Backend::add_resized_positions`](crate::backend::Backend::add_resized_positions).
    pub(in crate::cuda) fn add_positions(
        &self,
        table: &Tensor<f16>,
        grids: &Grids<Self>,
        x: &mut Tensor<f16>,
    ) -> Result<()> {
        let [positions, width] = table.sizes("add_resized_positions: table")?;
        x.expect_shape("add_resized_positions: x", &[grids.cells, width])?;
        let (side, width) = (positions.isqrt() as u32, width as u32);
        let (grids, grid) = self.deal(grids, width / len_for::<f16>(width))?;
        let p = ResizedPositions { grids, table: self.view(table)?, side, width, x: self.view(x)? };
        // SAFETY: `x` has a row for each cell, a tent lies inside the table, and each thread writes its own vector.
        unsafe { self.launch(kernels::add_resized_positions(), grid.moving(2 * x.bytes()), &p) }
    }

    /// A thread for each of the `vectors` of each cell.
    fn deal(&self, grids: &Grids<Self>, vectors: u32) -> Result<(kernels::Grids, Grid)> {
        let blocks = (grids.most_cells as u32 * vectors).div_ceil(THREADS);
        let dealt = kernels::Grids {
            starts: self.view(grids.starts)?,
            across: self.view(grids.across)?,
            blocks: Divisor::new(blocks),
            vectors: Divisor::new(vectors),
        };
        Ok((dealt, Grid::new(grids.images as u32 * blocks, THREADS)))
    }
}
