//! Operations on each row of a tensor. The last axis is a row, and all the others count rows.

use crate::cuda::f16;
use crate::cuda::{Float, Gpu, Grid, Tensor, Value};
use crate::{Error, Result};
use gpu::arch::WARP;
use gpu::divisor::Divisor;
use gpu::epilogue::Squares;
use gpu::kernel::Kernel;
use gpu::quantise;
use gpu::row::{HELD, Rows};
use gpu::{dot, norm, softmax};

const MAX_THREADS: u32 = 1024;

/// The rungs of layernorm's and softmax's ladders: who takes a row.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowRung {
    Thread,
    Warp,
    Block,
}

impl RowRung {
    /// Every rung, slowest first.
    pub const ALL: [Self; 3] = [Self::Thread, Self::Warp, Self::Block];
}

/// A rung, and a block size that is a multiple of 32 up to 1,024.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowPlan {
    pub rung: RowRung,
    pub threads: u32,
}

impl RowPlan {
    pub(super) const WARPS: Self = Self { rung: RowRung::Warp, threads: 128 };

    /// The smallest team whose registers hold a row of this width, or the largest there is.
    pub fn best(width: usize) -> Self {
        let threads = width.div_ceil(HELD as usize).min(MAX_THREADS as usize) as u32;
        match threads {
            ..=1 => Self { rung: RowRung::Thread, ..Self::WARPS },
            2..=WARP => Self::WARPS,
            _ => Self { rung: RowRung::Block, threads: threads.next_multiple_of(WARP) },
        }
    }

    pub(super) fn grid(self, rows: u32) -> Result<Grid> {
        let Self { rung, threads } = self;
        check_block_size(threads)?;
        let rows_a_block = match rung {
            RowRung::Thread => threads,
            RowRung::Warp => threads / WARP,
            RowRung::Block => 1,
        };
        Ok(Grid::new(rows.div_ceil(rows_a_block), threads))
    }

    fn pick<P>(self, [thread, warp, block]: [fn() -> Kernel<P>; 3]) -> Kernel<P> {
        match self.rung {
            RowRung::Thread => thread(),
            RowRung::Warp => warp(),
            RowRung::Block => block(),
        }
    }
}

pub(super) fn check_block_size(threads: u32) -> Result<()> {
    if threads.is_multiple_of(WARP) && (WARP..=MAX_THREADS).contains(&threads) {
        return Ok(());
    }
    Err(Error::Invalid(format!("a block is 1 to 32 whole warps, not {threads} threads")))
}

impl Gpu {
    /// `x` as rows of `width`. Rows with no elements are no rows.
    pub(super) fn rows<T: Value>(&self, x: &Tensor<T>, width: usize) -> Result<Rows<T::Device>> {
        let count = x.len().checked_div(width).unwrap_or(0);
        Ok(Rows { data: self.view(x)?, count: count as u32, width: width as u32 })
    }

    /// `out = (x - mean) / sqrt(variance + epsilon) * gamma + beta` along the last axis.
    pub fn layer_norm<T: Float>(
        &self,
        x: &Tensor<T>,
        gamma: &Tensor<f32>,
        beta: &Tensor<f32>,
        epsilon: f32,
        out: &mut Tensor<T>,
    ) -> Result<()> {
        self.layer_norm_by(None, x, (gamma, beta, epsilon), out, None, None)
    }

    /// Like [`Gpu::layer_norm`] with `(gamma, beta, epsilon)`, and writes each row's variance and, if
    /// asked, its mean. Both have the shape of `x` without its last axis.
    pub fn layer_norm_with_statistics<T: Float>(
        &self,
        x: &Tensor<T>,
        weights: (&Tensor<f32>, &Tensor<f32>, f32),
        out: &mut Tensor<T>,
        variances: &mut Tensor<f32>,
        means: Option<&mut Tensor<f32>>,
    ) -> Result<()> {
        self.layer_norm_by(None, x, weights, out, Some(variances), means)
    }

