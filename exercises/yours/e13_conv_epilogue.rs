//! Fuse a convolution's epilogue. Read the start of docs/guide/epilogue.md first.
//!
//! Task: `out[pixel, channel] = max(sum + bias[channel], 0) + residual[pixel, channel]`, where `sum` is the
//! convolution, and is written for you. For a layernorm to come, also leave in `squares[pixel]` the sum of the
//! squares of that pixel's 32 values of `out`.
//! Launch: a warp for each pixel and a lane for each channel, in blocks of 4 warps.
//! Limit: each output is stored once.
//!
//! As separate kernels, the bias, the ReLU, the residual and the squares would each read all of `out` again.
//! Do them while the value is in a register. `Warp::reduce::<Sum>(value)` is your exercise 6.

use crate::parameters::Conv;
use gpu::arch::*;
use gpu::kernel;
use gpu::reduce::{Sum, Team, Warp};

kernel! {
    #[launch("basic", threads = 128)]
    pub fn conv_epilogue(p: &Conv) {
        let (pixel, channel) = (block_index() * (block_size() / WARP) + warp(), lane());
        if pixel < p.height * p.width {
            let sum = p.window_sum(pixel, channel);
            p.out.set(pixel * 32 + channel, sum);
        }
    }
}
