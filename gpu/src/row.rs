//! A row of a matrix, shared by a [`Team`]: what layernorm, softmax and their kin are written on.
//!
//! Members take turns at the row's vectors, so that a warp's access is one run of memory. Each keeps
//! its first [`HELD`] values in registers. They are asked for all at once, and however many passes an
//! operation makes they are read once. Whatever is left of a longer row is read again in each pass.
//!
//! The team is the rung of the ladder:
//!
//! | Team | Idea |
//! | --- | --- |
//! | [`Thread`](crate::reduce::Thread) | No cooperation. A warp's 32 accesses are a row apart. |
//! | [`Warp`](crate::reduce::Warp) | Coalesced accesses, and shuffles for the sums. |
//! | [`Block`](crate::reduce::Block) | Shared memory joins the warps, whose registers hold a wide row. |

use crate::arch::reciprocal;
use crate::element::Float;
use crate::reduce::{Reduction, Sum, Team};
use crate::registers::Registers;
use crate::vector::Vector;
use crate::view::Global;
use core::marker::PhantomData;

/// The values that a thread keeps in registers.
pub const HELD: u32 = 32;
const _: () = assert!(HELD % 8 == 0 && HELD / 4 <= 8, "they are whole vectors, and a `Row` has room for 8");

/// A row-major matrix whose rows are not empty.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rows<T> {
    /// `[count, width]`
    pub data: Global<T>,
    /// How many rows there are.
    pub count: u32,
    /// Elements in a row.
    pub width: u32,
}

/// `with_row!(T, Team, rows, |row| body)` runs `body` on the team's [`Row`], unless that is past the end.
#[macro_export]
macro_rules! with_row {
    ($T:ty, $Team:ty, $rows:expr, |$row:ident| $body:expr) => {{
        let index = <$Team as $crate::reduce::Team>::index();
        if index < $rows.count {
            $crate::vectorised!($T, $rows.width, |N| {
                let $row = $crate::row::Row::<$T, $Team, N>::read($rows, index);
                $body
            })
        }
    }};
}

/// One member's share of a row.
pub struct Row<T, Members, const N: usize> {
    /// The row's number in the matrix.
    pub index: u32,
    /// Elements in the row.
    pub width: u32,
    data: Global<T>,
    held: Registers<Vector<N>, 8>,
    team: PhantomData<Members>,
}

impl<T: Float, Members: Team, const N: usize> Row<T, Members, N> {
    const VECTORS: u32 = if N == 1 { 0 } else { HELD / N as u32 };

    /// Where this member's vector number `turn` starts, which may be past the end.
    #[inline(always)]
    fn column(turn: u32) -> u32 {
        (turn * Members::size() + Members::member()) * N as u32
    }

    /// Starts on row `index`.
    #[inline(always)]
    pub fn read(rows: Rows<T>, index: u32) -> Self {
        let Rows { data, width, .. } = rows;
        let data = data.slice(index * width, width);
        let mut held = Registers::splat(Vector::splat(0.0));
        unroll!(for turn in 0..Self::VECTORS {
            // Past the end it reads the last vector again. A branch would keep the loads apart.
            held[turn] = Vector::load(data, Self::column(turn).min(width - N as u32));
        });
        Self { index, width, data, held, team: PhantomData }
    }

    /// Calls `visit` with the column and the values of each of this member's vectors.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(u32, Vector<N>)) {
        unroll!(for turn in 0..Self::VECTORS {
            if Self::column(turn) < self.width {
                visit(Self::column(turn), self.held[turn]);
            }
        });
        let mut column = Self::column(Self::VECTORS);
        while column < self.width {
            visit(column, Vector::load(self.data, column));
            column += Members::size() * N as u32;
        }
    }

    /// The reduction of `terms(column, values)` over the whole row.
    #[inline(always)]
    pub fn reduce<R: Reduction<Value = f32>>(&self, terms: impl Fn(u32, Vector<N>) -> Vector<N>) -> f32 {
        let mut mine = R::IDENTITY;
        self.for_each(|column, values| {
            mine = R::combine(mine, terms(column, values).reduce(R::combine));
        });
        Members::reduce::<R>(mine)
    }

    /// The reduction of `term(value)` over the whole row.
    #[inline(always)]
    pub fn reduce_values<R: Reduction<Value = f32>>(&self, term: impl Fn(f32) -> f32) -> f32 {
        self.reduce::<R>(|_, values| values.map(&term))
    }

    /// One over the width.
    #[inline(always)]
    pub fn per_element(&self) -> f32 {
        reciprocal(self.width as f32)
    }

    /// The mean, summed as distances from the first value so that a large one costs no precision.
    #[inline(always)]
    pub fn mean(&self) -> f32 {
        let first = self.data.get(0).to_f32();
        first + self.reduce_values::<Sum>(|x| x - first) * self.per_element()
    }

    /// The sum of the squared distances from `centre`.
    #[inline(always)]
    pub fn squares_about(&self, centre: f32) -> f32 {
        self.reduce_values::<Sum>(|x| (x - centre) * (x - centre))
    }

    /// Writes `result(column, values)` to the same row of `out`.
    #[inline(always)]
    pub fn write<U: Float>(&self, out: Global<U>, result: impl Fn(u32, Vector<N>) -> Vector<N>) {
        let out = out.slice(self.index * self.width, self.width);
        self.for_each(|column, values| result(column, values).store(out, column));
    }

    /// Writes the row's element of `out`, if there is an `out`.
    #[inline(always)]
    pub fn write_one<U: Float>(&self, out: Global<U>, value: f32) {
        if out.is_some() && Members::member() == 0 {
            out.set(self.index, U::from_f32(value));
        }
    }
}
