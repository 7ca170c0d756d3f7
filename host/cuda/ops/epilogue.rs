//! What a matmul or a convolution does with its sums.

use crate::cuda::{Float, Gpu, Tensor, f16};
use crate::{Activation, Error, Result};
use gpu::divisor::Divisor;
use gpu::epilogue::rotary::Rotary;
use gpu::epilogue::{RowNorm, Squares};
use std::fmt;

/// The steps fused into a matmul or a convolution: `activation(sum + bias) + residual`.
///
/// They happen before the result leaves the multiprocessor, so they cost no pass over memory.
#[derive(Debug)]
pub struct Epilogue<'a, T: Float> {
    bias: Option<&'a Tensor<f32>>,
    activation: Activation,
    residual: Option<&'a Tensor<T>>,
    accumulate: bool,
    norm: Option<(&'a Tensor<f32>, f32)>,
    squares: Option<&'a mut Tensor<f32>>,
    last: Option<LastStep<'a>>,
}

/// A step that only the kernels of its own [`Form`](gpu::epilogue::Form) can take.
#[derive(Clone, Copy, Debug)]
enum LastStep<'a> {
    Rectify,
    Rotate { turns: &'a Tensor<f16>, end: usize },
    Narrow { scale: f32 },
}

/// What an epilogue ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Matmul,
    MatmulInt8,
    MatmulFp8,
    Conv,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Matmul => "matmul",
            Self::MatmulInt8 => "matmul_int8",
            Self::MatmulFp8 => "matmul_fp8",
            Self::Conv => "conv",
        })
    }
}

impl<T: Float> Default for Epilogue<'_, T> {
    fn default() -> Self {
        let activation = Activation::Identity;
        Self {
            bias: None,
            activation,
            residual: None,
            accumulate: false,
            norm: None,
            squares: None,
            last: None,
        }
    }
}

