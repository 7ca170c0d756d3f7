//! The variance is taken about the mean, because `E[x²] − E[x]²` cancels when the mean is large.

use crate::parameters::LayerNorm;
use gpu::arch::*;
use gpu::kernel;
use gpu::reduce::{Block, Sum, Team};

kernel! {
    #[launch("basic", threads = 128)]
    pub fn layer_norm(p: &LayerNorm) {
        let x = p.x.slice(block_index() * p.columns, p.columns);
        let out = p.out.slice(block_index() * p.columns, p.columns);
        let columns = || (thread_index()..p.columns).step_by(128);

        let mean = Block::reduce::<Sum>(columns().map(|column| x.get(column)).sum()) / p.columns as f32;
        let squares = columns().map(|column| x.get(column) - mean).map(|distance| distance * distance);
        let scale = rsqrt(Block::reduce::<Sum>(squares.sum()) / p.columns as f32 + p.epsilon);
        for column in columns() {
            out.set(column, (x.get(column) - mean) * scale * p.gamma.get(column) + p.beta.get(column));
        }
    }
}
