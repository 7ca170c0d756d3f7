//! Token and position embedding: rows picked from tables, a vector of the output for each thread.

use crate::divisor::Divisor;
use crate::element::Float;
use crate::reduce::{Team, Thread};
use crate::vector::Vector;
use crate::view::Global;

/// A table, and which of its rows each row of the output takes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Lookup<T> {
    /// `[table_rows, width]`
    pub table: Global<T>,
    /// An id from here on stands for a row of zeros.
    pub table_rows: u32,
    /// The table's row for each row of the output.
    pub ids: Global<u32>,
}

impl<T: Float> Lookup<T> {
    /// Stands for a table that was left out.
    pub const NONE: Self = Self { table: Global::NONE, table_rows: 0, ids: Global::NONE };

    #[inline(always)]
    fn get<const N: usize>(self, row: u32, column: u32, width: u32) -> Vector<N> {
        let id = if self.ids.is_some() { self.ids.get(row) } else { u32::MAX };
        if id < self.table_rows {
            Vector::load(self.table, id * width + column)
        } else {
            Vector::splat(0.0)
        }
    }
}

/// `out[row] = tokens[row] + positions[row]`
#[repr(C)]
pub struct Gather<T> {
    /// Each row's token embedding.
    pub tokens: Lookup<T>,
    /// Each row's position embedding, optional.
    pub positions: Lookup<T>,
    /// `[rows, width]`
    pub out: Global<T>,
    /// The elements of the output.
    pub len: u32,
    /// Elements in a row of the output, and of both tables.
    pub width: Divisor,
}

#[inline(always)]
fn gather<T: Float, const N: usize>(p: &Gather<T>) {
    let (index, width) = (Thread::index() * N as u32, p.width.get());
    if index < p.len {
        let (row, column) = p.width.div_rem(index);
        (p.tokens.get::<N>(row, column, width) + p.positions.get(row, column, width)).store(p.out, index);
    }
}

kernel! {
    /// Picks rows from one table, or two and adds them.
    #[launch("basic", threads = 256)]
    pub fn gather_rows<T: Float>(p: &Gather<T>) {
        vectorised!(T, p.width.get(), |N| gather::<T, N>(p))
    }
}
