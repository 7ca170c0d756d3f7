//! Transposing matrices, a block for each tile of [`TILE`] x [`TILE`], as a ladder:
//!
//! | Rung | Idea |
//! | --- | --- |
//! | naive | Reads along rows, so a warp's 32 writes are a row apart. |
//! | shared | Turns the tile in shared memory, so that reads and writes both coalesce. |
//! | padded | One spare column puts a column's values in 32 banks, not one. |
//! | vectorised | 128-bit reads and writes. |

use crate::arch::{block_index, sync_block, thread_index};
use crate::divisor::Divisor;
use crate::element::Float;
use crate::registers::Registers;
use crate::vector::Vector;
use crate::view::{Global, Shared};

/// The side of a block's tile.
pub const TILE: u32 = 64;
/// Threads in each block.
pub const THREADS: u32 = 256;
const PADDED: u32 = TILE + 1;
/// The elements of a tile that fall to each thread.
const SHARE: u32 = TILE * TILE / THREADS;
const _: () = assert!(THREADS % TILE == 0 && SHARE % 8 == 0, "threads take whole rows, and whole vectors");

/// `out[matrix, column, row] = x[matrix, row, column]`
#[repr(C)]
pub struct Transpose<T> {
    /// `[matrices, rows, columns]`
    pub x: Global<T>,
    /// Rows in each matrix of `x`.
    pub rows: u32,
    /// Columns in each matrix of `x`.
    pub columns: u32,
    /// The tiles that cover the rows.
    pub tiles_down: Divisor,
    /// The tiles that cover the columns.
    pub tiles_across: Divisor,
    /// `[matrices, columns, rows]`
    pub out: Global<T>,
}

/// A block's tile in `x` and in `out`, and how much of it is inside the matrix.
struct Tile<T> {
    x: Global<T>,
    out: Global<T>,
    rows: u32,
    columns: u32,
}

/// Where in a tile this thread's vector number `turn` is. Neighbouring threads go along a row.
#[inline(always)]
fn place<const N: usize>(turn: u32) -> (u32, u32) {
    let across = TILE / N as u32;
    (turn * (THREADS / across) + thread_index() / across, thread_index() % across * N as u32)
}

impl<T: Float> Transpose<T> {
    #[inline(always)]
    fn tile(&self) -> Tile<T> {
        let (rest, across) = self.tiles_across.div_rem(block_index());
        let (matrix, down) = self.tiles_down.div_rem(rest);
        let (start, row, column) = (matrix * self.rows * self.columns, down * TILE, across * TILE);
        Tile {
            x: self.x.at(start + row * self.columns + column),
            out: self.out.at(start + column * self.rows + row),
            rows: self.rows - row,
            columns: self.columns - column,
        }
    }

    #[inline(always)]
    fn directly(&self) {
        let tile = self.tile();
        for turn in 0..SHARE {
            let (row, column) = place::<1>(turn);
            if row < tile.rows && column < tile.columns {
                tile.out.set(column * self.rows + row, tile.x.get(row * self.columns + column));
            }
        }
    }

    /// Through `staged`, whose rows are `PITCH` apart. `N` divides both sides of the matrix.
    #[inline(always)]
    fn through<const PITCH: u32, const N: usize>(&self, staged: Shared<f32>) {
        let tile = self.tile();
        let mut values = Registers::<_, { SHARE as usize }>::splat(Vector::<N>::splat(0.0));
        unroll!(for turn in 0..SHARE / N as u32 {
            // Past the edge it reads the edge again. A branch would keep the loads apart.
            let (row, column) = place::<N>(turn);
            let index = row.min(tile.rows - 1) * self.columns + column.min(tile.columns - N as u32);
            values[turn] = Vector::load(tile.x, index);
        });
        unroll!(for turn in 0..SHARE / N as u32 {
            let (row, column) = place::<N>(turn);
            unroll!(for i in 0..N as u32 {
                staged.at(row * PITCH + column).set(i, values[turn].0[i]);
            });
        });
        sync_block();
        unroll!(for turn in 0..SHARE / N as u32 {
            let (column, row) = place::<N>(turn);
            let turned = Vector::<N>::from_fn(|i| staged.at(row * PITCH + column).get(i * PITCH));
            if row < tile.rows && column < tile.columns {
                turned.store(tile.out, column * self.rows + row);
            }
        });
    }
}

kernel! {
    /// Straight from global memory to global memory.
    #[launch("basic", threads = 256)]
    pub fn transpose_naive<T: Float>(p: &Transpose<T>) {
        p.directly()
    }

    /// Through shared memory.
    #[launch("basic", threads = 256)]
    pub fn transpose_shared<T: Float>(p: &Transpose<T>) {
        p.through::<TILE, 1>(shared![f32; TILE * TILE])
    }

    /// Through padded shared memory.
    #[launch("basic", threads = 256)]
    pub fn transpose_padded<T: Float>(p: &Transpose<T>) {
        p.through::<PADDED, 1>(shared![f32; TILE * PADDED])
    }

    /// Through padded shared memory, for matrices whose sides are both whole vectors.
    #[launch("basic", threads = 256)]
    pub fn transpose_vectorised<T: Float>(p: &Transpose<T>) {
        let staged = shared![f32; TILE * PADDED];
        vectorised!(T, |N| p.through::<PADDED, N>(staged))
    }
}
