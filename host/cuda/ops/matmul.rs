//! Matrix multiplication.

use super::epilogue::Operation;
use super::product::Checked;
use crate::cuda::{Epilogue, Float, Gpu, Grid, KernelSet, Tensor};
use crate::{Error, Result};
use gpu::arch::hopper::TensorMap;
use gpu::element::Half;
use gpu::epilogue::{Form, Squares};
use gpu::matmul::wgmma::{self, Shape, Variant};
use gpu::matmul::{Matrix, mma, naive, register, tiled};
use gpu::tensor_cores::Generation;

/// A rung of the matmul ladder. Unstable.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatmulRung {
    Naive,
    Tiled,
    Register,
    /// On tensor cores, so not for f32, and with no asynchronous copies.
    MmaTuring,
    /// Not for f32.
    Mma,
    /// Not for f32, and with N and K multiples of 8. With no shape, the quickest one.
    Wgmma(Option<Shape>),
}

impl MatmulRung {
    /// The higher of the two mma rungs that a set with tensor cores has.
    pub(super) fn mma_of(set: KernelSet) -> Self {
        if set >= KernelSet::Ampere { Self::Mma } else { Self::MmaTuring }
    }

    /// Its generation, if it is an mma rung that `set` has.
    pub(super) fn generation(self, set: KernelSet) -> Option<Generation> {
        match self {
            Self::MmaTuring if set >= KernelSet::Turing => Some(Generation::Turing),
            Self::Mma if set >= KernelSet::Ampere => Some(Generation::Ampere),
            _ => None,
        }
    }
}

impl Gpu {
    /// `out = epilogue(a · bᵀ)`, for `a` of shape `[M, K]`, `b` of `[N, K]` and `out` of `[M, N]`.
    ///
    /// `b` is laid out as a linear layer's weights are. f16 runs on tensor cores unless the kernel set
    /// is `basic`, and is quickest when N and K are multiples of 8.
    pub fn matmul<T: Float>(
        &self,
        a: &Tensor<T>,
        b: &Tensor<T>,
        epilogue: Epilogue<T>,
        out: &mut Tensor<T>,
    ) -> Result<()> {
        self.launch_best_matmul::<T>(&self.check_matmul(a, b, epilogue, out)?)
    }

    pub(super) fn launch_best_matmul<T: Float>(
        &self,
        product: &Checked<Matrix<T::Device>, T::Device>,
    ) -> Result<()> {
        let rung = match (product.typed::<Matrix<Half>>(), self.kernels()) {
            (Some(half), KernelSet::Hopper) if half.suits_wgmma() => MatmulRung::Wgmma(None),
            (None, _) | (_, KernelSet::Basic) => MatmulRung::Register,
            (_, set) => MatmulRung::mma_of(set),
        };
        self.launch_matmul::<T>(rung, product)
    }

    /// [`Gpu::matmul`] on one rung.
    #[doc(hidden)]
    pub fn matmul_on<T: Float>(
        &self,
        rung: MatmulRung,
        a: &Tensor<T>,
        b: &Tensor<T>,
        epilogue: Epilogue<T>,
        out: &mut Tensor<T>,
    ) -> Result<()> {
        self.launch_matmul::<T>(rung, &self.check_matmul(a, b, epilogue, out)?)
    }

    /// Whether an f16 [`Gpu::matmul`] with so many output columns leaves their sums of squares.
    #[doc(hidden)]
    pub fn writes_squares(&self, columns: usize) -> bool {
        self.kernels() != KernelSet::Basic
            && columns.is_multiple_of(8)
            && columns <= Squares::MAX_WIDTH as usize
    }

