//! The epilogue of the tensor-core kernels, run by each warp on 16 rows at a time.
//!
//! Tensor cores leave a thread two columns in every eight, which would make for 4-byte stores. So
//! the warp applies scale and bias, rounds to f16, and passes a 16x64 *chunk* through shared memory.
//! It comes back as eight consecutive columns a thread, and a whole 128-byte line for every 8 threads.

use super::{Epilogue, Squares};
use crate::activation::{activate, Activation};
use crate::arch::{lane, pack_halves, sync_warp, WARP};
use crate::element::{Element, Half, Packet};
use crate::reduce::sum_of_lanes;
use crate::registers::Registers;
use crate::view::Shared;

/// The columns of a chunk.
pub const CHUNK_COLUMNS: u32 = Squares::SPAN;
/// The fragments, of 16x8 sums each, in a chunk.
pub const CHUNK_FRAGMENTS: u32 = CHUNK_COLUMNS / 8;
/// The padding moves each row on by four banks, so a fragment's eight rows meet no conflict.
const PITCH: u32 = CHUNK_COLUMNS + 8;

#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct BiasPair(f32, f32);

/// The f16 values of shared memory that a [`WarpEpilogue`] needs, for a warp with this many columns.
pub const fn shared_len(chunks: u32, columns: u32) -> u32 {
    chunks * 16 * PITCH + 2 * columns
}

/// One warp's way to the output, with room for `CHUNKS` chunks, one below the other.
#[derive(Clone, Copy)]
pub struct WarpEpilogue<'a, const CHUNKS: u32> {
    epilogue: &'a Epilogue<Half>,
    chunks: Shared<Half>,
    bias: Shared<f32>,
}

impl<'a, const CHUNKS: u32> WarpEpilogue<'a, CHUNKS> {
    /// `shared` is this warp's alone.
    #[inline(always)]
    pub fn new(epilogue: &'a Epilogue<Half>, shared: Shared<Half>) -> Self {
        let len = shared_len(CHUNKS, 0);
        Self { epilogue, chunks: shared.slice(0, len), bias: shared.at(len).cast() }
    }

    /// Gets ready for [`Self::affine`] on `FRAGMENTS` fragments from (`row`, `column`): brings their
    /// biases into shared memory, and returns their [`Self::row_scales`].
    #[inline(always)]
    pub fn prepare<const FRAGMENTS: usize>(self, row: u32, column: u32) -> [f32; 2] {
        // All the loads come before the first store, so that they wait for memory together.
        let mut bias = Registers::<f32, 8>::splat(0.0);
        unroll!(for i in 0..FRAGMENTS as u32 / 4 {
            bias[i] = self.epilogue.bias((column + i * WARP + lane()).min(self.epilogue.columns - 1));
        });
        let scales = self.row_scales(row);
        sync_warp();
        unroll!(for i in 0..FRAGMENTS as u32 / 4 {
            self.bias.set(i * WARP + lane(), bias[i]);
        });
        sync_warp();
        scales
    }

    /// The scales of this thread's two rows among the 16 from `first`. Four lanes share each row.
    #[inline(always)]
    pub fn row_scales(self, first: u32) -> [f32; 2] {
        let Epilogue { norm, rows, .. } = self.epilogue;
        let row = |half: u32| (first + half + lane() / 4).min(rows - 1);
        let Registers([top, bottom]) = norm.squares.shares::<2, 4>(Registers([row(0), row(8)]), lane() % 4);
        [norm.scale(sum_of_lanes::<4>(top)), norm.scale(sum_of_lanes::<4>(bottom))]
    }

    /// Fragment `index` of the warp's columns with its scales and bias, rounded to f16.
    #[inline(always)]
    pub fn affine(self, index: u32, sums: [f32; 4], [top, bottom]: [f32; 2]) -> [u32; 2] {
        let BiasPair(left, right) = self.bias.at(lane() % 4 * 2).load(index * 8);
        [
            pack_halves(sums[0] * top + left, sums[1] * top + right),
            pack_halves(sums[2] * bottom + left, sums[3] * bottom + right),
        ]
    }

    /// Replaces a chunk by the results of [`Self::affine`] that `fragment` gives for 0 to 7.
    #[inline(always)]
    pub fn fill(self, chunk: u32, fragment: impl Fn(u32) -> [u32; 2]) {
        let mine = self.chunks.at((chunk * 16 + lane() / 4) * PITCH + lane() % 4 * 2);
        sync_warp();
        unroll!(for i in 0..CHUNK_FRAGMENTS {
            let [top, bottom] = fragment(i);
            mine.store(i * 8, top);
            mine.store(8 * PITCH + i * 8, bottom);
        });
        sync_warp();
    }

    /// Writes out `4 * PASSES` rows, from row `first`, of the chunks that belong at (`row`, `column`).
    /// Columns stop at `end`, which like `column` and the output's width is a multiple of 8.
    #[inline(always)]
    pub fn drain<const PASSES: usize>(self, first: u32, row: u32, column: u32, end: u32) {
        let Epilogue { out, rows, columns, activation, residual, squares, .. } = *self.epilogue;
        let (y, x) = (first + lane() / 8, lane() % 8 * 8);
        let (row, column) = (row + y, column + x);
        let inside = |pass: u32| (row + 4 * pass < rows) & (column < end);
        let index = |pass: u32| (row + 4 * pass) * columns + column;

        // The residual has far to come, so all of it is asked for first.
        let mut residuals = Registers::<Packet, PASSES>::splat(Packet::ZERO);
        unroll!(for pass in 0..PASSES as u32 {
            if residual.is_some() & inside(pass) {
                residuals[pass] = residual.load(index(pass));
            }
        });
        let mut packets = Registers::<Packet, PASSES>::splat(Packet::ZERO);
        unroll!(for pass in 0..PASSES as u32 {
            packets[pass] = self.chunks.load((y + 4 * pass) * PITCH + x);
        });
        if activation != Activation::Identity {
            let mut values = packets.map(Packet::widen);
            activate::<Half, _>(activation, &mut values);
            packets = values.map(Packet::narrow);
        }
        if residual.is_some() {
            unroll!(for pass in 0..PASSES as u32 {
                packets[pass] = packets[pass].plus(residuals[pass]);
            });
        }
        unroll!(for pass in 0..PASSES as u32 {
            if inside(pass) {
                out.store(index(pass), packets[pass]);
            }
        });
        if squares.parts > 0 {
            unroll!(for pass in 0..PASSES as u32 {
                let own = packets[pass].sum_of_squares();
                let sum = sum_of_lanes::<8>(if column < end { own } else { 0.0 });
                if inside(pass) & (x == 0) {
                    squares.sums.set((row + 4 * pass) * squares.parts + column / Squares::SPAN, sum);
                }
            });
        }
    }

    /// Writes out all the chunks value by value, for widths that are no multiple of 8.
    #[inline(always)]
    pub fn drain_ragged(self, row: u32, column: u32, end: u32) {
        for pass in 0..CHUNKS * 16 * CHUNK_COLUMNS / WARP {
            let (y, x) = (pass / 2, pass % 2 * WARP + lane());
            if row + y < self.epilogue.rows && column + x < end {
                self.epilogue.finish(row + y, column + x, self.chunks.get(y * PITCH + x).to_f32());
            }
        }
    }
}
