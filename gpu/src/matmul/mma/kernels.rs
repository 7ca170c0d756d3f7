//! The product, compiled for each operand, format and form of epilogue, and each for both generations.

use super::product;
use crate::conv::{Windows, MAX_RANK};
use crate::element::{Half, Pixel};
use crate::epilogue::Form;
use crate::matmul::{Matrix, Product};
use crate::tensor_cores::Generation;

/// Declares two kernels for each form, and for each operand a function that gives the host the one that it needs.
/// The last form is `Any`.
macro_rules! variants {
    ($($(#[$doc:meta])* $name:ident: $A:ty, $F:ty { $($form:ident: $turing:ident | $ampere:ident,)* })*) => {$(
        kernel! {$(
            #[launch("basic", threads = 128, minctasm = 2)]
            pub fn $turing(p: &Product<$A, Half>) {
                product::<_, $F>(p, Generation::Turing, Form::$form);
            }

            #[launch("ampere", threads = 128, minctasm = 2)]
            pub fn $ampere(p: &Product<$A, Half>) {
                product::<_, $F>(p, Generation::Ampere, Form::$form);
            }
        )*}

        $(#[$doc])*
        #[cfg(not(target_os = "cuda"))]
        pub fn $name(generation: Generation, form: Form) -> Option<crate::kernel::Kernel<Product<$A, Half>>> {
            let all = [$((Form::$form, if generation == Generation::Turing { $turing() } else { $ampere() })),*];
            all.into_iter().find(|(own, _)| own.serves(form)).map(|(_, kernel)| kernel)
        }
    )*};
}

variants! {
    /// The product of two matrices.
    matmul: Matrix<Half>, Half {
        Plain: matmul_turing_plain | matmul_mma_plain,
        Gated: matmul_turing_gated | matmul_mma_gated,
        Residual: matmul_turing_residual | matmul_mma_residual,
        Rectified: matmul_turing_rectified | matmul_mma_rectified,
        Rotated: matmul_turing_rotated | matmul_mma_rotated,
        Any: matmul_turing | matmul_mma,
    }
    /// The product of two matrices of bytes, whose rows are whole packets.
    int8: Matrix<Half>, i8 {
        Plain: matmul_turing_int8_plain | matmul_mma_int8_plain,
        Gated: matmul_turing_int8_gated | matmul_mma_int8_gated,
        Rotated: matmul_turing_int8_rotated | matmul_mma_int8_rotated,
        Any: matmul_turing_int8 | matmul_mma_int8,
    }
    /// A 1-D or 2-D convolution.
    conv: Windows<Half, 2>, Half { Any: conv_turing | conv_mma, }
    /// A convolution of higher rank.
    conv_nd: Windows<Half, MAX_RANK>, Half { Any: conv_nd_turing | conv_nd_mma, }
    /// A 2-D convolution of pixels.
    conv_pixels: Windows<Pixel, 2>, Half { Any: conv_pixels_turing | conv_pixels_mma, }
}
