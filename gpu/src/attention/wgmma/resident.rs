//! Attention with all of a head in shared memory, for heads of 64 values.
//!
//! The idea that this rung adds is to fit the kernel to CLIP's short sequences. A head's keys and
//! values all fit in shared memory, so a block loads them once, meets at one barrier, and from there
//! its warpgroups run free, each on 64 queries at a time. Several blocks share a multiprocessor, and
//! one's loads and exponentials overlap another's multiplications.

use super::{attend, Operands, TILE_QUERIES};
use crate::arch::hopper::{self, swizzled, Descriptor, WARPGROUP};
use crate::arch::{self, block_size, thread_index, uniform_warp};
use crate::attention::online::{takes_full_step, Running, FULL_STEP, SHORT_STEP};
use crate::attention::{Attention, Head};
use crate::element::Half;
use crate::view::{Global, Shared};

/// The only head size: one swizzled row.
pub const HEAD_SIZE: u32 = 64;

/// The dynamic shared memory for a block's `queries`, in sequences of up to `tokens`.
pub const fn shared_bytes(queries: u32, tokens: u32) -> u32 {
    1024 + (queries + 2 * padded(tokens)) * HEAD_SIZE * 2
}

/// How far the steps over so many keys reach.
#[inline(always)]
const fn padded(keys: u32) -> u32 {
    let step = if takes_full_step(keys % FULL_STEP) { FULL_STEP } else { SHORT_STEP };
    (keys + step - 1) & !(step - 1)
}

/// Starts copying `count` tokens from token `first`, with zeros past the end of the sequence.
#[inline(always)]
fn fill(to: Shared<Half>, from: Global<Half>, head: &Head<Half>, first: u32, count: u32) {
    // A block has a multiple of 64 threads, so a thread's chunk keeps its place in the swizzle.
    let (mut token, chunk, stride) = (thread_index() / 8, thread_index() % 8, block_size() / 8);
    let (mut to, mut from) =
        (to.at(swizzled(token, chunk)), from.at((first + token) * head.pitch + 8 * chunk));
    while token < count {
        arch::copy_async(to, from, first + token < head.tokens);
        (to, from, token) = (to.at(stride * HEAD_SIZE), from.at(stride * head.pitch), token + stride);
    }
}

kernel! {
    /// Attention for heads of 64 values. Launch it with one to four warpgroups.
    #[launch("hopper", threads = 512, minctasm = 1)]
    pub fn attention_wgmma(p: &Attention<Half>) {
        hopper::wait_for_previous_kernel();
        let head = p.head();
        if head.first_query >= head.tokens {
            return;
        }
        let key_rows = padded(p.visible(head.first_query + p.queries - 1, head.tokens));
        let queries = hopper::shared_tiles();
        let keys = queries.at(p.queries * HEAD_SIZE);
        let values = keys.at(key_rows * HEAD_SIZE);
        fill(queries, head.queries, &head, head.first_query, p.queries);
        fill(keys, head.keys, &head, 0, key_rows);
        fill(values, head.values, &head, 0, key_rows);
        arch::commit_copies();
        arch::wait_copies::<0>();
        hopper::publish_shared();
        arch::sync_block();

        let warp = uniform_warp();
        let mut tile = warp / 4 * TILE_QUERIES;
        while tile < p.queries.min(head.tokens - head.first_query) {
            let mut from = Operands {
                queries: Descriptor::new(queries).at(tile, 0),
                keys: Descriptor::new(keys),
                values: Descriptor::new(values),
                first_column: 0,
                first_token: 0,
            };
            let own = tile + warp % 4 * 16;
            let mut running = Running::<8>::new(head.first_query + own);
            let end = p.visible(head.first_query + tile + TILE_QUERIES - 1, head.tokens);
            attend(p, head.tokens, end, &mut from, &mut running);
            // The warp's queries have served, so their place stages its results.
            running.write(&head, HEAD_SIZE, queries.at(own * HEAD_SIZE), swizzled);
            tile += block_size() / WARPGROUP * TILE_QUERIES;
        }
    }
}
