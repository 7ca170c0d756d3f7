//! The third rung: each thread keeps 8 x 8 outputs in registers.
//!
//! The rung below reads shared memory twice for every multiplication. Here a thread reads 8 values of
//! `a` and 8 of `b`, and makes all 64 products of them, so the arithmetic units set the pace at last.
//! This is as far as f32 goes without tensor cores.
//!
//! A block of 8 warps computes 128 x 128 outputs, 16 steps of K at a time. Those slices of `a` and `b`
//! lie transposed in shared memory, so that a thread's 8 values are two 128-bit loads. There are two
//! buffers: the next slices are on their way from global memory while these are multiplied.

use super::{Matrix, Operand, Product, Tile};
use crate::arch::{lane, sync_block, thread_index, warp};
use crate::conv::{Windows, MAX_RANK};
use crate::element::{Chunk, Element, Float, Half, Pixel};
use crate::epilogue::Form;
use crate::registers::Registers;
use crate::view::Shared;

const SIDE: u32 = 128;
/// The steps of K in a slice. With 256 threads, each fetches one chunk of it.
const DEPTH: u32 = 16;
/// The elements of one operand's slice, and of both operands' in both buffers.
const SLICE: u32 = step(DEPTH);
const SLICES: u32 = 4 * SLICE;
const _: () = assert!(SIDE * SIDE == 256 * 8 * 8 && SIDE * DEPTH == 256 * 8, "256 threads cover both");

/// The rows and columns of the output that a block computes.
pub const TILE: [u32; 2] = [SIDE, SIDE];

kernel! {
    /// `a x bᵀ`, with 64 sums in each thread's registers.
    #[launch("basic", threads = 256, minctasm = 2)]
    pub fn matmul_register<T: Float>(p: &Product<Matrix<T>, T>) {
        multiply(p, Form::Any, shared![f32; SLICES]);
    }

    /// The same, with a ReLU after the residual.
    #[launch("basic", threads = 256, minctasm = 2)]
    pub fn matmul_register_rectified(p: &Product<Matrix<Half>, Half>) {
        multiply(p, Form::Rectified, shared![f32; SLICES]);
    }

    /// The same, with rotary positions.
    #[launch("basic", threads = 256, minctasm = 2)]
    pub fn matmul_register_rotated(p: &Product<Matrix<Half>, Half>) {
        multiply(p, Form::Rotated, shared![f32; SLICES]);
    }

    /// A convolution of rank 1 or 2.
    #[launch("basic", threads = 256, minctasm = 2)]
    pub fn conv_register<T: Float>(p: &Product<Windows<T, 2>, T>) {
        multiply(p, Form::Any, shared![f32; SLICES]);
    }

    /// A convolution of any rank. It would spill if it were held to two blocks' share of the registers.
    #[launch("basic", threads = 256)]
    pub fn conv_nd_register<T: Float>(p: &Product<Windows<T, MAX_RANK>, T>) {
        multiply(p, Form::Any, shared![f32; SLICES]);
    }

    /// A convolution of an image's bytes.
    #[launch("basic", threads = 256, minctasm = 2)]
    pub fn conv_pixels_register(p: &Product<Windows<Pixel, 2>, Half>) {
        multiply(p, Form::Any, shared![f32; SLICES]);
    }
}

#[inline(always)]
fn multiply<A: Operand, T: Float>(p: &Product<A, T>, form: Form, slices: Shared<f32>) {
    let tile = p.tiling.tile();
    let (fetched_row, fetched_k) = (thread_index() / 2, thread_index() % 2 * 8);
    let (a_row, b_row) = (p.a.row(tile.row + fetched_row, tile.group), p.b.row(tile.column + fetched_row, 0));
    let (down, across) = corner();

    let mut sums = Registers::<Chunk, 8>::splat(Chunk::splat(0.0));
    let mut next = (fetch(&p.a, &a_row, fetched_k), fetch(&p.b, &b_row, fetched_k));
    let mut start = 0;
    while start < p.b.columns {
        let buffer = slices.at(start / DEPTH % 2 * 2 * SLICE);
        let (a, b) = (buffer.slice(0, SLICE), buffer.slice(SLICE, SLICE));
        unroll!(for k in 0..8 {
            a.at(step(fetched_k) + fetched_row).set(step(k), next.0[k]);
            b.at(step(fetched_k) + fetched_row).set(step(k), next.1[k]);
        });
        // One barrier is enough: whoever passes it knows that all have finished with the other buffer.
        sync_block();

        start += DEPTH;
        next = (fetch(&p.a, &a_row, start + fetched_k), fetch(&p.b, &b_row, start + fetched_k));
        let (a, b) = (a.at(down), b.at(across));
        unroll!(for k in 0..DEPTH {
            add_outer_product(&mut sums, f32::load_chunk(a, step(k)), f32::load_chunk(b, step(k)));
        });
    }

    let first = tile.row + down;
    for row in first..p.epilogue.rows.min(first + 8) {
        store(p, form, tile, row, tile.column + across, sums[0]);
        // Moving the rows up keeps every index constant, without eight copies of the epilogue.
        unroll!(for i in 0..7 {
            sums[i] = sums[i + 1];
        });
    }
}

/// Where step `k` of a slice starts. The second chunk of steps is moved on by 16 banks, because a warp
/// writes 16 rows of each at once.
#[inline(always)]
const fn step(k: u32) -> u32 {
    k * SIDE + k / 8 * 16
}

/// The row and column in the tile of this thread's first output.
///
/// A warp has 8 x 4 threads, in Z order: each half of it then reads just 128 bytes of each slice.
#[inline(always)]
fn corner() -> (u32, u32) {
    let (down, across) = (lane() / 8 * 2 + lane() % 2, lane() / 2 % 4);
    (warp() / 4 * 64 + down * 8, warp() % 4 * 32 + across * 8)
}

/// Eight entries of a row from column `start` on, in one go where they lie together.
#[inline(always)]
fn fetch<A: Operand>(operand: &A, row: &A::Row, start: u32) -> Chunk {
    let mut values = Chunk::splat(0.0);
    if operand.run() != 8 {
        unroll!(for i in 0..8 {
            values[i] = operand.get(row, &operand.column(start + i));
        });
    } else if let (index, true) = operand.locate(row, &operand.column(start)) {
        values = A::Element::load_chunk(operand.data(), index);
    }
    values
}

/// Every other row runs backwards, so that each product shares an operand with the one before. The multiprocessor
/// keeps that one at hand, and so waits less often for two registers of the same bank.
#[inline(always)]
fn add_outer_product(sums: &mut Registers<Chunk, 8>, a: Chunk, b: Chunk) {
    unroll!(for i in 0..8 {
        unroll!(for turn in 0..8 {
            let j = if i % 2 == 0 { turn } else { 7 - turn };
            sums[i][j] += a[i] * b[j];
        });
    });
}

/// The epilogue of eight sums of one row, of which some may be past the tile's end.
#[inline(always)]
fn store<A, T: Float>(p: &Product<A, T>, form: Form, tile: Tile, row: u32, column: u32, mut sums: Chunk) {
    let scale = p.epilogue.row_scale(row);
    unroll!(for i in 0..8 {
        sums[i] = sums[i] * scale + p.epilogue.bias((column + i).min(tile.end - 1));
    });
    if !p.tiling.whole_chunks() {
        unroll!(for i in 0..8 {
            if column + i < tile.end {
                p.epilogue.finish(row, column + i, sums[i]);
            }
        });
    } else if column < tile.end {
        p.epilogue.finish_chunk(form, row, column, sums);
    }
}
