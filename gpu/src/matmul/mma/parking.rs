//! Where a thread's biases and scales wait during the steps, in which it has no registers to spare.

use super::slab::Slab;
use super::COPIED;
use crate::arch::thread_index;
use crate::epilogue::factors::{Biases, Factors};
use crate::registers::Registers;
use crate::view::Shared;

/// From one of a thread's words to its next. The block's other threads have those in between.
const APART: u32 = 128;
/// For eight scales and two biases a thread.
pub const SHARED_BYTES: u32 = 10 * APART * 4;

/// This thread's first word. They all lie behind the stages.
#[inline(always)]
fn place() -> Shared<f32> {
    Shared::dynamic().at(Slab::<COPIED>::SHARED_BYTES / 4 + thread_index())
}

#[inline(always)]
pub fn put(Factors { biases, scales }: Factors<8>) {
    unroll!(for i in 0..8 {
        place().set(i * APART, scales[i]);
    });
    place().set(8 * APART, biases[0][0]);
    place().set(9 * APART, biases[0][1]);
}

#[inline(always)]
pub fn take() -> Factors<8> {
    let mut scales = Registers::splat(0.0);
    unroll!(for i in 0..8 {
        scales[i] = place().get(i * APART);
    });
    Factors { biases: Biases::splat([place().get(8 * APART), place().get(9 * APART)]), scales }
}
