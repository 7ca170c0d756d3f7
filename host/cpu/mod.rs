//! The CPU back end: the same fused operations in f32, on all cores.
//!
//! The `gemm` crate does the multiplying and `pulp` compiles the rest for the vector instructions that
//! the machine turns out to have. Work is divided by shape alone, never by thread count, so every run
//! gives the same bits.

mod attention;
mod images;
mod int8;
mod matmul;
mod matrix;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use self::matmul::{Operand, linear, multiply};
pub use self::matrix::Matrix;
use crate::backend::{
    Backend, Finish, Fp8Layer, Grids, Image, ImageData, Int8Layer, Later, Linear, Loading, MapSize, NO_ROW,
    Norm, Patches, Sequences, Stream, Window,
};
use crate::vector::{activate, add, dot, mean, scale};
use crate::{Activation, Result};

/// Runs a model on the CPU. Its operations are done when they return, and panic on a wrong shape.
#[derive(Clone, Copy, Debug)]
pub struct Cpu;

impl Backend for Cpu {
    type Matrix = Matrix;
    type Floats = Vec<f32>;
    type Indices = Vec<u32>;
    type Pixels = Vec<u8>;
    type Squares = Vec<f32>;
    type Int8Linear = Linear<Self>;
    type Fp8Linear = Infallible;
    type Int8Rows = Stream<Self>;
    type Recording = ();
    type Transfers = ();
    type Mark = Instant;

    fn matrix(&self, rows: usize, columns: usize, values: &[f32]) -> Result<Matrix> {
        Ok(Matrix::new(rows, columns, values))
    }

    fn weights(&self, outputs: usize, inputs: usize, values: &[f32]) -> Result<Matrix> {
        Ok(Matrix::in_panels(outputs, inputs, values))
    }

    fn floats(&self, values: &[f32]) -> Result<Vec<f32>> {
        Ok(values.to_vec())
    }

    fn int8_layer(&self, layer: &Int8Layer) -> Result<Linear<Self>> {
        Ok(int8::widen(layer))
    }

    fn has_fp8(&self) -> bool {
        false
    }

    fn fp8_layer(&self, _: impl FnOnce() -> Fp8Layer) -> Result<Option<Infallible>> {
        Ok(None)
    }

    fn reserve_matrix(&self, capacity: usize) -> Result<Matrix> {
        Ok(Matrix::with_capacity(capacity))
    }

    fn reserve_floats(&self, capacity: usize) -> Result<Vec<f32>> {
        Ok(vec![0.0; capacity])
    }

    fn reserve_indices(&self, capacity: usize) -> Result<Vec<u32>> {
        Ok(Vec::with_capacity(capacity))
    }

    fn reserve_pixels(&self, capacity: usize) -> Result<Vec<u8>> {
        Ok(Vec::with_capacity(capacity))
    }

    fn reserve_stream(&self, rows: usize, width: usize) -> Result<Stream<Self>> {
        Ok(Stream { values: Matrix::with_capacity(rows * width), squares: vec![0.0; rows] })
    }

    fn reserve_int8_rows(&self, rows: usize, width: usize) -> Result<Stream<Self>> {
        self.reserve_stream(rows, width)
    }

    /// The caller's threads decode and resize as well as these could, and a resized image waits in less memory.
    fn most_pixels(&self) -> usize {
        0
    }

    fn load_images(&self, (): &mut (), images: &[&Image], to: &mut Vec<u8>) -> Result<Loading<Self>> {
        let resize = |image: &&Image| match image.data() {
            ImageData::Rgb(pixels) => (image.plan().apply(pixels), false),
            ImageData::Jpeg(_) => (vec![0; 3 * image.plan().output().0 * image.plan().output().1], true),
        };
        let uploaded = Instant::now();
        let (pixels, declined): (Vec<_>, Vec<_>) = images.par_iter().map(resize).unzip();
        *to = pixels.concat();
        Ok(Loading { uploaded, declined: Box::new(|| Ok(declined)) })
    }

    fn write_indices(&self, (): &mut (), values: &[u32], to: &mut Vec<u32>) -> Result<()> {
        values.clone_into(to);
        Ok(())
    }

    fn read_floats(&self, (): &(), from: &Vec<f32>, count: usize) -> Result<Later<Vec<f32>>> {
        let values = from[..count].to_vec();
        Ok(Box::new(|| Ok(values)))
    }

