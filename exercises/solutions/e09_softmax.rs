//! Three passes: the maximum, the sum, the output. Less the maximum, the largest exponential is exactly 1.

use crate::parameters::Matrix;
use core::f32::consts::LOG2_E;
use gpu::arch::*;
use gpu::kernel;
use gpu::reduce::{Block, Max, Sum, Team};

kernel! {
    #[launch("basic", threads = 128)]
    pub fn softmax(p: &Matrix) {
        let x = p.x.slice(block_index() * p.columns, p.columns);
        let out = p.out.slice(block_index() * p.columns, p.columns);
        let columns = || (thread_index()..p.columns).step_by(128);

        let largest = columns().map(|column| x.get(column)).fold(f32::NEG_INFINITY, f32::max);
        let largest = Block::reduce::<Max>(largest);
        let weight = |column| exp2((x.get(column) - largest) * LOG2_E);
        let total = Block::reduce::<Sum>(columns().map(weight).sum());
        for column in columns() {
            out.set(column, weight(column) / total);
        }
    }
}
