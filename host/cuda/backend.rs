//! The model's operations on a GPU: f16 matrices, f32 sums.

use super::arena::Arena;
use super::launch::Recording;
use super::transfer::{Downloads, Part, Uploads};
use super::{Attention, Convolution, Epilogue, Event, Gpu, KernelSet, Layout, Pooling, Tensor, f16, images};
use crate::backend::{
    Backend, Finish, Fp8Layer, Grids, Image, Int8Layer, Later, Linear, Loading, MapSize, Norm, Patches,
    Sequences, Stream, Window,
};
use crate::{Activation, Result};
use gpu::epilogue::Squares;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;
use std::time::Duration;

type Matrix = Tensor<f16>;

/// See [`Backend::Transfers`].
#[derive(Default)]
pub struct Transfers {
    /// Made for the first batch of images.
    arena: Option<Arena>,
    indices: Uploads,
    downloads: Downloads,
}

/// See [`Backend::Int8Linear`].
pub struct Int8Linear {
    weight: Tensor<i8>,
    scales_and_biases: Matrix,
}

/// See [`Backend::Fp8Linear`].
pub struct Fp8Linear {
    bytes: Int8Linear,
    input_scale: f32,
}

/// See [`Backend::Int8Rows`].
pub struct Int8Rows {
    bytes: Tensor<i8>,
    squares: Tensor<f32>,
}

fn rows(matrix: &Matrix) -> usize {
    matrix.shape()[0]
}

fn width(matrix: &Matrix) -> usize {
    matrix.shape()[1]
}

/// A matrix of pixels as `[images, height, width, channels]`.
fn maps(matrix: &Matrix, size: MapSize) -> Result<Matrix> {
    matrix.alias(&[rows(matrix) / size.pixels(), size.height, size.width, width(matrix)])
}

fn squares_shape(rows: usize, width: usize) -> [usize; 2] {
    [rows, Squares::parts_for(width as u32) as usize]
}

/// The epilogue of a layer that reads `stream`.
fn finishing<'a>(stream: &Stream<Gpu>, finish: Finish<'a, Gpu>) -> Epilogue<'a, f16> {
    match finish {
        Finish::Activate(activation) => Epilogue::new().activation(activation),
        Finish::Rotate(turns) => Epilogue::new().rotated(turns, 2 * width(&stream.values)),
        Finish::Narrow(activation, next) => Epilogue::new().activation(activation).narrowed(next.input_scale),
    }
}

impl Gpu {
    /// Adds a product to the stream, and keeps its sums of squares true.
    fn add_to(
        &self,
        stream: &mut Stream<Self>,
        multiply: impl FnOnce(Epilogue<f16>, &mut Matrix) -> Result<()>,
    ) -> Result<()> {
        multiply(Epilogue::new().accumulate().squares(&mut stream.squares), &mut stream.values)?;
        if self.writes_squares(width(&stream.values)) { Ok(()) } else { self.centre(stream) }
    }

    fn apply<'a>(
        &self,
        x: &Matrix,
        layer: &'a Linear<Self>,
        epilogue: Epilogue<'a, f16>,
        out: &mut Matrix,
    ) -> Result<()> {
        out.reshape(&[rows(x), rows(&layer.weight)])?;
        self.matmul(x, &layer.weight, epilogue.bias(&layer.bias), out)
    }
}

impl Backend for Gpu {
    type Matrix = Matrix;
    type Floats = Tensor<f32>;
    type Indices = Tensor<u32>;
    type Pixels = Tensor<u8>;
    type Squares = Tensor<f32>;
    type Int8Linear = Int8Linear;
    type Fp8Linear = Fp8Linear;
    type Int8Rows = Int8Rows;
    type Recording = Recording;
    type Transfers = Transfers;
    type Mark = Event;

