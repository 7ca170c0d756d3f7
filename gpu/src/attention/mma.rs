//! Attention on tensor cores, with `mma.sync`, for head sizes that are multiples of 8.
//!
//! Each warp keeps 16 queries in registers. The block streams keys and values through two buffers in
//! shared memory, 64 tokens at a time, and fills one while it reads the other. On Turing, which cannot
//! copy meanwhile, it has one buffer, and leaves the multiprocessor to another block while it fills that.
//!
//! The idea that this rung adds is that scores stay in fragments from the first multiplication,
//! through the softmax, into the second.

use super::online::{operand, takes_full_step, Fragments, Running, FULL_STEP, SHORT_STEP};
use super::{Attention, Head};
use crate::arch::{self, block_size, lane, thread_index, uniform_warp};
use crate::element::{Half, Packet};
use crate::registers::Registers;
use crate::tensor_cores::{Generation, Mma};
use crate::view::{Global, Shared};

/// The queries that a warp takes.
pub const WARP_QUERIES: u32 = 16;

#[inline(always)]
const fn buffers(generation: Generation) -> u32 {
    match generation {
        Generation::Turing => 1,
        Generation::Ampere => 2,
    }
}

/// The dynamic shared memory that the kernel for heads of up to `head_size` needs.
pub const fn shared_bytes(generation: Generation, head_size: u32) -> u32 {
    buffers(generation) * 2 * FULL_STEP * (head_size + 8) * 2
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
}

/// Brings a head's tokens into shared memory. On Ampere it only starts to.
#[derive(Clone, Copy)]
struct Loader<'a> {
    generation: Generation,
    head: &'a Head<Half>,
    head_size: u32,
}

impl Loader<'_> {
    /// Copies `count` tokens from token `first`. What the sequence or the head lacks is zero.
    #[inline(always)]
    fn fill<const CHUNKS: usize>(self, to: Tokens<CHUNKS>, from: Global<Half>, first: u32, count: u32) {
        let mut packet = thread_index();
        while packet < count * CHUNKS as u32 {
            let (token, chunk) = (packet / CHUNKS as u32, packet % CHUNKS as u32);
            let valid = (first + token < self.head.tokens) & (8 * chunk < self.head_size);
            let to = to.at(token, chunk);
            let from = from.at((first + token) * self.head.pitch + 8 * chunk);
            match self.generation {
                Generation::Ampere => arch::copy_async(to, from, valid),
                Generation::Turing => to.store(0, if valid { from.load(0) } else { Packet::ZERO }),
            }
            packet += block_size();
        }
    }

    /// Copies a step's keys from token `first`, and behind them its values.
    #[inline(always)]
    fn fill_buffer<const CHUNKS: usize>(self, buffer: Tokens<CHUNKS>, first: u32) {
        self.fill(buffer, self.head.keys, first, FULL_STEP);
        self.fill(buffer.skip(FULL_STEP), self.head.values, first, FULL_STEP);
    }

    /// Closes a group of copies, for [`Self::wait`].
    #[inline(always)]
    fn commit(self) {
        if self.generation == Generation::Ampere {
            arch::commit_copies();
        }
    }

    /// Waits until all that the block has copied is there, and every warp is done with what it read.
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    fn wait(self) {
        if self.generation == Generation::Ampere {
            arch::wait_copies::<0>();
        }
        arch::sync_block();
    }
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
        generation: Generation,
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
                Half::mma(generation, &mut scores[2 * i], self.queries[depth], [a, b]);
                Half::mma(generation, &mut scores[2 * i + 1], self.queries[depth], [c, d]);
            });
        });
        self.running.absorb(p, tokens, first_key, &mut scores);
        let values = Tokens::<CHUNKS>(values.at(lane() % 16, lane() / 16));
        unroll!(for i in 0..N as u32 / 2 {
            let weights = operand(&scores, i);
            unroll!(for j in 0..CHUNKS as u32 / 2 {
                let [a, b, c, d] = arch::load_matrices_transposed(values.at(16 * i, 2 * j));
                Half::mma(generation, &mut self.running.weighted[2 * j], weights, [a, b]);
                Half::mma(generation, &mut self.running.weighted[2 * j + 1], weights, [c, d]);
            });
        });
    }
}

