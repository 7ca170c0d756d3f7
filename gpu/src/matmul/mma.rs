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
pub use kernels::{conv, conv_nd, conv_pixels, int8, matmul};

use super::{Matrix, Operand, Product, Tile};
use crate::arch::{self, lane, warp, Word};
use crate::element::{Half, Packet};
use crate::epilogue::warp::{self, Piece, Spot, WarpEpilogue};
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

/// A warp's fragments of both operands, for half a step.
struct Fragments {
    a: Registers<[u32; 4], 4>,
    b: Registers<[u32; 4], 4>,
}

impl Fragments {
    #[inline(always)]
    fn load(stage: Shared<Half>, half: u32) -> Self {
        let a = stage.at(warp() / 2 * 64 * STEP + swizzled(lane() % 16, 2 * half + lane() / 16));
        let b = stage.at(SLAB + warp() % 2 * 64 * STEP);
        let b = b.at(swizzled(lane() / 16 * 8 + lane() % 8, 2 * half + lane() / 8 % 2));
        let mut fragments = Self { a: Registers::splat([0; 4]), b: Registers::splat([0; 4]) };
        unroll!(for i in 0..4 {
            fragments.a[i] = arch::load_matrices(a.at(i * 16 * STEP));
            fragments.b[i] = arch::load_matrices(b.at(i * 16 * STEP));
        });
        fragments
    }

    /// Adds their product to the warp's sums.
    #[inline(always)]
    fn multiply<F: Format>(&self, generation: Generation, sums: &mut Sums<F>) {
        unroll!(for j in 0..4 {
            let [b0, b1, b2, b3] = self.b[j];
            unroll!(for i in 0..4 {
                F::mma(generation, &mut sums[i][2 * j], self.a[i], [b0, b1]);
                F::mma(generation, &mut sums[i][2 * j + 1], self.a[i], [b2, b3]);
            });
        });
    }
}

/// The stage of the ring that holds `step`.
#[inline(always)]
fn stage(generation: Generation, step: u32) -> Shared<Half> {
    Shared::dynamic().slice(step % stages(generation) * 2 * SLAB, 2 * SLAB)
}

/// Starts copying a step into Ampere's ring.
#[inline(always)]
fn copy<A: Operand>(step: u32, a: &Loader<A>, b: &Loader<Matrix<Half>>)
where
    A::Element: Stage,
{
    b.copy(stage(Generation::Ampere, step).at(SLAB), step);
    a.copy(stage(Generation::Ampere, step), step);
    arch::commit_copies();
}

/// Ampere's way through the steps, for operands that `cp.async` can copy.
///
/// Each half step's fragments are loaded while the half before it is multiplied, even across the barrier.
#[inline(always)]
fn sum_copying<A: Operand, F: Format>(sums: &mut Sums<F>, steps: u32, a: &Loader<A>, b: &Loader<Matrix<Half>>)
where
    A::Element: Stage,
{
    for step in 0..STAGES - 1 {
        copy(step, a, b);
    }
    let mut unfinished = begin_step::<A, F>(sums, 0, None, a, b);
    for step in 1..steps {
        unfinished = begin_step::<A, F>(sums, step, Some(unfinished), a, b);
    }
    unfinished.multiply::<F>(Generation::Ampere, sums);
    arch::wait_copies::<0>();
}

/// Finishes the step before, and multiplies this one's first half. Returns its second.
#[inline(always)]
fn begin_step<A: Operand, F: Format>(
    sums: &mut Sums<F>,
    step: u32,
    unfinished: Option<Fragments>,
    a: &Loader<A>,
    b: &Loader<Matrix<Half>>,
) -> Fragments
where
    A::Element: Stage,
{
    arch::wait_copies::<{ STAGES - 2 }>();
    // Past it, all of this step has arrived, and every warp has read the one before.
    arch::sync_block();
    let first_half = Fragments::load(stage(Generation::Ampere, step), 0);
    if let Some(unfinished) = unfinished {
        unfinished.multiply::<F>(Generation::Ampere, sums);
    }
    let second_half = Fragments::load(stage(Generation::Ampere, step), 1);
    // Steps past the last are zeros. With no branch, ptxas can tuck the copies in among the multiplications.
    copy(step + STAGES - 1, a, b);
    first_half.multiply::<F>(Generation::Ampere, sums);
    second_half
}

/// The way by registers, for Turing and for any operand. Nothing waits for a step until the one before is issued.
#[inline(always)]
fn sum_fetching<A: Operand, F: Format>(
    generation: Generation,
    sums: &mut Sums<F>,
    steps: u32,
    a: &Loader<A>,
    b: &Loader<Matrix<Half>>,
) where
    A::Element: Stage,
{
    let stage = |step: u32| stage(generation, step);
    for step in 0..steps + 1 {
        let (of_a, of_b) = (a.fetch(step), b.fetch(step));
        arch::sync_block();
        if step > 0 {
            unroll!(for half in 0..2 {
                Fragments::load(stage(step - 1), half).multiply::<F>(generation, sums);
            });
        }
        put(stage(step), of_a);
        put(stage(step).at(SLAB), of_b);
    }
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
    let scales = out.prepare::<8, 8>(spot.row, spot.column);
    unroll!(for i in 0..4 {
        let [top, bottom] = out.affine::<F, 8>(&sums[i], 0, [scales[2 * i], scales[2 * i + 1]]);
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
    if out.form() == Form::Any {
        // Its code is long, so this stays a loop.
        let mut residual = out.residual(spot);
        for slot in 0..slots {
            let next = if slot + 1 < slots { out.residual(spot.plus(slot + 1, 0)) } else { residual };
            out.write(spot.plus(slot, 0), out.activate(out.take(slot)), residual);
            residual = next;
        }
        return;
    }
    let mut residuals = Registers::<Piece, 8>::splat(Piece::splat(Packet::ZERO));
    unroll!(for slot in 0..slots {
        residuals[slot] = out.residual(spot.plus(slot, 0));
    });
    unroll!(for slot in 0..slots {
        out.write(spot.plus(slot, 0), out.activate(out.take(slot)), residuals[slot]);
    });
}

#[inline(always)]
fn product<A: Operand, F: Format>(p: &Product<A, Half>, generation: Generation, form: Form)
where
    A::Element: Stage,
{
    let tile = p.tiling.tile();
    let (a, b) = (Loader::new(&p.a, tile.row, tile.group), Loader::new(&p.b, tile.column, 0));
    let steps = (p.b.columns + STEP - 1) / STEP;
    let mut sums = Sums::<F>::splat(Registers::splat([Word::from_word(0); 4]));
    if generation == Generation::Ampere && a.has_whole_packets() && b.has_whole_packets() {
        sum_copying::<A, F>(&mut sums, steps, &a, &b);
    } else {
        sum_fetching::<A, F>(generation, &mut sums, steps, &a, &b);
    }
    // The epilogue takes over the ring's memory.
    arch::sync_block();
    write_out::<A, F>(p, form, tile, &sums, Shared::dynamic(), 2 * stages(generation));
}
