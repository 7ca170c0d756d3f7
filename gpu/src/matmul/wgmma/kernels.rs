//! The pipeline, compiled for each source, format, tile shape and form of epilogue that is worth a kernel.

use super::{pipeline, Pipeline, Pixels, Shape, Taps};
use crate::arch::hopper::TensorMap;
use crate::element::{Fp8, Half};
use crate::epilogue::Form;

/// A kernel, and what it was compiled for.
#[cfg(not(target_os = "cuda"))]
pub struct Variant<A> {
    /// The kernel's tile, ring and cluster.
    pub shape: Shape,
    /// The epilogues that it can run.
    pub form: Form,
    /// The kernel.
    pub kernel: crate::kernel::Kernel<Pipeline<A>>,
}

/// Declares a kernel for each row, and a function that lists them for the host.
macro_rules! variants {
    ($(#[$doc:meta])* $list:ident: $source:ty, $F:ty = $($shape:ident $bounds:tt { $($name:ident: $form:ident),* })*) => {
        $($(variants!(@kernel $name, $source, $F, $shape, $form, $bounds);)*)*

        $(#[$doc])*
        #[cfg(not(target_os = "cuda"))]
        pub fn $list() -> Vec<Variant<$source>> {
            vec![$($(Variant { shape: Shape::$shape, form: Form::$form, kernel: $name() },)*)*]
        }
    };
    (@kernel $name:ident, $source:ty, $F:ty, $shape:ident, $form:ident, ($($bounds:tt)*)) => {
        kernel! {
            #[launch("hopper", $($bounds)*)]
            pub fn $name(p: &Pipeline<$source>) {
                pipeline::<_, $F, { Shape::$shape.columns as usize / 8 }>(p, Shape::$shape, Form::$form);
            }
        }
    };
}

variants! {
    /// The kernels for the product of two matrices.
    matmul_kernels: TensorMap, Half =
    LARGE (threads = 384, minctasm = 1, cluster_dim_x = 2) {
        matmul_128x256: Plain, matmul_128x256_gated: Gated, matmul_128x256_residual: Residual, matmul_128x256_any: Any,
        matmul_128x256_rectified: Rectified, matmul_128x256_rotated: Rotated, matmul_128x256_gelu: Gelu
    }
    MEDIUM (threads = 384, minctasm = 1, cluster_dim_x = 2) { matmul_128x192: Plain, matmul_128x192_residual: Residual }
    SQUARE (threads = 288, minctasm = 1) {
        matmul_128x128: Plain, matmul_128x128_gated: Gated, matmul_128x128_residual: Residual, matmul_128x128_any: Any,
        matmul_128x128_rectified: Rectified
    }
    SMALL (threads = 160, minctasm = 2) {
        matmul_64x128: Plain, matmul_64x128_gated: Gated, matmul_64x128_any: Any, matmul_64x128_rotated: Rotated,
        matmul_64x128_residual: Residual
    }
    TINY (threads = 160, minctasm = 2) {
        matmul_64x64: Plain, matmul_64x64_residual: Residual, matmul_64x64_any: Any, matmul_64x64_rectified: Rectified
    }
}

variants! {
    /// The kernels for the product of two matrices of signed bytes.
    int8_kernels: TensorMap, i8 =
    LARGE (threads = 384, minctasm = 1, cluster_dim_x = 2) {
        int8_128x256: Plain, int8_128x256_gated: Gated, int8_128x256_any: Any, int8_128x256_rotated: Rotated,
        int8_128x256_narrowed: Narrowed
    }
    SMALL (threads = 160, minctasm = 2) {
        int8_64x128: Plain, int8_64x128_gated: Gated, int8_64x128_any: Any, int8_64x128_rotated: Rotated,
        int8_64x128_narrowed: Narrowed
    }
}

variants! {
    /// The kernels that add the product of two matrices of FP8 to a residual.
    fp8_kernels: TensorMap, Fp8 =
    LARGE (threads = 384, minctasm = 1, cluster_dim_x = 2) { fp8_128x256: Residual }
    MEDIUM (threads = 384, minctasm = 1, cluster_dim_x = 2) { fp8_128x192: Residual }
    SMALL (threads = 160, minctasm = 2) { fp8_64x128: Residual }
}

variants! {
    /// The kernels for a 2-D convolution.
    conv_kernels: Taps, Half =
    LARGE (threads = 384, minctasm = 1, cluster_dim_x = 2) { conv_128x256: Any, conv_128x256_relu: Relu }
    SQUARE (threads = 288, minctasm = 1) { conv_128x128: Any }
    TALL (threads = 544, minctasm = 1, cluster_dim_x = 2) { conv_256x64: Any }
    THREE_TAPS (threads = 544, minctasm = 1, cluster_dim_x = 2) { conv_256x64_lines: Any, conv_256x64_lines_relu: Relu }
}

variants! {
    /// The kernel for a 2-D convolution of pixels.
    pixel_kernels: Pixels, Half =
    LARGE (threads = 384, minctasm = 1, cluster_dim_x = 2) { conv_pixels_128x256: Plain }
}