#[inline(always)]
fn attention<const CHUNKS: usize>(p: &Attention<Half>, generation: Generation) {
    let head = p.head();
    if head.first_query >= head.tokens {
        return;
    }
    let (loader, copies_ahead) =
        (Loader { generation, head: &head, head_size: p.head_size }, buffers(generation) == 2);
    let tokens = Tokens::<CHUNKS>(Shared::dynamic());
    let buffer = |step: u32| if copies_ahead { tokens.skip(step % 2 * 2 * FULL_STEP) } else { tokens };
    let warp = uniform_warp();
    let first_query = head.first_query + warp * WARP_QUERIES;
    let block_keys = p.visible(head.first_query + p.queries - 1, head.tokens);
    let warp_keys =
        if first_query < head.tokens { p.visible(first_query + WARP_QUERIES - 1, head.tokens) } else { 0 };

    // The queries borrow the last buffer on their way to registers.
    loader.fill(buffer(1), head.queries, head.first_query, p.queries);
    if copies_ahead {
        loader.fill_buffer(buffer(0), 0);
    }
    loader.commit();
    loader.wait();
    let own = buffer(1).skip(warp * WARP_QUERIES);
    let mut state = Warp { queries: Registers::splat([0; 4]), running: Running::new(first_query) };
    unroll!(for depth in 0..CHUNKS as u32 / 2 {
        state.queries[depth] = arch::load_matrices(own.at(lane() % 16, 2 * depth + lane() / 16));
    });
    arch::sync_block();

    for step in 0..(block_keys + FULL_STEP - 1) / FULL_STEP {
        let (first, next) = (step * FULL_STEP, (step + 1) * FULL_STEP);
        if !copies_ahead {
            loader.fill_buffer(buffer(step), first);
            loader.wait();
        } else if next < block_keys {
            loader.fill_buffer(buffer(step + 1), next);
        }
        loader.commit();
        // On Turing a full step's scores would not fit in the registers.
        let only_short = generation == Generation::Turing;
        if !only_short && takes_full_step(warp_keys.saturating_sub(first)) {
            state.step::<8>(p, generation, head.tokens, first, buffer(step));
        } else {
            let (mut key, end) = (first, if only_short { warp_keys.min(next) } else { warp_keys });
            while key < end {
                state.step::<2>(p, generation, head.tokens, key, buffer(step).skip(key - first));
                key += SHORT_STEP;
            }
        }
        loader.wait();
    }
    state.running.write(&head, p.head_size, own.0, Tokens::<CHUNKS>::offset);
}

/// Declares two kernels for each size of a head, and a function that gives the host the smallest that will do.
macro_rules! for_head_sizes {
    ($($size:literal: $turing:ident | $ampere:ident, minctasm = $blocks:tt;)*) => {
        kernel! {$(
            /// For Turing.
            #[launch("basic", threads = 256, minctasm = $blocks)]
            pub fn $turing(p: &Attention<Half>) {
                attention::<{ $size / 8 }>(p, Generation::Turing);
            }

            /// For Ampere.
            #[launch("ampere", threads = 256, minctasm = $blocks)]
            pub fn $ampere(p: &Attention<Half>) {
                attention::<{ $size / 8 }>(p, Generation::Ampere);
            }
        )*}

        /// The kernel for heads of `head_size` values, and the largest head that it takes.
        #[cfg(not(target_os = "cuda"))]
        pub fn kernel(generation: Generation, head_size: u32) -> Option<(crate::kernel::Kernel<Attention<Half>>, u32)> {
            let all = [$((if generation == Generation::Turing { $turing() } else { $ampere() }, $size)),*];
            all.into_iter().find(|&(_, largest)| head_size <= largest)
        }
    };
}

for_head_sizes! {
    32: attention_turing_32 | attention_mma_32, minctasm = 2;
    64: attention_turing_64 | attention_mma_64, minctasm = 2;
    80: attention_turing_80 | attention_mma_80, minctasm = 2;
    128: attention_turing_128 | attention_mma_128, minctasm = 1;
}