    fn matrix(&self, rows: usize, columns: usize, values: &[f32]) -> Result<Matrix> {
        const PIECE: usize = 1 << 16;
        let mut halves = bytemuck::zeroed_vec::<f16>(values.len());
        halves
            .par_chunks_mut(PIECE)
            .zip(values.par_chunks(PIECE))
            .for_each(|(to, from)| to.convert_from_f32_slice(from));
        self.tensor(&[rows, columns], &halves)
    }

    fn floats(&self, values: &[f32]) -> Result<Tensor<f32>> {
        self.tensor(&[values.len()], values)
    }

    fn int8_layer(&self, Int8Layer { inputs, weight, scales_and_biases }: &Int8Layer) -> Result<Int8Linear> {
        let outputs = scales_and_biases.len();
        Ok(Int8Linear {
            weight: self.tensor(&[outputs, *inputs], weight)?,
            scales_and_biases: self.tensor(&[outputs, 2], scales_and_biases.as_flattened())?,
        })
    }

    fn has_fp8(&self) -> bool {
        self.kernels() == KernelSet::Hopper
    }

    fn fp8_layer(&self, make: impl FnOnce() -> Fp8Layer) -> Result<Option<Fp8Linear>> {
        let upload =
            |Fp8Layer { bytes, input_scale }| Ok(Fp8Linear { bytes: self.int8_layer(&bytes)?, input_scale });
        self.has_fp8().then(make).map(upload).transpose()
    }

    fn reserve_matrix(&self, capacity: usize) -> Result<Matrix> {
        self.zeros(&[capacity, 1])
    }

    fn reserve_floats(&self, capacity: usize) -> Result<Tensor<f32>> {
        self.zeros(&[capacity])
    }

    fn reserve_indices(&self, capacity: usize) -> Result<Tensor<u32>> {
        self.zeros(&[capacity])
    }

    fn reserve_pixels(&self, capacity: usize) -> Result<Tensor<u8>> {
        self.zeros(&[capacity])
    }

    fn reserve_stream(&self, rows: usize, width: usize) -> Result<Stream<Self>> {
        Ok(Stream { values: self.zeros(&[rows, width])?, squares: self.zeros(&squares_shape(rows, width))? })
    }

    fn reserve_int8_rows(&self, rows: usize, width: usize) -> Result<Int8Rows> {
        Ok(Int8Rows { bytes: self.zeros(&[rows, width])?, squares: self.zeros(&squares_shape(rows, width))? })
    }

    fn most_pixels(&self) -> usize {
        images::most_pixels(self)
    }

    fn load_images(
        &self,
        transfers: &mut Transfers,
        images: &[&Image],
        to: &mut Tensor<u8>,
    ) -> Result<Loading<Self>> {
        let arena = match &mut transfers.arena {
            Some(arena) => arena,
            none => none.insert(Arena::new(self)?),
        };
        images::load(self, (arena, &transfers.downloads), images, to)
    }

    fn write_indices(&self, transfers: &mut Transfers, values: &[u32], to: &mut Tensor<u32>) -> Result<()> {
        to.reshape(&[values.len()])?;
        to.forget_order();
        // SAFETY: the tensor has room, and is freed only once the GPU is done with it.
        unsafe { transfers.indices.start(self, self.view(to)?.address(), &[Part::new(0, values)]) }
    }

    fn read_floats(
        &self,
        transfers: &Transfers,
        from: &Tensor<f32>,
        count: usize,
    ) -> Result<Later<Vec<f32>>> {
        // A replayed pass leaves the shape of whichever pass ran last on the host, so it is the room that counts.
        let from = from.alias(&[count])?;
        // SAFETY: the tensor is that long, and is freed only once the GPU is done with it.
        unsafe { transfers.downloads.start(self, self.view(&from)?.address(), count) }
    }

    fn mark(&self) -> Result<Event> {
        Gpu::mark(self)
    }

    fn time_between(start: &Event, end: &Event) -> Result<Duration> {
        end.since(start)
    }

    fn synchronize(&self) -> Result<()> {
        Gpu::synchronize(self)
    }

