//! What happens to a matmul's or a convolution's sums on their way out:
//!
//! ```text
//! out[row, column] = activation(sum * row_scale[row] + bias[column]) + residual[row, column]
//! ```
//!
//! Every rung ends here, and nothing but the finished value reaches global memory. A matmul whose width
//! is a multiple of 8 may end in one more step: a ReLU after the residual, [`rotary`] positions, or rounding to FP8.
//!
//! The row scale is a layernorm, folded in. For a row with a mean of zero, layernorm is one factor,
//! `1 / sqrt(mean(x²) + epsilon)`, and that can be applied after the matmul as well as before it. The
//! sums of squares that it needs are left behind by the epilogue of the matmul that wrote the row.

pub mod factors;
mod form;
pub mod rotary;
pub mod warp;

pub use self::form::Form;
use self::rotary::{rotate, Rotary};
use crate::activation::{activate, Activation};
use crate::arch::rsqrt;
use crate::element::{Chunk, Float};
use crate::view::Global;
use glam::Vec4;

/// Each row's sum of squares, in parts that are added up when they are read.
///
/// Tiles write a part for every [`Squares::SPAN`] columns. That needs no atomics, so the result has
/// the same bits on every run.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Squares {
    /// `[rows, parts]`
    pub sums: Global<f32>,
    /// Parts in a row, a multiple of 4. Those past the last column stay zero.
    pub parts: u32,
}

impl Squares {
    /// The columns that one part covers.
    pub const SPAN: u32 = 64;
    /// The widest row whose parts tiles can write. A wider one has its whole sum in part 0.
    pub const MAX_WIDTH: u32 = 2048;
    /// Stands for sums of squares that were left out.
    pub const NONE: Self = Self { sums: Global::NONE, parts: 0 };

    /// The parts that rows of `width` values need.
    pub const fn parts_for(width: u32) -> u32 {
        let width = if width < Self::MAX_WIDTH { width } else { Self::MAX_WIDTH };
        (width + 4 * Self::SPAN - 1) / (4 * Self::SPAN) * 4
    }

    /// The whole sum of `row`.
    #[inline(always)]
    fn sum(self, row: u32) -> f32 {
        let mut sum = 0.0;
        unroll!(for four in 0..Self::MAX_WIDTH / Self::SPAN / 4 {
            if 4 * four < self.parts {
                sum += Self::sum_of_four(self.sums.load(row * self.parts + 4 * four));
            }
        });
        sum
    }

    #[inline(always)]
    fn sum_of_four(parts: Vec4) -> f32 {
        (parts.x + parts.y) + (parts.z + parts.w)
    }
}

/// The layernorm of a matmul's left operand.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RowNorm {
    /// The sums of squares of the left operand's rows.
    pub squares: Squares,
    /// One over the left operand's width.
    pub per_element: f32,
    /// Added to the variance.
    pub epsilon: f32,
}

impl RowNorm {
    /// A scale of exactly 1.
    pub const NONE: Self = Self { squares: Squares::NONE, per_element: 0.0, epsilon: 0.0 };

    #[inline(always)]
    fn scale(self, squares: f32) -> f32 {
        if self.squares.parts == 0 {
            1.0
        } else {
            rsqrt(squares * self.per_element + self.epsilon)
        }
    }
}

/// The output of a matmul or a convolution, and the steps that lead to it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Epilogue<T> {
    /// `[rows, columns]`
    pub out: Global<T>,
    /// Rows in the output.
    pub rows: u32,
    /// Columns in the output.
    pub columns: u32,
    /// The layernorm that gives each row its scale.
    pub norm: RowNorm,
    /// `[columns]`, optional. For bytes it also holds the columns' scales: see [`Format`](crate::tensor_cores::Format).
    pub bias: Global<f32>,
    /// The function that is applied after the bias.
    pub activation: Activation,
    /// Whether a ReLU follows the residual. Only kernels of [`Form::Rectified`] apply it.
    pub rectify: bool,
    /// `[rows, columns]`, optional. It may be `out` itself.
    pub residual: Global<T>,
    /// The output rows' sums of squares, optional. Only [`warp::WarpEpilogue`] writes them, for whole chunks.
    pub squares: Squares,
    /// Only kernels of [`Form::Rotated`] apply it.
    pub rotary: Rotary,
    /// If it is above zero, `out` is half as wide, and gets the results times this as FP8. Only kernels of
    /// [`Form::Narrowed`] apply it.
    pub fp8_scale: f32,
}

/// The ReLU of eight values.
#[inline(always)]
fn rectify(mut values: Chunk) -> Chunk {
    activate::<f32, _>(Activation::Relu, &mut values);
    values
}

impl<T: Float> Epilogue<T> {
    /// The scale of `row`, which is inside the output.
    #[inline(always)]
    pub fn row_scale(&self, row: u32) -> f32 {
        self.norm.scale(self.norm.squares.sum(row))
    }

    /// The bias of `column`, which is inside the output.
    #[inline(always)]
    pub fn bias(&self, column: u32) -> f32 {
        if self.bias.is_some() {
            self.bias.get(column)
        } else {
            0.0
        }
    }

    /// The whole epilogue, for one sum inside the output.
    #[inline(always)]
    pub fn store(&self, row: u32, column: u32, sum: f32) {
        self.finish(row, column, sum * self.row_scale(row) + self.bias(column));
    }

    /// Activates and writes one value that has its scale and bias.
    #[inline(always)]
    pub fn finish(&self, row: u32, column: u32, mut value: f32) {
        let at = row * self.columns + column;
        activate::<T, _>(self.activation, &mut value);
        if self.residual.is_some() {
            value += self.residual.get(at).to_f32();
        }
        self.out.set(at, T::from_f32(value));
    }

    /// Like [`Epilogue::finish`] for eight values, where `column` and `columns` are multiples of 8.
    #[inline(always)]
    pub fn finish_chunk(&self, form: Form, row: u32, column: u32, mut values: Chunk) {
        let at = row * self.columns + column;
        activate::<T, _>(self.activation, &mut values);
        if self.residual.is_some() {
            let residual = T::load_chunk(self.residual, at);
            unroll!(for i in 0..8 {
                values[i] += residual[i];
            });
        }
        match form {
            Form::Rectified => values = rectify(values),
            Form::Rotated => values = rotate(values, self.rotary.turns(row, column)),
            _ => {}
        }
        T::store_chunk(self.out, at, values);
    }
}
