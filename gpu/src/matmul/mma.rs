//! Matmul on tensor cores, with `mma.sync`.
//!
//! A block computes a 128x128 tile, and each of its four warps a 64x64 quarter, as 4x8 fragments.
//!
//! The idea that this rung adds is the tensor core, which is so quick that the rest of the kernel is
//! about feeding it. `cp.async` copies the next step of the operands into shared memory, without
//! passing through registers, while `ldmatrix` reads whole fragments of this one.
//!
//! Turing has no `cp.async`. There a step waits in registers while the one before it is multiplied.

mod kernels;
mod loader;
mod slab;

#[cfg(not(target_os = "cuda"))]
pub use kernels::{conv, conv_nd, conv_pixels, int8, matmul};

use super::{Matrix, Operand, Product, Tile};
use crate::arch::{self, warp, Word};
use crate::element::{Half, Packet};
use crate::epilogue::factors::{Factors, Fetched};
use crate::epilogue::warp::{self, Piece, Spot, WarpEpilogue};
use crate::epilogue::Form;
use crate::registers::Registers;
use crate::tensor_cores::{Format, Generation, Mma};
use crate::view::Shared;
use loader::{put, Loader, Stage};
use slab::{Fragments, Slab};

/// The rows and columns of a block's tile.
pub const TILE: [u32; 2] = [SIDE, SIDE];

const SIDE: u32 = 128;
/// The chunks in a row of a step that `cp.async` copies. That is a whole cache line, which takes the fewest
/// requests of L2, this rung's busiest part.
const COPIED: usize = 8;
/// The same for a step that waits in registers. Two blocks then fit into Turing's shared memory.
const FETCHED: usize = 4;

type Sums<F> = Registers<Registers<[<F as Format>::Sum; 4], 8>, 4>;

/// The dynamic shared memory that a block needs.
pub const fn shared_bytes(generation: Generation) -> u32 {
    match generation {
        Generation::Turing => Slab::<FETCHED>::SHARED_BYTES,
        Generation::Ampere => Slab::<COPIED>::SHARED_BYTES,
    }
}

/// Both operands of a tile, as this thread loads them.
struct Loaders<'a, A: Operand, const CHUNKS: usize> {
    a: Loader<'a, A, CHUNKS>,
    b: Loader<'a, Matrix<Half>, CHUNKS>,
    steps: u32,
}

impl<'a, A: Operand, const CHUNKS: usize> Loaders<'a, A, CHUNKS>
where
    A::Element: Stage,
{
    #[inline(always)]
    fn new(p: &'a Product<A, Half>, tile: Tile) -> Self {
        let steps = (p.b.columns + Slab::<CHUNKS>::DEPTH - 1) / Slab::<CHUNKS>::DEPTH;
        Self { a: Loader::new(&p.a, tile.row, tile.group), b: Loader::new(&p.b, tile.column, 0), steps }
    }
}

/// Ampere's way through the steps, for operands that `cp.async` can copy.
///
/// Each quarter step's fragments are loaded while the quarter before it is multiplied, even across the barrier.
#[inline(always)]
fn sum_copying<A: Operand, F: Mma>(sums: &mut Sums<F>, from: &Loaders<A, COPIED>)
where
    A::Element: Stage,
{
    let [first_a, first_b] = Slab::stage(0);
    from.a.copy(first_a, 0);
    from.b.copy(first_b, 0);
    arch::commit_copies();
    let mut unfinished = begin_step::<A, F>(sums, 0, None, from);
    for step in 1..from.steps {
        unfinished = begin_step::<A, F>(sums, step, Some(unfinished), from);
    }
    unfinished.multiply::<F>(Generation::Ampere, sums);
    arch::wait_copies::<0>();
}

