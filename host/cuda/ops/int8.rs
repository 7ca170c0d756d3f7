//! Matrix multiplication in eight bits: signed bytes, and FP8.

use super::epilogue::Operation;
use super::product::Checked;
use crate::backend::INT8_ALIGNMENT;
use crate::cuda::{Epilogue, Gpu, KernelSet, MatmulRung, Tensor, Value, f16};
use crate::{Error, Result};
use gpu::element::Half;
use gpu::epilogue::Form;
use gpu::matmul::wgmma::Shape;
use gpu::matmul::{Matrix, mma, wgmma};

impl Gpu {
    /// `out = epilogue(a · bᵀ)` on tensor cores, where K is a multiple of 16. In place of the epilogue's bias,
    /// `columns` has a scale and a bias for each column. With no `rung`, it takes the kernel set's highest.
    #[doc(hidden)]
    pub fn matmul_int8(
        &self,
        rung: Option<MatmulRung>,
        [a, b]: [&Tensor<i8>; 2],
        columns: &Tensor<f16>,
        epilogue: Epilogue<f16>,
        out: &mut Tensor<f16>,
    ) -> Result<()> {
        let product = self.check_bytes(Operation::MatmulInt8, (a, b), columns, epilogue, out)?;
        let has_wgmma = self.kernels() == KernelSet::Hopper && product.suits_wgmma();
        let rung = rung.unwrap_or(if has_wgmma {
            MatmulRung::Wgmma(None)
        } else {
            MatmulRung::mma_of(self.kernels())
        });
        match (rung, rung.generation(self.kernels())) {
            (MatmulRung::Wgmma(shape), _) if has_wgmma => {
                self.launch_wgmma_matmul(wgmma::int8_kernels(), shape, &product)
            }
            (_, Some(generation)) => product.launch_mma(self, generation, mma::int8),
            (rung, _) => Err(Error::Invalid(format!(
                "matmul_int8: {rung:?} does not take bytes of this shape on the {} kernels",
                self.kernels()
            ))),
        }
    }

    /// The same on `hopper` for bytes that are FP8, with a residual and no activation. `a` is as
    /// [`Epilogue::narrowed`] writes it. With no `tile`, it takes the quickest.
    #[doc(hidden)]
    pub fn matmul_fp8(
        &self,
        tile: Option<Shape>,
        (a, b): (&Tensor<f16>, &Tensor<i8>),
        columns: &Tensor<f16>,
        epilogue: Epilogue<f16>,
        out: &mut Tensor<f16>,
    ) -> Result<()> {
        let product = self.check_bytes(Operation::MatmulFp8, (a, b), columns, epilogue, out)?;
        if self.kernels() != KernelSet::Hopper || !product.suits_wgmma() {
            return Err(Error::Invalid(format!(
                "matmul_fp8: the {} kernels do not take FP8 of this shape",
                self.kernels()
            )));
        }
        self.launch_wgmma_matmul(wgmma::fp8_kernels(), tile, &product)
    }

    fn check_bytes<A: Value>(
        &self,
        operation: Operation,
        (a, b): (&Tensor<A>, &Tensor<i8>),
        columns: &Tensor<f16>,
        epilogue: Epilogue<f16>,
        out: &Tensor<f16>,
    ) -> Result<Checked<Matrix<Half>, Half>> {
        let invalid = |cause: &str| Err(Error::Invalid(format!("{operation}: {cause}")));
        let ([m, a_width], [n, _]) =
            (a.sizes(format_args!("{operation}: a"))?, b.sizes(format_args!("{operation}: b"))?);
        let k = a_width * size_of::<A>();
        b.expect_shape(format_args!("{operation}: b"), &[n, k])?;
        columns.expect_shape(format_args!("{operation}: columns"), &[n, 2])?;
        out.expect_shape(format_args!("{operation}: out"), &[m, n.div_ceil(epilogue.results_an_element())])?;
        if !k.is_multiple_of(INT8_ALIGNMENT) {
            return invalid(&format!("a depth of {k} is no multiple of {INT8_ALIGNMENT}"));
        }
        let mut epilogue = epilogue.bind(self, operation, k, out)?;
        if epilogue.bias.is_some() || Form::of(&epilogue) == Form::Rectified {
            return invalid("the epilogue can have no bias of its own, and no ReLU after its residual");
        }
        if epilogue.columns as usize != n {
            return invalid(&format!("{n} results are no whole pairs"));
        }
        epilogue.bias = self.view(columns)?.cast();
        // The kernels move two bytes as one f16.
        let pairs = |data, rows: usize| Matrix { data, rows: rows as u32, columns: k as u32 / 2 };
        let (a, b) = (pairs(self.view(a)?.cast(), m), pairs(self.view(b)?.cast(), n));
        Ok(Checked { a, b, epilogue, groups: 1, a_bytes: m * k, packed: 2 })
    }
}
