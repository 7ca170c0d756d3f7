//! Attention on tensor cores, with `mma.sync`, for head sizes that are multiples of 8.
//!
//! Each warp keeps 16 queries in registers. The block streams keys and values through two buffers in
//! shared memory, 64 tokens at a time, and fills one while it reads the other.
//!
//! The idea that this rung adds is that scores stay in fragments from the first multiplication,
//! through the softmax, into the second.

use super::online::{operand, takes_full_step, Fragments, Running, FULL_STEP, SHORT_STEP};
use super::{Attention, Head};
use crate::arch::{self, block_size, lane, thread_index, uniform_warp};
use crate::element::Half;
use crate::registers::Registers;
use crate::view::{Global, Shared};

/// The queries that a warp takes.
pub const WARP_QUERIES: u32 = 16;

/// The dynamic shared memory that the kernel for heads of up to `head_size` needs.
pub const fn shared_bytes(head_size: u32) -> u32 {
    2 * 2 * FULL_STEP * (head_size + 8) * 2
}

/// Tokens in shared memory, `8 * CHUNKS` values each.
#[derive(Clone, Copy)]
struct Tokens<const CHUNKS: usize>(Shared<Half>);

impl<const CHUNKS: usize> Tokens<CHUNKS> {
    /// An odd number of chunks to a row puts the eight rows that `ldmatrix` reads in different banks.
    #[inline(always)]
    fn offset(token: u32, chunk: u32) -> u32 {
        (token * (CHUNKS as u32 + 1) + chunk) * 8
    }

    #[inline(always)]
    fn at(self, token: u32, chunk: u32) -> Shared<Half> {
        self.0.at(Self::offset(token, chunk))
    }

    #[inline(always)]
    fn skip(self, tokens: u32) -> Self {
        Self(self.at(tokens, 0))
    }

    /// Starts copying `count` tokens from token `first`. What the sequence or the head lacks is zero.
    #[inline(always)]
    fn fill(self, from: Global<Half>, head: &Head<Half>, head_size: u32, first: u32, count: u32) {
        let mut packet = thread_index();
        while packet < count * CHUNKS as u32 {
            let (token, chunk) = (packet / CHUNKS as u32, packet % CHUNKS as u32);
            let valid = (first + token < head.tokens) & (8 * chunk < head_size);
            arch::copy_async(self.at(token, chunk), from.at((first + token) * head.pitch + 8 * chunk), valid);
            packet += block_size();
        }
    }
}

/// Starts copying a step's keys from token `first`, and behind them its values.
#[inline(always)]
fn fill_buffer<const CHUNKS: usize>(buffer: Tokens<CHUNKS>, head: &Head<Half>, head_size: u32, first: u32) {
    buffer.fill(head.keys, head, head_size, first, FULL_STEP);
    buffer.skip(FULL_STEP).fill(head.values, head, head_size, first, FULL_STEP);
}

/// A warp's 16 queries and all that it has summed for them.
struct Warp<const CHUNKS: usize> {
    /// One operand for every 16 values of the head, so half of these are unused.
    queries: Registers<[u32; 4], CHUNKS>,
    running: Running<CHUNKS>,
}