    fn replay(&self, recording: &mut Recording, operations: impl FnOnce() -> Result<()>) -> Result<()> {
        self.run_recorded(recording, operations)
    }

    fn embed_patches(
        &self,
        pixels: &Tensor<u8>,
        patches: Patches,
        layer: &Linear<Self>,
        unfolded: &mut Matrix,
        out: &mut Matrix,
    ) -> Result<()> {
        let (Patches { images, height, width, patch }, outputs) = (patches, rows(&layer.weight));
        let input = pixels.alias(&[images, height, width, 3])?;
        let weights = (&layer.weight, &[outputs, patch, patch, 3][..]);
        out.reshape(&[images, height / patch, width / patch, outputs])?;
        self.conv_patches(
            (&input, unfolded),
            weights,
            &Convolution::new().stride(&[patch]),
            Epilogue::new().bias(&layer.bias),
            out,
        )?;
        out.reshape(&[out.len() / outputs, outputs])
    }

    fn unroll_pixels(
        &self,
        pixels: &Tensor<u8>,
        grids: &Grids<Self>,
        window: &Window,
        out: &mut Matrix,
    ) -> Result<()> {
        out.reshape(&[grids.cells, window.padded_len()])?;
        self.unroll(pixels, grids, window, out)
    }

    fn add_resized_positions(&self, table: &Matrix, grids: &Grids<Self>, x: &mut Matrix) -> Result<()> {
        self.add_positions(table, grids, x)
    }

    fn convolve(&self, x: &Matrix, size: MapSize, layer: &Linear<Self>, out: &mut Matrix) -> Result<()> {
        let (input, outputs) = (maps(x, size)?, rows(&layer.weight));
        let weights = layer.weight.alias(&[outputs, 3, 3, width(x)])?;
        let epilogue = Epilogue::new().bias(&layer.bias).activation(Activation::Relu);
        out.reshape(&[rows(&input), size.height, size.width, outputs])?;
        self.conv(&input, &weights, &Convolution::new().padding(&[1]), epilogue, out)?;
        out.reshape(&[rows(x), outputs])
    }

    fn average_pool(&self, x: &Matrix, size: MapSize, window: MapSize, out: &mut Matrix) -> Result<()> {
        let (input, pooled) = (maps(x, size)?, size.over(window));
        out.reshape(&[rows(&input), pooled.height, pooled.width, width(x)])?;
        self.pool(&input, Layout::ChannelsLast, Pooling::average([window.height, window.width]), out)?;
        out.reshape(&[rows(&input) * pooled.pixels(), width(x)])
    }

    fn add_linear_rectified(&self, x: &Matrix, layer: &Linear<Self>, sum: &mut Matrix) -> Result<()> {
        self.apply(x, layer, Epilogue::new().accumulate().rectified(), sum)
    }

    fn gather(
        &self,
        rows: usize,
        table: (&Matrix, &Tensor<u32>),
        positions: Option<(&Matrix, &Tensor<u32>)>,
        out: &mut Matrix,
    ) -> Result<()> {
        out.reshape(&[rows, width(table.0)])?;
        self.gather_rows(table, positions, out)
    }

    fn layer_norm(&self, x: &Matrix, norm: &Norm<Self>, out: &mut Matrix) -> Result<()> {
        out.reshape(x.shape())?;
        Gpu::layer_norm(self, x, &norm.gamma, &norm.beta, norm.epsilon, out)
    }

    fn linear(
        &self,
        x: &Matrix,
        layer: &Linear<Self>,
        activation: Activation,
        residual: Option<&Matrix>,
        out: &mut Matrix,
    ) -> Result<()> {
        let epilogue = residual.into_iter().fold(Epilogue::new().activation(activation), Epilogue::residual);
        self.apply(x, layer, epilogue, out)
    }

    fn centre(&self, stream: &mut Stream<Self>) -> Result<()> {
        stream.squares.reshape(&squares_shape(rows(&stream.values), width(&stream.values)))?;
        self.centre_rows(&mut stream.values, &mut stream.squares)
    }

