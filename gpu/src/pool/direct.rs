//! The first rung: a thread for each vector of channels in the output, which loops over its window.
//!
//! Each turn of the loop waits for its own load, and overlapping windows read their inputs again.

use super::{Axis, Pool};
use crate::element::Float;
use crate::reduce::{Reduction, Team, Thread};
use crate::vector::Vector;
use core::ops::Range;

/// The inputs under window `output`, without the padding.
#[inline(always)]
fn span(axis: Axis, output: u32) -> Range<u32> {
    axis.tap(output, 0).0..axis.tap(output, axis.window - 1).0 + 1
}

#[inline(always)]
fn pool<T: Float, R: Reduction<Value = f32>, const N: usize>(p: &Pool<T>) {
    let index = Thread::index() * N as u32;
    if index >= p.len {
        return;
    }
    let element = p.coordinates(index);
    let mut result = Vector::<N>::splat(R::IDENTITY);
    for y in span(p.y, element.y) {
        for x in span(p.x, element.x) {
            result = result.zip(Vector::load(p.input, p.input_index(element, y, x)), R::combine);
        }
    }
    (result * p.scale).store(p.out, index);
}

kernel! {
    /// Pooling with any window.
    #[launch("basic", threads = 1024, minctasm = 1)]
    pub fn pool_direct<T: Float>(p: &Pool<T>) {
        by_reduction!(p, |R| vectorised!(T, p.channels.get(), |N| pool::<T, R, N>(p)))
    }
}
