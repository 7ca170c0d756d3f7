//! The value stays in a register until it is finished, and the warp adds up its squares from there.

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
            let value = (sum + p.bias.get(channel)).max(0.0) + p.residual.get(pixel * 32 + channel);
            p.out.set(pixel * 32 + channel, value);
            let squares = Warp::reduce::<Sum>(value * value);
            if lane() == 0 {
                p.squares.set(pixel, squares);
            }
        }
    }
}