    fn mark(&self) -> Result<Instant> {
        Ok(Instant::now())
    }

    fn time_between(start: &Instant, end: &Instant) -> Result<Duration> {
        Ok(*end - *start)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn replay(&self, (): &mut (), operations: impl FnOnce() -> Result<()>) -> Result<()> {
        operations()
    }

    fn embed_patches(
        &self,
        pixels: &Vec<u8>,
        patches: Patches,
        layer: &Linear<Self>,
        unfolded: &mut Matrix,
        out: &mut Matrix,
    ) -> Result<()> {
        images::cut_patches(pixels, patches, unfolded);
        self.linear(unfolded, layer, Activation::Identity, None, out)
    }

    fn unroll_pixels(
        &self,
        pixels: &Vec<u8>,
        grids: &Grids<Self>,
        window: &Window,
        out: &mut Matrix,
    ) -> Result<()> {
        images::unroll(pixels, grids, window, out);
        Ok(())
    }

    fn add_resized_positions(&self, table: &Matrix, grids: &Grids<Self>, x: &mut Matrix) -> Result<()> {
        images::add_resized_positions(table, grids, x);
        Ok(())
    }

    fn convolve(&self, x: &Matrix, size: MapSize, layer: &Linear<Self>, out: &mut Matrix) -> Result<()> {
        images::convolve(x, size, layer, out);
        Ok(())
    }

    fn average_pool(&self, x: &Matrix, size: MapSize, window: MapSize, out: &mut Matrix) -> Result<()> {
        images::average_pool(x, size, window, out);
        Ok(())
    }

    fn add_linear_rectified(&self, x: &Matrix, layer: &Linear<Self>, sum: &mut Matrix) -> Result<()> {
        accumulate(x, layer, Activation::Relu, sum);
        Ok(())
    }

    fn gather(
        &self,
        rows: usize,
        table: (&Matrix, &Vec<u32>),
        positions: Option<(&Matrix, &Vec<u32>)>,
        out: &mut Matrix,
    ) -> Result<()> {
        out.fill_rows(rows, table.0.columns(), |index, row| {
            row.fill(0.0);
            for (table, ids) in [table].into_iter().chain(positions).filter(|(_, ids)| ids[index] != NO_ROW) {
                add(row, table.row(ids[index] as usize));
            }
        });
        Ok(())
    }

    fn layer_norm(&self, x: &Matrix, norm: &Norm<Self>, out: &mut Matrix) -> Result<()> {
        out.fill_rows(x.rows(), x.columns(), |index, row| {
            row.copy_from_slice(x.row(index));
            centre(row);
            let factor = norm_factor(dot(row, row), row.len(), norm.epsilon);
            for ((value, gamma), beta) in row.iter_mut().zip(&norm.gamma).zip(&norm.beta) {
                *value = *value * factor * gamma + beta;
            }
        });
        Ok(())
    }

    fn linear(
        &self,
        x: &Matrix,
        layer: &Linear<Self>,
        activation: Activation,
        residual: Option<&Matrix>,
        out: &mut Matrix,
    ) -> Result<()> {
        linear(
            x,
            &layer.weight,
            out,
            #[inline(always)]
            |row, columns, products, out| {
                out.copy_from_slice(products);
                add(out, &layer.bias[columns.clone()]);
                activate(out, activation);
                if let Some(residual) = residual {
                    add(out, &residual.row(row)[columns]);
                }
            },
        );
        Ok(())
    }

    fn centre(&self, stream: &mut Stream<Self>) -> Result<()> {
        stream.values.fill_rows(stream.values.rows(), stream.values.columns(), |_, row| centre(row));
        update_squares(stream);
        Ok(())
    }

    fn normed_linear(
        &self,
        stream: &Stream<Self>,
        epsilon: f32,
        layer: &Linear<Self>,
        finish: Finish<Self>,
        out: &mut Matrix,
    ) -> Result<()> {
        let activation =
            if let Finish::Activate(activation) = finish { activation } else { Activation::Identity };
        linear(
            &stream.values,
            &layer.weight,
            out,
            #[inline(always)]
            |row, columns, products, out| {
                let factor = norm_factor(stream.squares[row], stream.values.columns(), epsilon);
                for ((out, product), bias) in out.iter_mut().zip(products).zip(&layer.bias[columns]) {
                    *out = product * factor + bias;
                }
                activate(out, activation);
            },
        );
        if let Finish::Rotate(turns) = finish {
            attention::rotate(turns, out);
        }
        Ok(())
    }

    fn normed_linear_int8(
        &self,
        (stream, rounded): (&Stream<Self>, &mut Stream<Self>),
        epsilon: f32,
        layer: &Linear<Self>,
        finish: Finish<Self>,
        out: &mut Matrix,
    ) -> Result<()> {
        int8::round(stream, rounded);
        self.normed_linear(rounded, epsilon, layer, finish, out)
    }

    fn add_linear(&self, x: &Matrix, layer: &Linear<Self>, stream: &mut Stream<Self>) -> Result<()> {
        accumulate(x, layer, Activation::Identity, &mut stream.values);
        update_squares(stream);
        Ok(())
    }

    fn add_linear_fp8(&self, _: &Matrix, layer: &Infallible, _: &mut Stream<Self>) -> Result<()> {
        match *layer {}
    }

    fn attention(
        &self,
        qkv: &Matrix,
        sequences: &Sequences<Self>,
        heads: usize,
        causal: bool,
        out: &mut Matrix,
    ) -> Result<()> {
        attention::attend(qkv, &starts(sequences, qkv), heads, causal, out);
        Ok(())
    }

    fn attention_pool(
        &self,
        x: &Matrix,
        sequences: &Sequences<Self>,
        heads: usize,
        width: usize,
        out: &mut Matrix,
    ) -> Result<()> {
        attention::pool(x, &starts(sequences, x), heads, width, out);
        Ok(())
    }

    fn l2_normalize(&self, x: &Matrix, out: &mut Vec<f32>) -> Result<()> {
        for (index, row) in out[..x.rows() * x.columns()].chunks_mut(x.columns()).enumerate() {
            row.copy_from_slice(x.row(index));
            // In f64, where the squares of finite values cannot overflow.
            let length = row.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
            if length != 0.0 {
                scale(row, length.recip() as f32);
            }
        }
        Ok(())
    }

    fn similarity(&self, a: &[f32], b: &[f32], width: usize) -> Result<Vec<f32>> {
        const ROWS_A_TASK: usize = 64;
        let count = b.len() / width;
        let mut out = vec![0.0; a.len() / width * count];
        let b = Operand::row_major(b, count, width, width).transposed();
        out.par_chunks_mut(ROWS_A_TASK * count.max(1)).zip(a.par_chunks(ROWS_A_TASK * width)).for_each(
            |(out, a)| {
                multiply(Operand::row_major(a, a.len() / width, width, width), b, 1.0, out);
            },
        );
        Ok(out)
    }
}

/// `sum = activation(sum + layer(x))`
fn accumulate(x: &Matrix, layer: &Linear<Cpu>, activation: Activation, sum: &mut Matrix) {
    linear(
        x,
        &layer.weight,
        sum,
        #[inline(always)]
        |_, columns, products, out| {
            for ((out, product), bias) in out.iter_mut().zip(products).zip(&layer.bias[columns]) {
                *out += product + bias;
            }
            activate(out, activation);
        },
    );
}

/// The first row of each sequence of `x`, then the end of the last.
fn starts(sequences: &Sequences<Cpu>, x: &Matrix) -> Vec<usize> {
    match sequences {
        Sequences::Equal(tokens) => (0..=x.rows()).step_by(*tokens).collect(),
        Sequences::Ragged { starts, .. } => starts.iter().map(|&start| start as usize).collect(),
    }
}

fn centre(row: &mut [f32]) {
    let mean = mean(row);
    row.iter_mut().for_each(|value| *value -= mean);
}

/// What a layernorm multiplies a row by, once its mean is out.
fn norm_factor(sum_of_squares: f32, width: usize, epsilon: f32) -> f32 {
    (sum_of_squares / width as f32 + epsilon).sqrt().recip()
}

fn update_squares(Stream { values, squares }: &mut Stream<Cpu>) {
    let rows = squares[..values.rows()].par_iter_mut().enumerate().with_min_len(matrix::FEWEST_ROWS);
    rows.for_each(|(index, sum)| *sum = dot(values.row(index), values.row(index)));
}
