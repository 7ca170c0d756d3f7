//! Attention in one pass. Read "The online softmax" in docs/guide/attention.md first.
//!
//! Task: a query's *score* for a key is their dot product, over `sqrt(32)`. Its row of `out` is the sum of the
//! rows of `values`, weighted by the softmax of its scores. `p.queries`, `p.keys`, `p.values` and `p.out` are
//! each `[p.tokens, 32]`. Scores may be in the hundreds.
//! Launch: a block of one warp for each query, with a lane for each of the 32 columns.
//! Limit: a warp loads each key and each value once.
//!
//! Take the keys one at a time. `Warp::reduce::<Sum>` of the lanes' products is the dot product. Keep the
//! largest score so far, the total weight and this lane's weighted sum, and shrink the last two whenever the
//! first grows. As before, `exp(x)` is `exp2(x * LOG2_E)`, and `1 / sqrt(x)` is `rsqrt(x)`.

use crate::parameters::Attention;
use core::f32::consts::LOG2_E;
use gpu::arch::*;
use gpu::kernel;
use gpu::reduce::{Sum, Team, Warp};

kernel! {
    #[launch("basic", threads = 32)]
    pub fn attention(p: &Attention) {
        let query = p.queries.get(block_index() * 32 + lane());
        todo!()
    }
}
