//! Softmax by rows. A team of threads takes each row, as [`crate::row`] describes.
//!
//! The row's maximum is subtracted first, which changes no result and keeps `exp` from overflowing.

use crate::arch::{exp2, reciprocal};
use crate::element::Float;
use crate::reduce::{Block, Max, Sum, Team, Thread, Warp};
use crate::row::{Row, Rows};
use crate::view::Global;
use core::f32::consts::LOG2_E;

/// `out = exp(x) / sum(exp(x))`. A row that is all -inf gives zeros.
#[repr(C)]
pub struct Softmax<T> {
    /// `[rows, width]`
    pub x: Rows<T>,
    /// `[rows, width]`
    pub out: Global<T>,
}

/// `exp(score - max)`, and 0 if both are -inf.
#[inline(always)]
pub fn weight(score: f32, max: f32) -> f32 {
    exp2((score - max.max(f32::MIN)) * LOG2_E)
}

/// What makes weights that add up to `total` add up to 1, unless all are zero.
#[inline(always)]
pub fn normaliser(total: f32) -> f32 {
    if total == 0.0 {
        0.0
    } else {
        reciprocal(total)
    }
}

#[inline(always)]
fn softmax<T: Float, const N: usize>(p: &Softmax<T>, row: Row<T, impl Team, N>) {
    let max = row.reduce_values::<Max>(|x| x);
    let scale = normaliser(row.reduce_values::<Sum>(|x| weight(x, max)));
    row.write(p.out, |_, x| x.map(|x| weight(x, max) * scale));
}

kernel! {
    /// Softmax, a thread a row.
    #[launch("basic", threads = 1024)]
    pub fn softmax_thread<T: Float>(p: &Softmax<T>) {
        with_row!(T, Thread, p.x, |row| softmax(p, row))
    }

    /// Softmax, a warp a row.
    #[launch("basic", threads = 1024)]
    pub fn softmax_warp<T: Float>(p: &Softmax<T>) {
        with_row!(T, Warp, p.x, |row| softmax(p, row))
    }

    /// Softmax, a block a row.
    #[launch("basic", threads = 1024)]
    pub fn softmax_block<T: Float>(p: &Softmax<T>) {
        with_row!(T, Block, p.x, |row| softmax(p, row))
    }
}
