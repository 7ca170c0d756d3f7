//! Matmul on tensor cores, with `mma.sync`.
//!
//! A block computes a 128x128 tile, and each of its four warps a 64x64 quarter, as 4x8 fragments.
//!
//! The idea that this rung adds is the tensor core, which is so quick that the rest of the kernel is
//! about feeding it. `cp.async` copies the operands into a ring of stages three steps ahead, without
//! passing through registers, and `ldmatrix` reads whole fragments from them.
//!
//! Turing has no `cp.async`. There a step waits in registers while the one before it is multiplied.

mod kernels;
mod loader;

#[cfg(not(target_os = "cuda"))]
pub use kernels::{conv, conv_nd, conv_pixels, int8, int8_rotated, matmul, rectified, rotated};

use super::{Operand, Product, Tile};
use crate::arch::{self, lane, warp, Word};
use crate::element::Half;
use crate::epilogue::warp::{self, Spot, WarpEpilogue};
use crate::epilogue::Form;
use crate::registers::Registers;
use crate::tensor_cores::{Format, Generation};
use crate::view::Shared;
use loader::{put, Loader, Stage};

/// The rows and columns of a block's tile.
pub const TILE: [u32; 2] = [SIDE, SIDE];

const SIDE: u32 = 128;
/// The depth that one step adds to the sums.
const STEP: u32 = 32;
/// In Ampere's ring.
const STAGES: u32 = 4;
/// One operand's part of a stage: `SIDE` rows of `STEP` values.
const SLAB: u32 = SIDE * STEP;

type Sums<F> = Registers<Registers<[<F as Format>::Sum; 4], 8>, 4>;

/// With two stages, two blocks fit into the shared memory of Turing's multiprocessor.
#[inline(always)]
const fn stages(generation: Generation) -> u32 {
    match generation {
        Generation::Turing => 2,
        Generation::Ampere => STAGES,
    }
}

/// The dynamic shared memory that a block needs.
pub const fn shared_bytes(generation: Generation) -> u32 {
    stages(generation) * 2 * SLAB * 2
}

/// Where a slab keeps the eight values from (`row`, `8 * chunk`). The XOR puts the eight rows that
/// `ldmatrix` reads at once in different banks.
#[inline(always)]
fn swizzled(row: u32, chunk: u32) -> u32 {
    row * STEP + (chunk ^ (row / 2 % 4)) * 8
}

/// Adds one stage to this warp's sums.
#[inline(always)]
fn multiply<F: Format>(generation: Generation, sums: &mut Sums<F>, stage: Shared<Half>) {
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
                F::mma(generation, &mut sums[i][2 * j], left[i], [b0, b1]);
                F::mma(generation, &mut sums[i][2 * j + 1], left[i], [b2, b3]);
            });
        });
    });
}

/// Writes a warp's eight pieces out through `shared`, in which it has room for `slots` at a time.
#[inline(always)]
fn write_out<A, F: Format>(
    p: &Product<A, Half>,
    form: Form,
    tile: Tile,
    sums: &Sums<F>,
    shared: Shared<Half>,
    slots: u32,
) {
    let own = warp::shared_len(slots, 64);
    let out = WarpEpilogue::new(&p.epilogue, form, shared.slice(warp() * own, own), slots);
    let spot = Spot { row: tile.row + warp() / 2 * 64, column: tile.column + warp() % 2 * 64, end: tile.end };
    let first_scales = out.prepare::<8>(spot.row, spot.column);
    unroll!(for i in 0..4 {
        let scales = if i == 0 { first_scales } else { out.row_scales(spot.row + 16 * i) };
        let [top, bottom] = out.affine::<F, 8>(&sums[i], 0, scales);
        let slot = 2 * i % slots;
        if slot == 0 && i > 0 {
            arch::sync_warp();
        }
        out.put(slot, top);
        out.put(slot + 1, bottom);
        if slot + 2 == slots {
            arch::sync_warp();
            empty_slots(out, slots, spot.plus(2 * i - slot, 0), p.tiling.whole_chunks());
        }
    });
}

#[inline(always)]
fn empty_slots(out: WarpEpilogue, slots: u32, spot: Spot, whole_chunks: bool) {
    if !whole_chunks {
        return (0..slots).for_each(|slot| out.write_ragged(slot, spot.plus(slot, 0)));
    }
    let mut residual = out.residual(spot);
    for slot in 0..slots {
        let next = if slot + 1 < slots { out.residual(spot.plus(slot + 1, 0)) } else { residual };
        out.write(spot.plus(slot, 0), out.activate(out.take(slot)), residual);
        residual = next;
    }
}

#[inline(always)]
fn product<A: Operand, F: Format>(p: &Product<A, Half>, generation: Generation, form: Form)
where
    A::Element: Stage,
{
    let tile = p.tiling.tile();
    let (a, b) = (Loader::new(&p.a, tile.row, tile.group), Loader::new(&p.b, tile.column, 0));
    let shared = Shared::<Half>::dynamic();
    let stage = |step: u32| shared.slice(step % stages(generation) * 2 * SLAB, 2 * SLAB);
    let steps = (p.b.columns + STEP - 1) / STEP;
    let mut sums = Sums::<F>::splat(Registers::splat([Word::from_word(0); 4]));

    if generation == Generation::Ampere {
        // Each turn loads one step, and multiplies the one loaded `STAGES - 1` turns ago.
        for turn in 0..steps + STAGES - 1 {
            arch::wait_copies::<{ STAGES - 2 }>();
            // Past it, all of the oldest stage has arrived, and every warp is done with the one before.
            arch::sync_block();
            if turn < steps {
                b.copy(stage(turn).at(SLAB), turn);
                a.copy(stage(turn), turn);
            }
            arch::commit_copies();
            if turn >= STAGES - 1 {
                multiply::<F>(generation, &mut sums, stage(turn + 1));
            }
        }
    } else {
        // Nothing waits for a turn's loads until its multiplications have been issued.
        for turn in 0..steps + 1 {
            let (of_a, of_b) = (a.fetch(turn), b.fetch(turn));
            arch::sync_block();
            if turn >= 1 {
                multiply::<F>(generation, &mut sums, stage(turn + 1));
            }
            put(stage(turn), of_a);
            put(stage(turn).at(SLAB), of_b);
        }
    }
    // The epilogue takes over the ring's memory.
    arch::sync_block();
    write_out::<A, F>(p, form, tile, &sums, shared, 2 * stages(generation));
}
