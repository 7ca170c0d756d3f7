//! Layernorm. Read "Keeping precision" in docs/guide/reductions.md first.
//!
//! Task: `out[row, column] = (x[row, column] - mean) / sqrt(variance + p.epsilon) * gamma[column] + beta[column]`.
//! `mean` and `variance` are the row's, and both divide by `p.columns`. Rows have any length, and one may
//! lie near 1,000 yet vary by only 1.
//! Launch: a block of 128 threads for each row.
//! Limit: `x` is loaded at most three times, coalesced.
//!
//! Use `Block::reduce::<Sum>`, as in the exercise before. A kernel has no `f32::sqrt`: `rsqrt(x)` is `1 / sqrt(x)`.

use crate::parameters::LayerNorm;
use gpu::arch::*;
use gpu::kernel;
use gpu::reduce::{Block, Sum, Team};

kernel! {
    #[launch("basic", threads = 128)]
    pub fn layer_norm(p: &LayerNorm) {
        let x = p.x.slice(block_index() * p.columns, p.columns);
        let out = p.out.slice(block_index() * p.columns, p.columns);
        todo!()
    }
}
