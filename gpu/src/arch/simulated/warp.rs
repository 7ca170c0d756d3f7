//! The warp-wide instructions, each worked out once for all 32 lanes.

use super::half::unpack_halves;
use super::{Collective, Operands};
use std::iter::Sum;
use std::ops::Mul;

type Warp = [Operands; 32];

pub static SYNC: Collective = Collective { name: "sync_warp", orders_memory: true, apply: |_| {} };
/// Takes a value and a source lane.
pub static SHUFFLE: Collective = Collective { name: "shuffle", orders_memory: false, apply: shuffle };
/// Takes a 0 or a 1.
pub static BALLOT: Collective = Collective { name: "ballot", orders_memory: false, apply: ballot };
/// Takes a row of eight f16 values.
pub static LOAD: Collective = Collective { name: "load_matrices", orders_memory: false, apply: load };
/// Takes a row of eight f16 values.
pub static LOAD_TRANSPOSED: Collective =
    Collective { name: "load_matrices_transposed", orders_memory: false, apply: load_transposed };
/// Takes four sums, four registers of `a` and two of `b`.
pub static MMA: Collective = Collective { name: "mma", orders_memory: false, apply: mma };
/// Takes the same as [`MMA`].
pub static MMA_INT8: Collective = Collective { name: "mma_int8", orders_memory: false, apply: mma_int8 };

fn shuffle(warp: &mut Warp) {
    let values = warp.map(|lane| lane[0]);
    for lane in warp {
        lane[0] = values[lane[1] as usize % 32];
    }
}

fn ballot(warp: &mut Warp) {
    let votes = warp.iter().rfold(0, |votes, lane| votes << 1 | lane[0]);
    for lane in warp {
        lane[0] = votes;
    }
}

fn load(warp: &mut Warp) {
    distribute(warp, |block, row, pair| block[row][pair]);
}

fn load_transposed(warp: &mut Warp) {
    distribute(warp, |block, row, pair| {
        let value = |column: usize| block[column][row / 2] >> (row % 2 * 16) & 0xffff;
        value(2 * pair) | value(2 * pair + 1) << 16
    });
}

/// Turns four blocks of eight rows into fragments, given how to find a pair of values in a block.
fn distribute(warp: &mut Warp, pair_at: impl Fn(&[Operands], usize, usize) -> u32) {
    let rows = *warp;
    for (lane, results) in warp.iter_mut().enumerate() {
        for (result, block) in results.iter_mut().zip(rows.chunks_exact(8)) {
            *result = pair_at(block, lane / 4, lane % 4);
        }
    }
}

fn mma(warp: &mut Warp) {
    let (a, mut b) = (left_operand(|lane, block| warp[lane][4 + block]), [[0.0; 8]; 16]);
    for (lane, operands) in warp.iter().enumerate() {
        for block in 0..2 {
            let (column, k) = (lane / 4, block * 8 + lane % 4 * 2);
            (b[k][column], b[k + 1][column]) = unpack_halves(operands[8 + block]);
        }
    }
    for (operands, fragment) in warp.iter_mut().zip(product(&a, &b)) {
        for (sum, added) in operands.iter_mut().zip(fragment) {
            *sum = (f32::from_bits(*sum) + added).to_bits();
        }
    }
}

/// The `[row][k]` matrix that a warp holds as fragments, given each lane's register for each 8x8 block.
pub(super) fn left_operand(register: impl Fn(usize, usize) -> u32) -> [[f32; 16]; 16] {
    let mut a = [[0.0; 16]; 16];
    for lane in 0..32 {
        for block in 0..4 {
            let (row, k) = (block % 2 * 8 + lane / 4, block / 2 * 8 + lane % 4 * 2);
            (a[row][k], a[row][k + 1]) = unpack_halves(register(lane, block));
        }
    }
    a
}

/// Each lane's fragment of `a x b`. `b` is held as `[k][column]`, so that the innermost loop vectorises.
pub(super) fn product(a: &[[f32; 16]; 16], b: &[[f32; 8]; 16]) -> [[f32; 4]; 32] {
    let mut product = [[0.0f32; 8]; 16];
    for (sums, row) in product.iter_mut().zip(a) {
        for (a, b) in row.iter().zip(b) {
            sums.iter_mut().zip(b).for_each(|(sum, b)| *sum += a * b);
        }
    }
    std::array::from_fn(|lane| {
        let (top, bottom, left) = (&product[lane / 4], &product[8 + lane / 4], lane % 4 * 2);
        [top[left], top[left + 1], bottom[left], bottom[left + 1]]
    })
}

fn mma_int8(warp: &mut Warp) {
    let (a, b) = (|lane: usize, block| warp[lane][4 + block], |lane: usize, block| warp[lane][8 + block]);
    let fragments = product_of_bytes(a, b, |byte| byte as i8 as i32);
    for (operands, fragment) in warp.iter_mut().zip(fragments) {
        operands.iter_mut().zip(fragment).for_each(|(sum, added)| *sum = sum.wrapping_add(added as u32));
    }
}

/// Each lane's fragment of `a[16, 32] x b[8, 32]ᵀ`, given each lane's register of four bytes for each block.
pub(super) fn product_of_bytes<V: Copy + Mul<Output = V> + Sum>(
    of_a: impl Fn(usize, usize) -> u32,
    of_b: impl Fn(usize, usize) -> u32,
    value_of: impl Fn(u8) -> V + Copy,
) -> [[V; 4]; 32] {
    let (mut a, mut b) = ([[value_of(0); 32]; 16], [[value_of(0); 32]; 8]);
    for lane in 0..32 {
        let place = |row: &mut [V; 32], half: usize, word: u32| {
            row[half * 16 + lane % 4 * 4..][..4].copy_from_slice(&word.to_le_bytes().map(value_of));
        };
        (0..4).for_each(|block| place(&mut a[block % 2 * 8 + lane / 4], block / 2, of_a(lane, block)));
        (0..2).for_each(|block| place(&mut b[lane / 4], block, of_b(lane, block)));
    }
    let sum = |row: usize, column: usize| a[row].iter().zip(&b[column]).map(|(&a, &b)| a * b).sum();
    std::array::from_fn(|lane| std::array::from_fn(|i| sum(i / 2 * 8 + lane / 4, lane % 4 * 2 + i % 2)))
}