    fn normed_linear(
        &self,
        stream: &Stream<Self>,
        epsilon: f32,
        layer: &Linear<Self>,
        finish: Finish<Self>,
        out: &mut Matrix,
    ) -> Result<()> {
        self.apply(&stream.values, layer, finishing(stream, finish).normed(&stream.squares, epsilon), out)
    }

    fn normed_linear_int8(
        &self,
        (stream, Int8Rows { bytes, squares }): (&Stream<Self>, &mut Int8Rows),
        epsilon: f32,
        Int8Linear { weight, scales_and_biases }: &Int8Linear,
        finish: Finish<Self>,
        out: &mut Matrix,
    ) -> Result<()> {
        bytes.reshape(stream.values.shape())?;
        squares.reshape(stream.squares.shape())?;
        let outputs = rows(scales_and_biases) / if matches!(finish, Finish::Narrow(..)) { 2 } else { 1 };
        out.reshape(&[rows(&stream.values), outputs])?;
        self.quantise_rows(&stream.values, epsilon, bytes, squares)?;
        let epilogue = finishing(stream, finish).normed(squares, 0.0);
        self.matmul_int8(None, [bytes, weight], scales_and_biases, epilogue, out)
    }

    fn add_linear(&self, x: &Matrix, layer: &Linear<Self>, stream: &mut Stream<Self>) -> Result<()> {
        self.add_to(stream, |epilogue, values| self.apply(x, layer, epilogue, values))
    }

    fn add_linear_fp8(&self, x: &Matrix, layer: &Fp8Linear, stream: &mut Stream<Self>) -> Result<()> {
        let Int8Linear { weight, scales_and_biases } = &layer.bytes;
        self.add_to(stream, |epilogue, values| {
            self.matmul_fp8(None, (x, weight), scales_and_biases, epilogue, values)
        })
    }

    fn attention(
        &self,
        qkv: &Matrix,
        sequences: &Sequences<Self>,
        heads: usize,
        causal: bool,
        out: &mut Matrix,
    ) -> Result<()> {
        let attention = match *sequences {
            Sequences::Equal(tokens) => Attention::new(heads, tokens),
            // SAFETY: only this crate can make that variant, and it promises that the starts are in order.
            Sequences::Ragged { starts, longest } => unsafe {
                Attention::new(heads, longest).ragged_in_order(starts)
            },
        };
        out.reshape(&[rows(qkv), width(qkv) / 3])?;
        Gpu::attention(self, qkv, attention.causal(causal), out)
    }

    fn attention_pool(
        &self,
        x: &Matrix,
        sequences: &Sequences<Self>,
        heads: usize,
        width: usize,
        out: &mut Matrix,
    ) -> Result<()> {
        match *sequences {
            Sequences::Equal(tokens) => {
                out.reshape(&[rows(x) / tokens, width])?;
                Gpu::attention_pool(self, x, tokens, heads, out)
            }
            Sequences::Ragged { starts, longest } => {
                out.reshape(&[starts.len() - 1, width])?;
                // SAFETY: only this crate can make that variant, from the lengths of the inputs that `x` holds.
                unsafe { self.attention_pool_ragged(x, (starts, longest), heads, out) }
            }
        }
    }

    fn l2_normalize(&self, x: &Matrix, out: &mut Tensor<f32>) -> Result<()> {
        out.reshape(x.shape())?;
        Gpu::l2_normalize(self, x, out)
    }

    fn similarity(&self, a: &[f32], b: &[f32], width: usize) -> Result<Vec<f32>> {
        let (a_rows, b_rows) = (a.len() / width, b.len() / width);
        let mut out = self.zeros(&[a_rows, b_rows])?;
        self.dot(&self.tensor(&[a_rows, width], a)?, &self.tensor(&[b_rows, width], b)?, &mut out)?;
        out.to_vec()
    }
}