    fn check_matmul<T: Float>(
        &self,
        a: &Tensor<T>,
        b: &Tensor<T>,
        epilogue: Epilogue<T>,
        out: &Tensor<T>,
    ) -> Result<Checked<Matrix<T::Device>, T::Device>> {
        let ([m, k], [n, _]) = (a.sizes("matmul: a")?, b.sizes("matmul: b")?);
        b.expect_shape("matmul: b", &[n, k])?;
        out.expect_shape("matmul: out", &[m, n])?;
        Ok(Checked {
            a: Matrix { data: self.view(a)?, rows: m as u32, columns: k as u32 },
            b: Matrix { data: self.view(b)?, rows: n as u32, columns: k as u32 },
            epilogue: epilogue.bind(self, Operation::Matmul, k, out)?,
            groups: 1,
            a_bytes: a.bytes(),
            packed: 1,
        })
    }

    fn launch_matmul<T: Float>(
        &self,
        rung: MatmulRung,
        product: &Checked<Matrix<T::Device>, T::Device>,
    ) -> Result<()> {
        let form = Form::of(&product.epilogue);
        let typed = product.typed();
        if let (Some(half), Some(generation)) = (typed, rung.generation(self.kernels())) {
            return half.launch_mma(self, generation, mma::matmul);
        }
        match (rung, typed) {
            (MatmulRung::Register, Some(half)) if form == Form::Rectified => {
                half.launch(self, register::matmul_register_rectified(), register::TILE, 0)
            }
            (MatmulRung::Register, Some(half)) if form == Form::Rotated => {
                half.launch(self, register::matmul_register_rotated(), register::TILE, 0)
            }
            (MatmulRung::Naive | MatmulRung::Tiled, _) if !Form::Any.serves(form) => {
                Err(Error::Invalid(format!("matmul: {rung:?} has no {form:?} form")))
            }
            (MatmulRung::Naive | MatmulRung::Tiled, _) => self.launch_plain_matmul::<T>(rung, product),
            (MatmulRung::Register, _) => product.launch(self, register::matmul_register(), register::TILE, 0),
            (MatmulRung::Wgmma(shape), Some(half))
                if self.kernels() == KernelSet::Hopper && half.suits_wgmma() =>
            {
                self.launch_wgmma_matmul(wgmma::matmul_kernels(), shape, half)
            }
            _ => {
                Err(Error::Invalid(format!("matmul: {rung:?} does not take this type, shape or kernel set")))
            }
        }
    }

    /// Launches one of the first two rungs, which know nothing of convolution.
    fn launch_plain_matmul<T: Float>(
        &self,
        rung: MatmulRung,
        product: &Checked<Matrix<T::Device>, T::Device>,
    ) -> Result<()> {
        let (rows, columns) = (product.a.rows, product.b.rows);
        let (kernel, blocks) = match rung {
            MatmulRung::Naive => (naive::matmul_naive(), (rows * columns).div_ceil(naive::THREADS)),
            _ => (tiled::matmul_tiled(), tiled::tiles(rows) * tiled::tiles(columns)),
        };
        let grid = Grid::new(blocks, kernel.threads).doing(product.work());
        let p = naive::Matmul { a: product.a, b: product.b, out: product.epilogue };
        // SAFETY: the shapes agree, and each thread writes its own output, if that is inside the matrix.
        unsafe { self.launch(kernel, grid, &p) }
    }

    pub(super) fn launch_wgmma_matmul(
        &self,
        mut variants: Vec<Variant<TensorMap>>,
        wanted: Option<Shape>,
        product: &Checked<Matrix<Half>, Half>,
    ) -> Result<()> {
        variants.retain(|variant| wanted.is_none_or(|shape| shape == variant.shape));
        let form = Form::of(&product.epilogue);
        let unknown = || Error::Invalid(format!("matmul: there is no {form:?} kernel for {wanted:?}"));
        let variant = product.choose(self, variants).ok_or_else(unknown)?;
        let a = self.matrix_map(product.a, variant.shape.height(product.a.rows))?;
        product.launch_wgmma(self, variant, a, product.a.columns.div_ceil(wgmma::STEP))
    }
}
