//! The seam between the model and what runs it: a few fused operations on matrices.
//!
//! Buffers are allocated once, with room for the largest batch. Each operation gives its output
//! its shape within that room, so a forward pass allocates nothing. Operations may return before
//! they have run, but they run in order.

mod image;
mod int8;
mod shapes;

use std::time::Duration;

pub use self::image::{Image, ImageData};
pub use self::int8::{Fp8Layer, INT8_ALIGNMENT, Int8Layer};
pub use self::shapes::{Grids, MapSize, Patches, Sequences, Window};
use crate::{Activation, Result};

/// A result that is on its way from the device. Any thread may call it, to wait for that.
pub type Later<T> = Box<dyn FnOnce() -> Result<T> + Send>;

/// A batch of images on its way to becoming a tower's input.
pub struct Loading<B: Backend> {
    /// When their bytes are on the device, and its own work on them begins.
    pub uploaded: B::Mark,
    /// For each image, whether the back end found it odd or too large, and left any pixels in its place.
    pub declined: Later<Vec<bool>>,
}

/// In a list of row numbers, a row of zeros.
pub const NO_ROW: u32 = u32::MAX;

/// `x · weightᵀ + bias`, with a row of `weight` for each output.
pub struct Linear<B: Backend> {
    /// `[outputs, inputs]`
    pub weight: B::Matrix,
    /// `[outputs]`
    pub bias: B::Floats,
}

