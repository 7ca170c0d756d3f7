//! Rounds rows to signed bytes, for tensor cores: a warp a row.
//!
//! A row's largest magnitude becomes 127. The matmul that reads the bytes applies a layernorm, which takes
//! any scale out again. So instead of a scale, a row gets its sum of squares in the units of its bytes.

use crate::arch::{abs, lane, WARP};
use crate::element::Half;
use crate::epilogue::Squares;
use crate::reduce::{Max, Team, Warp};
use crate::row::{Row, Rows};
use crate::vector::Vector;
use crate::view::Global;

/// The largest magnitude of a byte.
pub const LARGEST: f32 = 127.0;
/// No row is scaled up as if its largest magnitude were less than this.
pub const LEAST_RANGE: f32 = 1e-6;

/// Rows whose width is a multiple of 8, and where their bytes go.
#[repr(C)]
pub struct Quantise {
    /// `[rows, width]`
    pub x: Rows<Half>,
    /// The layernorm's. It is added to the squares here, where the row's scale is known.
    pub epsilon: f32,
    /// `[rows, width]`
    pub out: Global<i8>,
    /// A row's first part gets all of its sum.
    pub squares: Squares,
}

/// Rounds eight values from -127 to 127, with the first in the lowest byte.
#[inline(always)]
fn to_bytes(values: Vector<8>) -> u64 {
    // Adding 1.5 x 2²³ leaves the nearest integer in the low bits, and is quicker than a conversion.
    const ROUNDER: f32 = 12_582_912.0;
    let mut bytes = 0;
    unroll!(for i in 0..8 {
        bytes |= ((values.0[i] + ROUNDER).to_bits() as u64 & 0xff) << (8 * i);
    });
    bytes
}

kernel! {
    /// Rounds each row to bytes.
    #[launch("basic", threads = 256)]
    pub fn quantise_rows(p: &Quantise) {
        if Warp::index() >= p.x.count {
            return;
        }
        // Backwards, as the last rows were written last and are still in L2. So are the first for the next kernel.
        let row = Row::<Half, Warp, 8>::read(p.x, p.x.count - 1 - Warp::index());
        let factor = LARGEST / row.reduce_values::<Max>(abs).max(LEAST_RANGE);
        let squares = (row.squares_about(0.0) + row.width as f32 * p.epsilon) * factor * factor;
        row.for_each(|column, x| p.out.store(row.index * row.width + column, to_bytes(x * factor)));
        if lane() < p.squares.parts {
            p.squares.sums.set(row.index * p.squares.parts + lane(), if lane() == 0 { squares } else { 0.0 });
        }
    }
}

const _: () = assert!(Squares::parts_for(u32::MAX) <= WARP, "a lane writes each part");