impl<const CHUNKS: usize> Warp<CHUNKS> {
    /// Takes in `8 * N` keys, which start at `first_key` in the sequence.
    #[inline(always)]
    fn step<const N: usize>(
        &mut self,
        p: &Attention<Half>,
        tokens: u32,
        first_key: u32,
        keys: Tokens<CHUNKS>,
    ) {
        let values = keys.skip(FULL_STEP);
        let mut scores = Fragments::<N>::splat([0.0; 4]);
        let keys = Tokens::<CHUNKS>(keys.at(lane() / 16 * 8 + lane() % 8, lane() / 8 % 2));
        unroll!(for depth in 0..CHUNKS as u32 / 2 {
            unroll!(for i in 0..N as u32 / 2 {
                let [a, b, c, d] = arch::load_matrices(keys.at(16 * i, 2 * depth));
                arch::mma(&mut scores[2 * i], self.queries[depth], [a, b]);
                arch::mma(&mut scores[2 * i + 1], self.queries[depth], [c, d]);
            });
        });
        self.running.absorb(p, tokens, first_key, &mut scores);
        let values = Tokens::<CHUNKS>(values.at(lane() % 16, lane() / 16));
        unroll!(for i in 0..N as u32 / 2 {
            let weights = operand(&scores, i);
            unroll!(for j in 0..CHUNKS as u32 / 2 {
                let [a, b, c, d] = arch::load_matrices_transposed(values.at(16 * i, 2 * j));
                arch::mma(&mut self.running.weighted[2 * j], weights, [a, b]);
                arch::mma(&mut self.running.weighted[2 * j + 1], weights, [c, d]);
            });
        });
    }
}

#[inline(always)]
fn attention<const CHUNKS: usize>(p: &Attention<Half>) {
    let head = p.head();
    if head.first_query >= head.tokens {
        return;
    }
    let buffer = |step: u32| Tokens::<CHUNKS>(Shared::dynamic()).skip(step % 2 * 2 * FULL_STEP);
    let warp = uniform_warp();
    let first_query = head.first_query + warp * WARP_QUERIES;
    let block_keys = p.visible(head.first_query + p.queries - 1, head.tokens);
    let warp_keys =
        if first_query < head.tokens { p.visible(first_query + WARP_QUERIES - 1, head.tokens) } else { 0 };

    // The queries borrow the second buffer on their way to registers.
    buffer(1).fill(head.queries, &head, p.head_size, head.first_query, p.queries);
    fill_buffer(buffer(0), &head, p.head_size, 0);
    arch::commit_copies();
    arch::wait_copies::<0>();
    arch::sync_block();
    let own = buffer(1).skip(warp * WARP_QUERIES);
    let mut state = Warp { queries: Registers::splat([0; 4]), running: Running::new(first_query) };
    unroll!(for depth in 0..CHUNKS as u32 / 2 {
        state.queries[depth] = arch::load_matrices(own.at(lane() % 16, 2 * depth + lane() / 16));
    });
    arch::sync_block();

    for step in 0..(block_keys + FULL_STEP - 1) / FULL_STEP {
        let (first, next) = (step * FULL_STEP, (step + 1) * FULL_STEP);
        if next < block_keys {
            fill_buffer(buffer(step + 1), &head, p.head_size, next);
        }
        arch::commit_copies();
        if takes_full_step(warp_keys.saturating_sub(first)) {
            state.step::<8>(p, head.tokens, first, buffer(step));
        } else {
            let mut key = first;
            while key < warp_keys {
                state.step::<2>(p, head.tokens, key, buffer(step).skip(key - first));
                key += SHORT_STEP;
            }
        }
        arch::wait_copies::<0>();
        arch::sync_block();
    }
    state.running.write(&head, p.head_size, own.0, Tokens::<CHUNKS>::offset);
}

kernel! {
    /// Attention for heads of up to 32 values.
    #[launch("ampere", threads = 256, minctasm = 2)]
    pub fn attention_mma_32(p: &Attention<Half>) {
        attention::<4>(p);
    }

    /// Attention for heads of up to 64 values.
    #[launch("ampere", threads = 256, minctasm = 2)]
    pub fn attention_mma_64(p: &Attention<Half>) {
        attention::<8>(p);
    }

    /// Attention for heads of up to 80 values.
    #[launch("ampere", threads = 256, minctasm = 2)]
    pub fn attention_mma_80(p: &Attention<Half>) {
        attention::<10>(p);
    }

    /// Attention for heads of up to 128 values.
    #[launch("ampere", threads = 256, minctasm = 1)]
    pub fn attention_mma_128(p: &Attention<Half>) {
        attention::<16>(p);
    }
}