impl<'a, T: Float> Epilogue<'a, T> {
    /// No steps: the sums as they are.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds one value to each output column, or channel.
    pub fn bias(self, bias: &'a Tensor<f32>) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Applies a function after the bias.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Adds a tensor of the output's shape after the activation.
    pub fn residual(self, residual: &'a Tensor<T>) -> Self {
        Self { residual: Some(residual), accumulate: false, ..self }
    }

    /// Takes what the output holds as the residual.
    pub fn accumulate(self) -> Self {
        Self { residual: None, accumulate: true, ..self }
    }

    /// Scales each row of `a` by `1 / sqrt(mean(x²) + epsilon)`, from its sums of squares.
    #[doc(hidden)]
    pub fn normed(self, squares: &'a Tensor<f32>, epsilon: f32) -> Self {
        Self { norm: Some((squares, epsilon)), ..self }
    }

    /// Leaves the output's sums of squares here, if the rung can: see [`Gpu::writes_squares`].
    #[doc(hidden)]
    pub fn squares(self, squares: &'a mut Tensor<f32>) -> Self {
        Self { squares: Some(squares), ..self }
    }

    /// Applies a ReLU after the residual. For an f16 matmul with a residual and a width that is a multiple of 8.
    #[doc(hidden)]
    pub fn rectified(self) -> Self {
        Self { last: Some(LastStep::Rectify), ..self }
    }

    /// Applies [rotary positions](gpu::epilogue::rotary) to the columns before `end`. `turns` has the shape
    /// `[tokens, head size]`. For an f16 matmul with no residual, whose width and heads are multiples of 8.
    #[doc(hidden)]
    pub fn rotated(self, turns: &'a Tensor<f16>, end: usize) -> Self {
        Self { last: Some(LastStep::Rotate { turns, end }), ..self }
    }

    /// Multiplies the results by a positive `scale`, and writes them as FP8, two in the place of one f16. For
    /// [`Gpu::matmul_int8`] on `hopper`, with a gated activation, no residual and a width that is a multiple of 8.
    #[doc(hidden)]
    pub fn narrowed(self, scale: f32) -> Self {
        Self { last: Some(LastStep::Narrow { scale }), ..self }
    }

    /// How many results share an element of the output.
    pub(super) fn results_an_element(&self) -> usize {
        if matches!(self.last, Some(LastStep::Narrow { .. })) { 2 } else { 1 }
    }

    /// Checks the last step, if there is one, and gives its rotary positions.
    fn bind_last(&self, gpu: &Gpu, operation: Operation, columns: usize) -> Result<Rotary> {
        let Some(last) = self.last else { return Ok(Rotary::none()) };
        let adds = self.accumulate || self.residual.is_some();
        let fits = operation != Operation::Conv
            && size_of::<T>() == 2
            && columns.is_multiple_of(8)
            && self.squares.is_none();
        let alone = fits && self.activation == Activation::Identity;
        let gates_bytes = fits && operation == Operation::MatmulInt8 && self.activation.is_gated();
        match last {
            LastStep::Rectify if alone && adds => return Ok(Rotary::none()),
            LastStep::Narrow { scale } if gates_bytes && !adds && scale > 0.0 => return Ok(Rotary::none()),
            LastStep::Rotate { turns, end } if alone && !adds => {
                if let [tokens @ (1..), head_size @ (1..)] = turns.sizes("matmul: the turns")?
                    && head_size.is_multiple_of(8)
                    && end.is_multiple_of(head_size)
                {
                    let [tokens, head_size] = [tokens, head_size].map(|size| Divisor::new(size as u32));
                    return Ok(Rotary {
                        turns: gpu.view(turns)?,
                        tokens,
                        head_size,
                        end: end.min(columns) as u32,
                    });
                }
            }
            _ => {}
        }
        Err(Error::Invalid(format!("{operation}: {last:?} does not suit this type, shape or epilogue")))
    }

    /// The kernels' form, for an `out` of the right shape and sums over `depth` products.
    pub(super) fn bind(
        &self,
        gpu: &Gpu,
        operation: Operation,
        depth: usize,
        out: &Tensor<T>,
    ) -> Result<gpu::epilogue::Epilogue<T::Device>> {
        let (&columns, leading) = out.shape().split_last().expect("the launcher checked the output's shape");
        let (rows, columns) = (leading.iter().product(), columns * self.results_an_element());
        let squares_of = |tensor: &Tensor<f32>, width: usize| {
            let parts = Squares::parts_for(width as u32);
            tensor.expect_shape(format_args!("{operation}: the sums of squares"), &[rows, parts as usize])?;
            Ok::<_, crate::Error>(Squares { sums: gpu.view(tensor)?, parts })
        };
        if let Some(bias) = self.bias {
            bias.expect_shape(format_args!("{operation}: the bias"), &[columns])?;
        }
        if let Some(residual) = self.residual {
            residual.expect_shape(format_args!("{operation}: the residual"), out.shape())?;
        }
        let norm = match self.norm {
            Some((squares, epsilon)) => {
                RowNorm { squares: squares_of(squares, depth)?, per_element: 1.0 / depth as f32, epsilon }
            }
            None => RowNorm::NONE,
        };
        Ok(gpu::epilogue::Epilogue {
            out: gpu.view(out)?,
            rows: rows as u32,
            columns: columns as u32,
            norm,
            bias: gpu.optional_view(self.bias)?,
            activation: self.activation,
            rectify: matches!(self.last, Some(LastStep::Rectify)),
            rotary: self.bind_last(gpu, operation, columns)?,
            fp8_scale: if let Some(LastStep::Narrow { scale }) = self.last { scale } else { 0.0 },
            residual: gpu.optional_view(if self.accumulate { Some(out) } else { self.residual })?,
            squares: (self.squares.as_deref().filter(|_| gpu.writes_squares(columns)))
                .map_or(Ok(Squares::NONE), |squares| squares_of(squares, columns))?,
        })
    }
}
