//! Normalising rows: layernorm, taking out the mean, and scaling to unit length.
//!
//! A team of threads takes each row, as [`crate::row`] describes. The variance is taken about the
//! mean, because `E[x²] − E[x]²` cancels when the mean is large.

use crate::arch::{abs, lane, rsqrt, sync_warp, WARP};
use crate::element::Float;
use crate::epilogue::Squares;
use crate::reduce::{Block, Max, Sum, Team, Thread, Warp};
use crate::row::{Row, Rows};
use crate::vector::Vector;
use crate::view::Global;

/// `out = (x - mean) / sqrt(variance + epsilon) * gamma + beta`
#[repr(C)]
pub struct LayerNorm<T> {
    /// `[rows, width]`
    pub x: Rows<T>,
    /// `[width]`
    pub gamma: Global<f32>,
    /// `[width]`
    pub beta: Global<f32>,
    /// Added to the variance.
    pub epsilon: f32,
    /// `[rows, width]`
    pub out: Global<T>,
    /// `[rows]`, optional.
    pub variances: Global<f32>,
    /// `[rows]`, optional.
    pub means: Global<f32>,
}

#[inline(always)]
fn layer_norm<T: Float, const N: usize>(p: &LayerNorm<T>, row: Row<T, impl Team, N>) {
    let mean = row.mean();
    let variance = row.squares_about(mean) * row.per_element();
    let scale = rsqrt(variance + p.epsilon);
    row.write(p.out, |column, x| {
        (x - mean) * scale * Vector::load(p.gamma, column) + Vector::load(p.beta, column)
    });
    row.write_one(p.variances, variance);
    row.write_one(p.means, mean);
}

/// Rows that lose their mean in place.
#[repr(C)]
pub struct Centre<T> {
    /// `[rows, width]`
    pub x: Rows<T>,
    /// Where the centred rows' sums of squares go. A row's first part gets all of its sum.
    pub squares: Squares,
}

#[inline(always)]
fn centre<T: Float, const N: usize>(p: &Centre<T>, row: Row<T, Warp, N>) {
    let mean = row.mean();
    let squares = row.squares_about(mean);
    // Every lane has read the row's first value, which one of them is about to write.
    sync_warp();
    row.write(p.x.data, |_, x| x - mean);
    let mut part = lane();
    while part < p.squares.parts {
        p.squares.sums.set(row.index * p.squares.parts + part, if part == 0 { squares } else { 0.0 });
        part += WARP;
    }
}

/// `out = x / |x|`, or zeros if `x` is.
#[repr(C)]
pub struct UnitLength<T> {
    /// `[rows, width]`
    pub x: Rows<T>,
    /// `[rows, width]`
    pub out: Global<f32>,
}

#[inline(always)]
fn unit_length<T: Float, const N: usize>(p: &UnitLength<T>, row: Row<T, Warp, N>) {
    // With the largest value brought to 1, the squares neither overflow nor vanish.
    let shrink = 1.0 / row.reduce_values::<Max>(abs).max(f32::MIN_POSITIVE);
    let squares = row.reduce_values::<Sum>(|x| (x * shrink) * (x * shrink));
    let scale = if squares == 0.0 { 0.0 } else { rsqrt(squares) };
    row.write(p.out, |_, x| x * shrink * scale);
}

kernel! {
    /// Layernorm, a thread a row.
    #[launch("basic", threads = 1024)]
    pub fn layer_norm_thread<T: Float>(p: &LayerNorm<T>) {
        with_row!(T, Thread, p.x, |row| layer_norm(p, row))
    }

    /// Layernorm, a warp a row.
    #[launch("basic", threads = 1024)]
    pub fn layer_norm_warp<T: Float>(p: &LayerNorm<T>) {
        with_row!(T, Warp, p.x, |row| layer_norm(p, row))
    }

    /// Layernorm, a block a row.
    #[launch("basic", threads = 1024)]
    pub fn layer_norm_block<T: Float>(p: &LayerNorm<T>) {
        with_row!(T, Block, p.x, |row| layer_norm(p, row))
    }

    /// Subtracts each row's mean, a warp a row.
    #[launch("basic", threads = 256)]
    pub fn centre_rows<T: Float>(p: &Centre<T>) {
        with_row!(T, Warp, p.x, |row| centre(p, row))
    }

    /// Scales each row to unit length, a warp a row.
    #[launch("basic", threads = 256)]
    pub fn l2_normalize<T: Float>(p: &UnitLength<T>) {
        with_row!(T, Warp, p.x, |row| unit_length(p, row))
    }
}