/// Finishes the step before, and multiplies three quarters of this one. Returns its last.
#[inline(always)]
fn begin_step<A: Operand, F: Mma>(
    sums: &mut Sums<F>,
    step: u32,
    unfinished: Option<Fragments>,
    from: &Loaders<A, COPIED>,
) -> Fragments
where
    A::Element: Stage,
{
    arch::wait_copies::<0>();
    // Past it, all of this step has arrived, and every warp has read the one before.
    arch::sync_block();
    let (stage, [next_a, next_b]) = (Slab::<COPIED>::stage(step), Slab::stage(step + 1));
    let mut fragments = Fragments::load(stage, 0);
    // The step past the last is zeros. With no branch, ptxas can tuck the copies in among the multiplications.
    from.a.copy(next_a, step + 1);
    if let Some(unfinished) = unfinished {
        unfinished.multiply::<F>(Generation::Ampere, sums);
    }
    unroll!(for quarter in 0..3 {
        let next = Fragments::load(stage, quarter + 1);
        if quarter == 0 {
            from.b.copy(next_b, step + 1);
            arch::commit_copies();
        }
        fragments.multiply::<F>(Generation::Ampere, sums);
        fragments = next;
    });
    fragments
}

/// The way by registers, for Turing and for any operand. Nothing waits for a step until the one before is issued.
#[inline(always)]
fn sum_fetching<A: Operand, F: Mma>(generation: Generation, sums: &mut Sums<F>, from: &Loaders<A, FETCHED>)
where
    A::Element: Stage,
{
    for step in 0..from.steps + 1 {
        let (of_a, of_b) = (from.a.fetch(step), from.b.fetch(step));
        arch::sync_block();
        if step > 0 {
            unroll!(for half in 0..2 {
                Fragments::load(Slab::<FETCHED>::stage(step - 1), half).multiply::<F>(generation, sums);
            });
        }
        let [a, b] = Slab::stage(step);
        put(a, of_a);
        put(b, of_b);
    }
}

/// Where this warp's quarter of a tile belongs.
#[inline(always)]
fn own_spot(tile: Tile) -> Spot {
    Spot::new(tile.row + warp() / 2 * 64, tile.column + warp() % 2 * 64, tile.end)
}

/// Writes a warp's eight pieces out through `shared`, in which it has room for `slots` at a time.
#[inline(always)]
fn write_out<A, F: Mma>(
    p: &Product<A, Half>,
    form: Form,
    spot: Spot,
    sums: &Sums<F>,
    Factors { biases, scales }: Factors<8>,
    shared: Shared<Half>,
    slots: u32,
) {
    let own = warp::shared_len(slots, 64);
    let out = WarpEpilogue::<F>::new(&p.epilogue, form, shared.slice(warp() * own, own), slots);
    out.share(biases, 64);
    unroll!(for i in 0..4 {
        let [top, bottom] = out.affine(&sums[i], 0, [scales[2 * i], scales[2 * i + 1]]);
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
fn empty_slots(out: WarpEpilogue<impl Format>, slots: u32, spot: Spot, whole_chunks: bool) {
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
fn product<A: Operand, F: Mma>(p: &Product<A, Half>, generation: Generation, form: Form)
where
    A::Element: Stage,
{
    let tile = p.tiling.tile();
    let mut sums = Sums::<F>::splat(Registers::splat([Word::from_word(0); 4]));
    if generation == Generation::Ampere && p.a.has_whole_packets() && p.b.has_whole_packets() {
        sum_copying::<A, F>(&mut sums, &Loaders::new(p, tile));
    } else {
        sum_fetching::<A, F>(generation, &mut sums, &Loaders::new(p, tile));
    }
    let factors = Fetched::new(&p.epilogue, own_spot(tile), 64).arrive(p.epilogue.norm);
    // The epilogue takes over the stages' memory, which on Turing holds only half of a warp's pieces.
    arch::sync_block();
    let slots = if generation == Generation::Turing { 4 } else { 8 };
    write_out::<A, F>(p, form, own_spot(tile), &sums, factors, Shared::dynamic(), slots);
}