    /// Layernorm by a given plan, or the best.
    #[doc(hidden)]
    pub fn layer_norm_by<T: Float>(
        &self,
        plan: Option<RowPlan>,
        x: &Tensor<T>,
        (gamma, beta, epsilon): (&Tensor<f32>, &Tensor<f32>, f32),
        out: &mut Tensor<T>,
        variances: Option<&mut Tensor<f32>>,
        means: Option<&mut Tensor<f32>>,
    ) -> Result<()> {
        let (rows, [width]) = x.last_sizes("layer_norm: x")?;
        gamma.expect_shape("layer_norm: gamma", &[width])?;
        beta.expect_shape("layer_norm: beta", &[width])?;
        out.expect_shape("layer_norm: out", x.shape())?;
        let statistic = |role: &str, tensor: Option<&Tensor<f32>>| {
            if let Some(tensor) = tensor {
                tensor.expect_shape(role, rows)?;
                expect_something_to_average("layer_norm", width, tensor)?;
            }
            self.optional_view(tensor)
        };
        let p = norm::LayerNorm {
            x: self.rows(x, width)?,
            gamma: self.view(gamma)?,
            beta: self.view(beta)?,
            epsilon,
            out: self.view(out)?,
            variances: statistic("layer_norm: variances", variances.as_deref())?,
            means: statistic("layer_norm: means", means.as_deref())?,
        };
        let plan = plan.unwrap_or(RowPlan::best(width));
        let kernel = plan.pick([norm::layer_norm_thread, norm::layer_norm_warp, norm::layer_norm_block]);
        // SAFETY: each team keeps to its own row of tensors whose shapes agree.
        unsafe { self.launch(kernel, plan.grid(p.x.count)?.moving(2 * x.bytes()), &p) }
    }

    /// Softmax along the last axis. An entry of -inf gives 0, and so does a whole row of them.
    pub fn softmax<T: Float>(&self, x: &Tensor<T>, out: &mut Tensor<T>) -> Result<()> {
        self.softmax_by(None, x, out)
    }

    /// Softmax by a given plan, or the best.
    #[doc(hidden)]
    pub fn softmax_by<T: Float>(
        &self,
        plan: Option<RowPlan>,
        x: &Tensor<T>,
        out: &mut Tensor<T>,
    ) -> Result<()> {
        let (_, [width]) = x.last_sizes("softmax: x")?;
        out.expect_shape("softmax: out", x.shape())?;
        let p = softmax::Softmax { x: self.rows(x, width)?, out: self.view(out)? };
        let plan = plan.unwrap_or(RowPlan::best(width));
        let kernel = plan.pick([softmax::softmax_thread, softmax::softmax_warp, softmax::softmax_block]);
        // SAFETY: each team keeps to its own row of two tensors of one shape.
        unsafe { self.launch(kernel, plan.grid(p.x.count)?.moving(2 * x.bytes()), &p) }
    }

    /// Subtracts each row's mean, and leaves the sums of squares that a matmul's row scale reads.
    #[doc(hidden)]
    pub fn centre_rows<T: Float>(&self, x: &mut Tensor<T>, squares: &mut Tensor<f32>) -> Result<()> {
        let (rows, [width]) = x.last_sizes("centre_rows: x")?;
        let parts = Squares::parts_for(width as u32);
        squares.expect_shape("centre_rows: squares", &[rows.iter().product(), parts as usize])?;
        let p =
            norm::Centre { x: self.rows(x, width)?, squares: Squares { sums: self.view(squares)?, parts } };
        let grid = RowPlan::WARPS.grid(p.x.count)?.moving(2 * x.bytes() + squares.bytes());
        // SAFETY: each warp keeps to its own row of both, and writes only after its lanes have met.
        unsafe { self.launch(norm::centre_rows(), grid, &p) }
    }

