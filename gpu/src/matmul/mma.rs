//! Matmul on tensor cores, with `mma.sync`.
//!
//! A block computes a 128x128 tile, and each of its four warps a 64x64 quarter, as 4x8 fragments.
//!
//! The idea that this rung adds is the tensor core, which is so quick that the rest of the kernel is
//! about feeding it. `cp.async` copies the operands into a ring of stages three steps ahead, without
//! passing through registers, and `ldmatrix` reads whole fragments from them.

use super::{Matrix, Operand, Product, Tile};
use crate::arch::{self, lane, thread_index, warp};
use crate::conv::{Windows, MAX_RANK};
use crate::element::{Chunk, Half, Packet, Pixel};
use crate::epilogue::warp::{self, Spot, WarpEpilogue};
use crate::epilogue::Form;
use crate::registers::Registers;
use crate::view::{Global, Shared};

/// The rows and columns of a block's tile.
pub const TILE: [u32; 2] = [SIDE, SIDE];
/// The dynamic shared memory that a block needs.
pub const SHARED_BYTES: u32 = STAGES * 2 * SLAB * 2;

const SIDE: u32 = 128;
/// The depth that one step adds to the sums.
const STEP: u32 = 32;
const STAGES: u32 = 4;
/// One operand's part of a stage: `SIDE` rows of `STEP` values.
const SLAB: u32 = SIDE * STEP;

type Sums = Registers<Registers<[f32; 4], 8>, 4>;

/// Where a slab keeps the eight values from (`row`, `8 * chunk`). The XOR puts the eight rows that
/// `ldmatrix` reads at once in different banks.
#[inline(always)]
fn swizzled(row: u32, chunk: u32) -> u32 {
    row * STEP + (chunk ^ (row / 2 % 4)) * 8
}

/// An element type that can be brought into a slab, as f16.
pub trait Stage: crate::element::Element {
    /// Copies the eight values at `from`, or zeros if not `valid`. The copy may be asynchronous.
    fn stage(to: [Shared<Half>; 4], from: [(Global<Self>, bool); 4]);
}

impl Stage for Half {
    #[inline(always)]
    fn stage(to: [Shared<Half>; 4], from: [(Global<Half>, bool); 4]) {
        unroll!(for i in 0..4 {
            let (from, valid) = from[i as usize];
            arch::copy_async(to[i as usize], from, valid);
        });
    }
}

impl Stage for Pixel {
    #[inline(always)]
    fn stage(to: [Shared<Half>; 4], from: [(Global<Pixel>, bool); 4]) {
        let mut bytes = Registers::<u64, 4>::splat(0x8080_8080_8080_8080);
        unroll!(for i in 0..4 {
            if let (from, true) = from[i as usize] {
                bytes[i] = from.load(0);
            }
        });
        unroll!(for i in 0..4 {
            to[i as usize].store(0, Pixel::halves(bytes[i]));
        });
    }
}

/// A thread's part in filling one operand's slabs: the same chunk of four rows, 32 apart.
struct Loader<'a, O: Operand> {
    operand: &'a O,
    rows: [O::Row; 4],
}

impl<'a, O: Operand> Loader<'a, O>
where
    O::Element: Stage,
{
    #[inline(always)]
    fn new(operand: &'a O, first_row: u32, group: u32) -> Self {
        let row = |i: u32| operand.row(first_row + thread_index() / 4 + 32 * i, group);
        Self { operand, rows: [row(0), row(1), row(2), row(3)] }
    }

    #[inline(always)]
    fn load(&self, slab: Shared<Half>, step: u32) {
        let to = slab.at(swizzled(thread_index() / 4, thread_index() % 4));
        let to = [to, to.at(32 * STEP), to.at(64 * STEP), to.at(96 * STEP)];
        let first = step * STEP + thread_index() % 4 * 8;
        if self.operand.run() == 8 {
            let column = self.operand.column(first);
            let from = |i: usize| {
                let (index, valid) = self.operand.locate(&self.rows[i], &column);
                (self.operand.data().at(if valid { index } else { 0 }), valid)
            };
            O::Element::stage(to, [from(0), from(1), from(2), from(3)]);
        } else {
            self.gather(to, first);
        }
    }

    /// The slow way, value by value.
    #[inline(always)]
    fn gather(&self, to: [Shared<Half>; 4], first: u32) {
        let mut values = Registers::<Chunk, 4>::splat(Chunk::splat(0.0));
        unroll!(for k in 0..8 {
            let column = self.operand.column(first + k);
            unroll!(for i in 0..4 {
                values[i][k] = self.operand.get(&self.rows[i as usize], &column);
            });
        });
        unroll!(for i in 0..4 {
            to[i as usize].store(0, Packet::narrow(values[i]));
        });
    }
}

