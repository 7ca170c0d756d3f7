//! Transposing matrices.

use crate::cuda::{Float, Gpu, Grid, Tensor};
use crate::{Error, Result};
use gpu::divisor::Divisor;
use gpu::transpose::{self, THREADS, TILE, Transpose};
use gpu::vector::len_for;

/// The rungs of [`gpu::transpose`].
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TransposeRung {
    Naive,
    Shared,
    Padded,
    Vectorised,
}

impl TransposeRung {
    /// Every rung, slowest first.
    pub const ALL: [Self; 4] = [Self::Naive, Self::Shared, Self::Padded, Self::Vectorised];

    /// The highest rung that can take matrices of this size.
    pub fn best<T>(rows: usize, columns: usize) -> Self {
        if len_for::<T>((rows | columns) as u32) > 1 { Self::Vectorised } else { Self::Padded }
    }
}

impl Gpu {
    /// Swaps the last two axes: `[.., rows, columns]` to `[.., columns, rows]`.
    pub fn transpose<T: Float>(&self, x: &Tensor<T>, out: &mut Tensor<T>) -> Result<()> {
        self.transpose_by(None, x, out)
    }

    /// Transposes on a given rung, or the best.
    #[doc(hidden)]
    pub fn transpose_by<T: Float>(
        &self,
        rung: Option<TransposeRung>,
        x: &Tensor<T>,
        out: &mut Tensor<T>,
    ) -> Result<()> {
        let (matrices, [rows, columns]) = x.last_sizes("transpose: x")?;
        out.expect_shape("transpose: out", &[matrices, &[columns, rows]].concat())?;
        let best = TransposeRung::best::<T>(rows, columns);
        let kernel = match rung.unwrap_or(best) {
            rung if rung > best => {
                return Err(Error::Invalid(format!("transpose: {x:?} is not whole vectors")));
            }
            TransposeRung::Naive => transpose::transpose_naive(),
            TransposeRung::Shared => transpose::transpose_shared(),
            TransposeRung::Padded => transpose::transpose_padded(),
            TransposeRung::Vectorised => transpose::transpose_vectorised(),
        };
        let (rows, columns) = (rows as u32, columns as u32);
        let (down, across) = (rows.div_ceil(TILE), columns.div_ceil(TILE));
        let (tiles_down, tiles_across) = (Divisor::new(down), Divisor::new(across));
        let p = Transpose { x: self.view(x)?, rows, columns, tiles_down, tiles_across, out: self.view(out)? };
        let blocks = matrices.iter().product::<usize>() as u32 * down * across;
        // SAFETY: the shapes agree, vectors are aligned, and each block writes its own tile.
        unsafe { self.launch(kernel, Grid::new(blocks, THREADS).moving(2 * x.bytes()), &p) }
    }
}

#[cfg(test)]
mod tests {
    use super::TransposeRung::{self, Padded, Vectorised};
    use crate::cuda::f16;

    #[test]
    fn vectors_need_both_sides_aligned() {
        let best = |(rows, columns)| {
            [TransposeRung::best::<f32>(rows, columns), TransposeRung::best::<f16>(rows, columns)]
        };
        assert_eq!(
            [(64, 8), (64, 4), (77, 256)].map(best),
            [[Vectorised; 2], [Vectorised, Padded], [Padded; 2]]
        );
    }
}
