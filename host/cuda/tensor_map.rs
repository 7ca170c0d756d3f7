//! Tensor maps for TMA, which the driver and the simulator each encode in their own way.

use super::Gpu;
use super::driver::tensor_map;
use crate::{Error, Result};
use gpu::arch::hopper::{Corners, TensorMap};
use gpu::arch::simulated::hopper::Tensor;
use gpu::element::Half;
use gpu::matmul::Matrix;
use gpu::view::Global;

impl Gpu {
    /// A matrix, moved `box_rows` rows at a time. Its width is a multiple of 8.
    pub(super) fn matrix_map(&self, matrix: Matrix<Half>, box_rows: u32) -> Result<TensorMap> {
        let Matrix { data, rows, columns } = matrix;
        match self.stream {
            Some(_) => tensor_map::matrix(matrix, box_rows),
            None => simulated(Tensor { data, shape: [1, 1, rows, columns], box_rows, corners: None }),
        }
    }

    /// The windows over `[images, height, width, channels]`, moved `box_rows` at a time.
    pub(super) fn windows_map(
        &self,
        data: Global<Half>,
        shape: [u32; 4],
        corners: &Corners,
        box_rows: u32,
    ) -> Result<TensorMap> {
        match self.stream {
            Some(_) => tensor_map::windows(data, shape, corners, box_rows),
            None => simulated(Tensor { data, shape, box_rows, corners: Some(*corners) }),
        }
    }
}

fn simulated(tensor: Tensor) -> Result<TensorMap> {
    tensor
        .encode()
        .map_err(|rule| Error::Gpu { operation: "encoding a tensor map".into(), cause: rule.into() })
}
