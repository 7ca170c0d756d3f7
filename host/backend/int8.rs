//! Linear layers whose weights are bytes.

use half::f16;

/// The inputs of such a layer are a multiple of this: the bytes in one 128-bit load.
pub const INT8_ALIGNMENT: usize = 16;

/// A layer of signed bytes on the host, on its way to a back end.
pub struct Int8Layer {
    pub inputs: usize,
    /// `[outputs, inputs]`
    pub weight: Vec<i8>,
    /// For each output, what a byte of its weights stands for, and its bias.
    pub scales_and_biases: Vec<[f16; 2]>,
}

/// A layer whose weights and inputs are FP8.
pub struct Fp8Layer {
    /// Its bytes are the bits of FP8 values.
    pub bytes: Int8Layer,
    /// What its inputs are multiplied by before they are rounded.
    pub input_scale: f32,
}