    /// Rounds rows to bytes, and leaves the sums of squares from which a matmul's row scale makes their
    /// layernorm. They include its `epsilon`. The width is a multiple of 8.
    #[doc(hidden)]
    pub fn quantise_rows(
        &self,
        x: &Tensor<f16>,
        epsilon: f32,
        out: &mut Tensor<i8>,
        squares: &mut Tensor<f32>,
    ) -> Result<()> {
        let [rows, width] = x.sizes("quantise_rows: x")?;
        if !width.is_multiple_of(8) {
            return Err(Error::Invalid(format!("quantise_rows: a width of {width} is no multiple of 8")));
        }
        let parts = Squares::parts_for(width as u32);
        out.expect_shape("quantise_rows: out", x.shape())?;
        squares.expect_shape("quantise_rows: squares", &[rows, parts as usize])?;
        let squares = Squares { sums: self.view(squares)?, parts };
        let p = quantise::Quantise { x: self.rows(x, width)?, epsilon, out: self.view(out)?, squares };
        let grid = RowPlan::WARPS.grid(p.x.count)?.moving(x.bytes() + out.bytes());
        // SAFETY: each warp keeps to its own row of tensors whose shapes agree.
        unsafe { self.launch(quantise::quantise_rows(), grid, &p) }
    }

    /// Scales each row to unit length. A row of zeros stays so.
    pub fn l2_normalize<T: Float>(&self, x: &Tensor<T>, out: &mut Tensor<f32>) -> Result<()> {
        let (_, [width]) = x.last_sizes("l2_normalize: x")?;
        out.expect_shape("l2_normalize: out", x.shape())?;
        let p = norm::UnitLength { x: self.rows(x, width)?, out: self.view(out)? };
        let grid = RowPlan::WARPS.grid(p.x.count)?.moving(x.bytes() + out.bytes());
        // SAFETY: each warp keeps to its own row of two tensors of one shape.
        unsafe { self.launch(norm::l2_normalize(), grid, &p) }
    }

    /// `out[i, j] = a[i] · b[j]`, for `a` of shape `[n, width]` and `b` of `[m, width]`.
    ///
    /// It suits a few embeddings. For many, [`Gpu::matmul`] is faster.
    pub fn dot<T: Float>(&self, a: &Tensor<T>, b: &Tensor<T>, out: &mut Tensor<f32>) -> Result<()> {
        let ([a_rows, width], [b_rows, _]) = (a.sizes("dot: a")?, b.sizes("dot: b")?);
        b.expect_shape("dot: b", &[b_rows, width])?;
        out.expect_shape("dot: out", &[a_rows, b_rows])?;
        if width == 0 {
            return out.write(&vec![0.0; out.len()]);
        }
        let b_rows = Divisor::new(b_rows as u32);
        let p = dot::Dot { a: self.rows(a, width)?, b: self.view(b)?, b_rows, out: self.view(out)? };
        let grid = RowPlan::WARPS.grid(out.len() as u32)?.moving(a.bytes() + b.bytes() + out.bytes());
        // SAFETY: each warp reads a row of each operand, and writes its own element.
        unsafe { self.launch(dot::dot(), grid, &p) }
    }
}

/// An error if `out` would hold means of no values.
pub(super) fn expect_something_to_average<T: Value>(
    operation: &str,
    count: usize,
    out: &Tensor<T>,
) -> Result<()> {
    if count == 0 && !out.is_empty() {
        return Err(Error::Invalid(format!("{operation}: there is no mean of an axis of size 0")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_team_is_the_smallest_that_holds_the_row() {
        let plan = |width| (RowPlan::best(width).rung, RowPlan::best(width).threads);
        assert_eq!([0, 32].map(plan), [(RowRung::Thread, 128); 2]);
        assert_eq!([33, 768, 1024].map(plan), [(RowRung::Warp, 128); 3]);
        assert_eq!(
            [1025, 4096, 32768, 1 << 30].map(plan),
            [64, 128, 1024, 1024].map(|n| (RowRung::Block, n))
        );
    }
}
