//! The product, compiled for each operand, format and form of epilogue, and each for both generations.

use super::product;
use crate::conv::{Windows, MAX_RANK};
use crate::element::{Half, Pixel};
use crate::epilogue::Form;
use crate::matmul::{Matrix, Product};
use crate::tensor_cores::Generation;

/// Declares two kernels for each row, and a function that gives the host either.
macro_rules! for_both_generations {
    ($($(#[$doc:meta])* $name:ident = $turing:ident | $ampere:ident: $A:ty, $F:ty, $form:ident;)*) => {$(
        kernel! {
            #[launch("basic", threads = 128, minctasm = 2)]
            pub fn $turing(p: &Product<$A, Half>) {
                product::<_, $F>(p, Generation::Turing, Form::$form);
            }

            #[launch("ampere", threads = 128, minctasm = 2)]
            pub fn $ampere(p: &Product<$A, Half>) {
                product::<_, $F>(p, Generation::Ampere, Form::$form);
            }
        }

        $(#[$doc])*
        #[cfg(not(target_os = "cuda"))]
        pub fn $name(generation: Generation) -> crate::kernel::Kernel<Product<$A, Half>> {
            match generation {
                Generation::Turing => $turing(),
                Generation::Ampere => $ampere(),
            }
        }
    )*};
}

for_both_generations! {
    /// The product of two matrices.
    matmul = matmul_turing | matmul_mma: Matrix<Half>, Half, Any;
    /// The same, with a ReLU after the residual.
    rectified = matmul_turing_rectified | matmul_mma_rectified: Matrix<Half>, Half, Rectified;
    /// The same, with rotary positions.
    rotated = matmul_turing_rotated | matmul_mma_rotated: Matrix<Half>, Half, Rotated;
    /// The product of two matrices of bytes, whose rows are whole packets.
    int8 = matmul_turing_int8 | matmul_mma_int8: Matrix<Half>, i8, Any;
    /// The same, with rotary positions.
    int8_rotated = matmul_turing_int8_rotated | matmul_mma_int8_rotated: Matrix<Half>, i8, Rotated;
    /// A 1-D or 2-D convolution.
    conv = conv_turing | conv_mma: Windows<Half, 2>, Half, Any;
    /// A convolution of higher rank.
    conv_nd = conv_nd_turing | conv_nd_mma: Windows<Half, MAX_RANK>, Half, Any;
    /// A 2-D convolution of pixels.
    conv_pixels = conv_pixels_turing | conv_pixels_mma: Windows<Pixel, 2>, Half, Any;
}
