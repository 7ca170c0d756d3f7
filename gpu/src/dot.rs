//! Dot products of every row of one matrix with every row of another: a warp for each pair.

use crate::divisor::Divisor;
use crate::element::Float;
use crate::reduce::{Sum, Team, Warp};
use crate::row::{Row, Rows};
use crate::vector::Vector;
use crate::view::Global;

/// `out[i, j] = a[i] · b[j]`
#[repr(C)]
pub struct Dot<T> {
    /// `[a_rows, width]`
    pub a: Rows<T>,
    /// `[b_rows, width]`
    pub b: Global<T>,
    /// How many rows `b` has.
    pub b_rows: Divisor,
    /// `[a_rows, b_rows]`
    pub out: Global<f32>,
}

#[inline(always)]
fn dot_pair<T: Float, const N: usize>(p: &Dot<T>) {
    let (i, j) = p.b_rows.div_rem(Warp::index());
    if i < p.a.count {
        let (a, b) = (Row::<T, Warp, N>::read(p.a, i), p.b.slice(j * p.a.width, p.a.width));
        let sum = a.reduce::<Sum>(|column, a| a * Vector::load(b, column));
        if Warp::member() == 0 {
            p.out.set(Warp::index(), sum);
        }
    }
}

kernel! {
    /// All pairs' dot products.
    #[launch("basic", threads = 256)]
    pub fn dot<T: Float>(p: &Dot<T>) {
        vectorised!(T, p.a.width, |N| dot_pair::<T, N>(p))
    }
}