/// Adds one stage to this warp's sums.
#[inline(always)]
fn multiply(sums: &mut Sums, stage: Shared<Half>) {
    let (a, b) = (stage.at(warp() / 2 * 64 * STEP), stage.at(SLAB + warp() % 2 * 64 * STEP));
    unroll!(for k in 0..STEP / 16 {
        let a = a.at(swizzled(lane() % 16, 2 * k + lane() / 16));
        let b = b.at(swizzled(lane() / 16 * 8 + lane() % 8, 2 * k + lane() / 8 % 2));
        let mut left = Registers::<[u32; 4], 4>::splat([0; 4]);
        unroll!(for i in 0..4 {
            left[i] = arch::load_matrices(a.at(i * 16 * STEP));
        });
        unroll!(for j in 0..4 {
            let [b0, b1, b2, b3] = arch::load_matrices(b.at(j * 16 * STEP));
            unroll!(for i in 0..4 {
                arch::mma(&mut sums[i][2 * j], left[i], [b0, b1]);
                arch::mma(&mut sums[i][2 * j + 1], left[i], [b2, b3]);
            });
        });
    });
}

#[inline(always)]
fn write_out<A>(p: &Product<A, Half>, form: Form, tile: Tile, sums: &Sums, shared: Shared<Half>) {
    const PIECES: u32 = 8;
    const OWN: u32 = warp::shared_len(PIECES, 64);
    let out = WarpEpilogue::new(&p.epilogue, form, shared.slice(warp() * OWN, OWN), PIECES);
    let spot = Spot { row: tile.row + warp() / 2 * 64, column: tile.column + warp() % 2 * 64, end: tile.end };
    let first_scales = out.prepare::<8>(spot.row, spot.column);
    unroll!(for i in 0..4 {
        let scales = if i == 0 { first_scales } else { out.row_scales(spot.row + 16 * i) };
        let [top, bottom] = out.affine(&sums[i], 0, scales);
        out.put(2 * i, top);
        out.put(2 * i + 1, bottom);
    });
    arch::sync_warp();
    if !p.tiling.whole_chunks() {
        return (0..PIECES).for_each(|piece| out.write_ragged(piece, spot.plus(piece, 0)));
    }
    let mut residual = out.residual(spot);
    for piece in 0..PIECES {
        let next = if piece + 1 < PIECES { out.residual(spot.plus(piece + 1, 0)) } else { residual };
        out.write(spot.plus(piece, 0), out.activate(out.take(piece)), residual);
        residual = next;
    }
}

#[inline(always)]
fn product<A: Operand>(p: &Product<A, Half>, form: Form)
where
    A::Element: Stage,
{
    let tile = p.tiling.tile();
    let (a, b) = (Loader::new(&p.a, tile.row, tile.group), Loader::new(&p.b, tile.column, 0));
    let shared = Shared::<Half>::dynamic();
    let stage = |step: u32| shared.slice(step % STAGES * 2 * SLAB, 2 * SLAB);
    let steps = (p.b.columns + STEP - 1) / STEP;
    let mut sums = Sums::splat(Registers::splat([0.0; 4]));

    // Each turn loads one step, and multiplies the one loaded `STAGES - 1` turns ago.
    for turn in 0..steps + STAGES - 1 {
        arch::wait_copies::<{ STAGES - 2 }>();
        // Past it, all of the oldest stage has arrived, and every warp is done with the one before.
        arch::sync_block();
        if turn < steps {
            b.load(stage(turn).at(SLAB), turn);
            a.load(stage(turn), turn);
        }
        arch::commit_copies();
        if turn >= STAGES - 1 {
            multiply(&mut sums, stage(turn + 1));
        }
    }
    // The epilogue takes over the ring's memory.
    arch::sync_block();
    write_out(p, form, tile, &sums, shared);
}

kernel! {
    /// The product of two matrices.
    #[launch("ampere", threads = 128, minctasm = 2)]
    pub fn matmul_mma(p: &Product<Matrix<Half>, Half>) {
        product(p, Form::Any);
    }

    /// The same, with a ReLU after the residual.
    #[launch("ampere", threads = 128, minctasm = 2)]
    pub fn matmul_mma_rectified(p: &Product<Matrix<Half>, Half>) {
        product(p, Form::Rectified);
    }

    /// The same, with rotary positions.
    #[launch("ampere", threads = 128, minctasm = 2)]
    pub fn matmul_mma_rotated(p: &Product<Matrix<Half>, Half>) {
        product(p, Form::Rotated);
    }

    /// A 1-D or 2-D convolution.
    #[launch("ampere", threads = 128, minctasm = 2)]
    pub fn conv_mma(p: &Product<Windows<Half, 2>, Half>) {
        product(p, Form::Any);
    }

    /// A convolution of higher rank.
    #[launch("ampere", threads = 128, minctasm = 2)]
    pub fn conv_nd_mma(p: &Product<Windows<Half, MAX_RANK>, Half>) {
        product(p, Form::Any);
    }

    /// A 2-D convolution of pixels.
    #[launch("ampere", threads = 128, minctasm = 2)]
    pub fn conv_pixels_mma(p: &Product<Windows<Pixel, 2>, Half>) {
        product(p, Form::Any);
    }
}
