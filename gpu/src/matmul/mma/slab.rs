//! Where the operands lie in shared memory, and how a warp reads its fragments from there.

use super::{Sums, SIDE};
use crate::arch::{self, lane, warp};
use crate::element::Half;
use crate::registers::Registers;
use crate::tensor_cores::{Generation, Mma};
use crate::view::Shared;

/// One step of one operand: `SIDE` rows of `8 * CHUNKS` values.
#[derive(Clone, Copy)]
pub struct Slab<const CHUNKS: usize>(Shared<Half>);

impl<const CHUNKS: usize> Slab<CHUNKS> {
    /// The depth that one step adds to the sums.
    pub const DEPTH: u32 = 8 * CHUNKS as u32;
    const LEN: u32 = SIDE * Self::DEPTH;
    /// For two stages of both operands.
    pub const SHARED_BYTES: u32 = 2 * 2 * Self::LEN * 2;

    /// The slabs of `a` and `b` that hold `step`. Steps take turns in two stages.
    #[inline(always)]
    pub fn stage(step: u32) -> [Self; 2] {
        let stage = Shared::dynamic().slice(step % 2 * 2 * Self::LEN, 2 * Self::LEN);
        [Self(stage), Self(stage.at(Self::LEN))]
    }

    /// Where it keeps the eight values from (`row`, `8 * chunk`). The XOR puts the eight rows that
    /// `ldmatrix` reads at once in different banks.
    #[inline(always)]
    pub fn at(self, row: u32, chunk: u32) -> Shared<Half> {
        let line = row / (64 / Self::DEPTH);
        self.0.at(row * Self::DEPTH + (chunk ^ (line % CHUNKS as u32)) * 8)
    }
}

/// A warp's fragments of both operands, for a depth of 16.
#[derive(Clone, Copy)]
pub struct Fragments {
    a: Registers<[u32; 4], 4>,
    b: Registers<[u32; 4], 4>,
}

impl Fragments {
    /// Those from column `16 * part` of a stage.
    #[inline(always)]
    pub fn load<const CHUNKS: usize>([a, b]: [Slab<CHUNKS>; 2], part: u32) -> Self {
        let depth = Slab::<CHUNKS>::DEPTH;
        let a = a.at(lane() % 16, 2 * part + lane() / 16).at(warp() / 2 * 64 * depth);
        let b = b.at(lane() / 16 * 8 + lane() % 8, 2 * part + lane() / 8 % 2).at(warp() % 2 * 64 * depth);
        let mut fragments = Self { a: Registers::splat([0; 4]), b: Registers::splat([0; 4]) };
        unroll!(for i in 0..4 {
            fragments.a[i] = arch::load_matrices(a.at(i * 16 * depth));
            fragments.b[i] = arch::load_matrices(b.at(i * 16 * depth));
        });
        fragments
    }

    /// Adds their product to the warp's sums.
    #[inline(always)]
    pub fn multiply<F: Mma>(&self, generation: Generation, sums: &mut Sums<F>) {
        unroll!(for j in 0..4 {
            let [b0, b1, b2, b3] = self.b[j];
            unroll!(for i in 0..4 {
                F::mma(generation, &mut sums[i][2 * j], self.a[i], [b0, b1]);
                F::mma(generation, &mut sums[i][2 * j + 1], self.a[i], [b2, b3]);
            });
        });
    }
}
