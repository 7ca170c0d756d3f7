//! The parameter of each exercise's kernel, which the checker fills in. Matrices are row-major.

use gpu::element::Half;
use gpu::view::Global;

/// Two vectors and their sum, each of `len` elements.
#[repr(C)]
pub struct Add {
    pub a: Global<f32>,
    pub b: Global<f32>,
    pub out: Global<f32>,
    pub len: u32,
}

/// A vector and what becomes of it, each of `len` elements.
#[repr(C)]
pub struct Vector {
    pub x: Global<f32>,
    pub out: Global<f32>,
    pub len: u32,
}

/// A matrix and what becomes of it.
#[repr(C)]
pub struct Matrix<T = f32> {
    /// `[rows, columns]`
    pub x: Global<T>,
    /// The exercise gives its shape.
    pub out: Global<T>,
    pub rows: u32,
    pub columns: u32,
}

#[repr(C)]
pub struct LayerNorm {
    /// `[rows, columns]`
    pub x: Global<f32>,
    /// `[columns]`
    pub gamma: Global<f32>,
    /// `[columns]`
    pub beta: Global<f32>,
    /// `[rows, columns]`
    pub out: Global<f32>,
    pub columns: u32,
    pub epsilon: f32,
}

#[repr(C)]
pub struct Matmul {
    /// `[rows, depth]`
    pub a: Global<f32>,
    /// `[depth, columns]`
    pub b: Global<f32>,
    /// `[rows, columns]`
    pub out: Global<f32>,
    pub rows: u32,
    pub columns: u32,
    pub depth: u32,
}

/// A product of f16 matrices. `b` is transposed, as tensor cores like it.
#[repr(C)]
pub struct HalfMatmul {
    /// `[rows, depth]`
    pub a: Global<Half>,
    /// `[columns, depth]`
    pub b: Global<Half>,
    /// `[rows, columns]`
    pub out: Global<f32>,
    pub columns: u32,
    pub depth: u32,
}

/// A 3x3 convolution of a grey picture into 32 channels, with a border of zeros.
#[repr(C)]
pub struct Conv {
    /// `[height, width]`
    pub x: Global<f32>,
    /// `[3, 3, 32]`
    pub weights: Global<f32>,
    /// `[32]`
    pub bias: Global<f32>,
    /// `[height * width, 32]`
    pub residual: Global<f32>,
    /// `[height * width, 32]`
    pub out: Global<f32>,
    /// `[height * width]`
    pub squares: Global<f32>,
    pub height: u32,
    pub width: u32,
}

impl Conv {
    /// The convolution itself, for one channel of one pixel.
    #[inline(always)]
    pub fn window_sum(&self, pixel: u32, channel: u32) -> f32 {
        let mut sum = 0.0;
        for tap in 0..9 {
            // Counted from the border's corner, which is one pixel outside the picture.
            let (y, x) = (pixel / self.width + tap / 3, pixel % self.width + tap % 3);
            if (1..=self.height).contains(&y) && (1..=self.width).contains(&x) {
                sum += self.x.get((y - 1) * self.width + x - 1) * self.weights.get(tap * 32 + channel);
            }
        }
        sum
    }
}

/// One head of attention. Each matrix is `[tokens, 32]`.
#[repr(C)]
pub struct Attention {
    pub queries: Global<f32>,
    pub keys: Global<f32>,
    pub values: Global<f32>,
    pub out: Global<f32>,
    pub tokens: u32,
}
