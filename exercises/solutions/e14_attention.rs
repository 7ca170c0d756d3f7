//! The online softmax: what was summed so far fades whenever a larger score comes.

use crate::parameters::Attention;
use core::f32::consts::LOG2_E;
use gpu::arch::*;
use gpu::kernel;
use gpu::reduce::{Sum, Team, Warp};

kernel! {
    #[launch("basic", threads = 32)]
    pub fn attention(p: &Attention) {
        // Scaled once, so that the scores come out ready for `exp2`.
        let query = p.queries.get(block_index() * 32 + lane()) * rsqrt(32.0) * LOG2_E;
        let (mut largest, mut total, mut weighted) = (f32::NEG_INFINITY, 0.0, 0.0);
        for token in 0..p.tokens {
            let score = Warp::reduce::<Sum>(query * p.keys.get(token * 32 + lane()));
            let new_largest = largest.max(score);
            let (fade, weight) = (exp2(largest - new_largest), exp2(score - new_largest));
            total = total * fade + weight;
            weighted = weighted * fade + weight * p.values.get(token * 32 + lane());
            largest = new_largest;
        }
        p.out.set(block_index() * 32 + lane(), weighted / total);
    }
}
