//! Tensor maps for f16 tiles 64 values wide, swizzled as wgmma reads them.

use super::check;
use super::symbols::{cuTensorMapEncodeIm2col, cuTensorMapEncodeTiled};
use crate::Result;
use gpu::arch::hopper::{Corners, TensorMap};
use gpu::element::Half;
use gpu::matmul::Matrix;
use gpu::view::Global;

const FLOAT16: u32 = 6;
const NO_INTERLEAVE: u32 = 0;
const SWIZZLE_128_BYTES: u32 = 3;
const FETCH_256_BYTES: u32 = 3;
const FILL_WITH_ZERO: u32 = 0;
const WIDTH: u32 = 64;

/// A matrix, moved `box_rows` rows at a time. Its width is a multiple of 8.
pub fn matrix(Matrix { data, rows, columns }: Matrix<Half>, box_rows: u32) -> Result<TensorMap> {
    let mut map = TensorMap([0; 16]);
    let (sizes, pitches) = ([columns as u64, rows as u64], [2 * columns as u64]);
    // SAFETY: each array has the length that a rank of 2 calls for. The address is only recorded.
    let status = unsafe {
        cuTensorMapEncodeTiled(
            (&raw mut map).cast(),
            FLOAT16,
            2,
            data.address(),
            sizes.as_ptr(),
            pitches.as_ptr(),
            [WIDTH, box_rows].as_ptr(),
            [1, 1].as_ptr(),
            NO_INTERLEAVE,
            SWIZZLE_128_BYTES,
            FETCH_256_BYTES,
            FILL_WITH_ZERO,
        )
    };
    check("encoding a tensor map", status).map(|()| map)
}

/// The windows over `[images, height, width, channels]`, moved `windows` at a time.
pub fn windows(input: Global<Half>, shape: [u32; 4], corners: &Corners, windows: u32) -> Result<TensorMap> {
    let mut map = TensorMap([0; 16]);
    let [images, height, width, channels] = shape.map(u64::from);
    let sizes = [channels, width, height, images];
    let pitches = [2 * channels, 2 * channels * width, 2 * channels * width * height];
    // SAFETY: each array has the length that a rank of 4 calls for. The address is only recorded.
    let status = unsafe {
        cuTensorMapEncodeIm2col(
            (&raw mut map).cast(),
            FLOAT16,
            4,
            input.address(),
            sizes.as_ptr(),
            pitches.as_ptr(),
            corners.first.as_ptr(),
            corners.last.as_ptr(),
            WIDTH,
            windows,
            [1, corners.stride[0], corners.stride[1], 1].as_ptr(),
            NO_INTERLEAVE,
            SWIZZLE_128_BYTES,
            FETCH_256_BYTES,
            FILL_WITH_ZERO,
        )
    };
    check("encoding a tensor map", status).map(|()| map)
}