/// What a layer does last.
pub enum Finish<'a, B: Backend> {
    Activate(Activation),
    /// Gives rotary positions to the first two of queries, keys and values. The matrix has a row for each token
    /// of a sequence, and a cosine and a sine for each pair of a head's values.
    Rotate(&'a B::Matrix),
    /// Applies a [gated](Activation::is_gated) activation, and rounds to FP8 for the layer that follows. Only
    /// for a layer in bytes.
    Narrow(Activation, &'a B::Fp8Linear),
}

/// A layernorm with its own scale and shift.
pub struct Norm<B: Backend> {
    /// The scale.
    pub gamma: B::Floats,
    /// The shift.
    pub beta: B::Floats,
    /// Added to the variance.
    pub epsilon: f32,
}

/// The residual stream, kept with a mean of zero in every row.
///
/// Only layernorms read the stream, and they drop the mean, so every layer that adds to it has the
/// mean taken out of its outputs when it is loaded. What is left of a layernorm is one factor a row,
/// which the next matmul applies in its epilogue.
pub struct Stream<B: Backend> {
    pub values: B::Matrix,
    pub squares: B::Squares,
}

/// A place to run a model.
pub trait Backend: Sized + Send + Sync + 'static {
    /// A row-major matrix of weights or activations.
    type Matrix: Send + Sync;
    /// Values that stay in f32: biases, layernorm weights and embeddings.
    type Floats: Send + Sync;
    /// Token ids and row numbers.
    type Indices: Send + Sync;
    /// Images as rows of RGB bytes.
    type Pixels: Send + Sync;
    /// What the back end keeps of each stream row's sum of squares.
    type Squares: Send + Sync;
    /// A linear layer whose weights are signed bytes.
    type Int8Linear: Send + Sync;
    /// A linear layer whose weights are FP8.
    type Fp8Linear: Send + Sync;
    /// A stream's rows, rounded to bytes.
    type Int8Rows: Send + Sync;
    /// Operations recorded by [`Backend::replay`].
    type Recording: Default + Send;
    /// The buffers through which batches come and go, kept from one to the next.
    type Transfers: Default + Send;
    /// A point among the operations.
    type Mark: Send;

    /// A matrix of these values, in row-major order.
    fn matrix(&self, rows: usize, columns: usize, values: &[f32]) -> Result<Self::Matrix>;
    /// A matrix that will only be a [`Linear`]'s weight, which a back end may lay out for its matmul.
    fn weights(&self, outputs: usize, inputs: usize, values: &[f32]) -> Result<Self::Matrix> {
        self.matrix(outputs, inputs, values)
    }
    /// A copy of these values.
    fn floats(&self, values: &[f32]) -> Result<Self::Floats>;
    /// A copy of this layer.
    fn int8_layer(&self, layer: &Int8Layer) -> Result<Self::Int8Linear>;
    /// Whether it can multiply in FP8.
    fn has_fp8(&self) -> bool;
    /// A copy of the layer that `make` gives, if the back end has FP8.
    fn fp8_layer(&self, make: impl FnOnce() -> Fp8Layer) -> Result<Option<Self::Fp8Linear>>;

    /// Room for a matrix of up to `capacity` elements.
    fn reserve_matrix(&self, capacity: usize) -> Result<Self::Matrix>;
    /// Room for up to `capacity` floats.
    fn reserve_floats(&self, capacity: usize) -> Result<Self::Floats>;
    /// Room for up to `capacity` indices.
    fn reserve_indices(&self, capacity: usize) -> Result<Self::Indices>;
    /// Room for up to `capacity` bytes of images.
    fn reserve_pixels(&self, capacity: usize) -> Result<Self::Pixels>;
    /// Room for a stream of up to `rows` rows.
    fn reserve_stream(&self, rows: usize, width: usize) -> Result<Stream<Self>>;
    /// Room for that stream in bytes.
    fn reserve_int8_rows(&self, rows: usize, width: usize) -> Result<Self::Int8Rows>;

    /// The pixels of the largest image that [`Backend::load_images`] should get as it is. The caller does
    /// better to decode and resize a larger one itself.
    fn most_pixels(&self) -> usize;
    /// Decodes and resizes images, which become the contents of `to`, back to back.
    fn load_images(
        &self,
        transfers: &mut Self::Transfers,
        images: &[&Image],
        to: &mut Self::Pixels,
    ) -> Result<Loading<Self>>;
    /// Replaces the contents of `to`, and its length.
    fn write_indices(
        &self,
        transfers: &mut Self::Transfers,
        values: &[u32],
        to: &mut Self::Indices,
    ) -> Result<()>;
    /// The first `count` values, as they are after the operations so far.
    fn read_floats(
        &self,
        transfers: &Self::Transfers,
        from: &Self::Floats,
        count: usize,
    ) -> Result<Later<Vec<f32>>>;

    /// The point after the operations so far.
    fn mark(&self) -> Result<Self::Mark>;
    /// The time between two points. Waits for the second.
    fn time_between(start: &Self::Mark, end: &Self::Mark) -> Result<Duration>;
    /// Waits for the operations so far.
    fn synchronize(&self) -> Result<()>;

    /// Runs `operations`, or what an earlier call recorded of them in `recording`. They must be the
    /// same operations on the same buffers every time, with no reads or writes by the host.
    fn replay(&self, recording: &mut Self::Recording, operations: impl FnOnce() -> Result<()>) -> Result<()>;

    /// One row for each patch: `layer` applied to its values in (y, x, channel) order, where a byte
    /// `p` stands for `(p - 128) / 128`. The layer's inputs are padded with zeros to a multiple of 8, and
    /// `unfolded` has room for them all.
    fn embed_patches(
        &self,
        pixels: &Self::Pixels,
        patches: Patches,
        layer: &Linear<Self>,
        unfolded: &mut Self::Matrix,
        out: &mut Self::Matrix,
    ) -> Result<()>;

    /// One row for each cell of each image: its window's values in (y, x, channel) order, then zeros. An
    /// image is `window.stride` times as large as its grid.
    fn unroll_pixels(
        &self,
        pixels: &Self::Pixels,
        grids: &Grids<Self>,
        window: &Window,
        out: &mut Self::Matrix,
    ) -> Result<()>;

    /// Adds a square table of positions to each image's rows, resized to its grid by an antialiased
    /// bilinear filter.
    fn add_resized_positions(
        &self,
        table: &Self::Matrix,
        grids: &Grids<Self>,
        x: &mut Self::Matrix,
    ) -> Result<()>;

    /// The ReLU of a 3x3 convolution, which keeps the maps' size by a border of zeros. The layer's inputs
    /// are in (y, x, channel) order.
    fn convolve(
        &self,
        x: &Self::Matrix,
        size: MapSize,
        layer: &Linear<Self>,
        out: &mut Self::Matrix,
    ) -> Result<()>;

    /// The mean of each of the windows that lie side by side in a map.
    fn average_pool(
        &self,
        x: &Self::Matrix,
        size: MapSize,
        window: MapSize,
        out: &mut Self::Matrix,
    ) -> Result<()>;

    /// `sum = relu(sum + layer(x))`, for a layer whose outputs are a multiple of 8.
    fn add_linear_rectified(
        &self,
        x: &Self::Matrix,
        layer: &Linear<Self>,
        sum: &mut Self::Matrix,
    ) -> Result<()>;

    /// `out[i] = table[ids[i]]` for `i < rows`, plus `positions[places[i]]` if given. See [`NO_ROW`].
    fn gather(
        &self,
        rows: usize,
        table: (&Self::Matrix, &Self::Indices),
        positions: Option<(&Self::Matrix, &Self::Indices)>,
        out: &mut Self::Matrix,
    ) -> Result<()>;

    /// The layernorm of each row.
    fn layer_norm(&self, x: &Self::Matrix, norm: &Norm<Self>, out: &mut Self::Matrix) -> Result<()>;

    /// `out = activation(layer(x)) + residual`.
    fn linear(
        &self,
        x: &Self::Matrix,
        layer: &Linear<Self>,
        activation: Activation,
        residual: Option<&Self::Matrix>,
        out: &mut Self::Matrix,
    ) -> Result<()>;

    /// Makes a stream of whatever was written to `stream.values`, by taking out each row's mean.
    fn centre(&self, stream: &mut Stream<Self>) -> Result<()>;

    /// `out = finish(layer(x / sqrt(mean(x²) + epsilon)))` for each row `x` of the stream.
    fn normed_linear(
        &self,
        stream: &Stream<Self>,
        epsilon: f32,
        layer: &Linear<Self>,
        finish: Finish<Self>,
        out: &mut Self::Matrix,
    ) -> Result<()>;

    /// [`Backend::normed_linear`] in bytes. Each row is first rounded, by a scale of its own.
    fn normed_linear_int8(
        &self,
        stream_and_rows: (&Stream<Self>, &mut Self::Int8Rows),
        epsilon: f32,
        layer: &Self::Int8Linear,
        finish: Finish<Self>,
        out: &mut Self::Matrix,
    ) -> Result<()>;

    /// `stream += layer(x)`, for a layer whose outputs have a mean of zero.
    fn add_linear(&self, x: &Self::Matrix, layer: &Linear<Self>, stream: &mut Stream<Self>) -> Result<()>;

    /// [`Backend::add_linear`] for an `x` that `Finish::Narrow` wrote for this layer.
    fn add_linear_fp8(
        &self,
        x: &Self::Matrix,
        layer: &Self::Fp8Linear,
        stream: &mut Stream<Self>,
    ) -> Result<()>;

    /// Self-attention, scaled by `1 / sqrt(head size)`. A row of `qkv` is the queries of all heads,
    /// then their keys, then their values.
    fn attention(
        &self,
        qkv: &Self::Matrix,
        sequences: &Sequences<Self>,
        heads: usize,
        causal: bool,
        out: &mut Self::Matrix,
    ) -> Result<()>;

    /// One row for each sequence of `x`: each head's values, weighted by the softmax of its scores.
    /// A row of `x` is `width` values, then one score for each head, then any padding.
    fn attention_pool(
        &self,
        x: &Self::Matrix,
        sequences: &Sequences<Self>,
        heads: usize,
        width: usize,
        out: &mut Self::Matrix,
    ) -> Result<()>;

    /// Scales each row to unit length. A row of zeros stays so.
    fn l2_normalize(&self, x: &Self::Matrix, out: &mut Self::Floats) -> Result<()>;

    /// The dot product of each row of `a` with each row of `b`, row-major by `a`. Rows are `width` long.
    fn similarity(&self, a: &[f32], b: &[f32], width: usize) -> Result<Vec<f32>>;
}
