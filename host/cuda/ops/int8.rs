//! Matrix multiplication in signed bytes.

use super::product::Checked;
use crate::backend::INT8_ALIGNMENT;
use crate::cuda::{Epilogue, Gpu, KernelSet, MatmulRung, Tensor, f16};
use crate::{Error, Result};
use gpu::epilogue::Form;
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
        let invalid = |cause: String| Err(Error::Invalid(format!("matmul_int8: {cause}")));
        let ([m, k], [n, _]) = (a.sizes("matmul_int8: a")?, b.sizes("matmul_int8: b")?);
        b.expect_shape("matmul_int8: b", &[n, k])?;
        columns.expect_shape("matmul_int8: columns", &[n, 2])?;
        out.expect_shape("matmul_int8: out", &[m, n])?;
        if !k.is_multiple_of(INT8_ALIGNMENT) {
            return invalid(format!("a depth of {k} is no multiple of {INT8_ALIGNMENT}"));
        }
        let mut epilogue = epilogue.bind(self, "matmul", k, out)?;
        let form = Form::of(&epilogue);
        if epilogue.bias.is_some() || form == Form::Rectified {
            return invalid(
                "the epilogue can have no bias of its own, and no ReLU after its residual".into(),
            );
        }
        epilogue.bias = self.view(columns)?.cast();
        // The kernels move two bytes as one f16.
        let pairs = |bytes: &Tensor<i8>, rows: usize| {
            self.view(bytes).map(|data| Matrix {
                data: data.cast(),
                rows: rows as u32,
                columns: k as u32 / 2,
            })
        };
        let product = Checked { a: pairs(a, m)?, b: pairs(b, n)?, epilogue, groups: 1, a_bytes: a.bytes() };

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
            (rung, _) => invalid(format!(
                "{rung:?} does not take bytes of this shape on the {} kernels",
                self.kernels()
            )),
        }
    }
}
