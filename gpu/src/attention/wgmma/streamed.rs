//! Attention with keys and values streamed through a ring: any length, and heads of up to 80 values.
//!
//! The idea that this rung adds is the wgmma matmul's. A block stays on its multiprocessor and takes
//! share after share, and its warps specialise:
//!
//! - each of four *producer* warps keeps one stage full, with the keys and values of 64 tokens;
//! - each of four *consumer* warpgroups takes 64 of the share's queries, at its own pace, so that one's
//!   exponentials overlap another's multiplications.
//!
//! A swizzled row has 64 values, and 80 would waste most of a second. So operands lie in pairs, side by
//! side in a row of panels:
//!
//! ```text
//!                      | panel 0      | panel 1      | panel 2      |
//! a stage              | values           | keys             |      |
//! a warpgroup's own    | results          | queries          |      |
//! ```

use super::{attend, Keys, Operands, TILE_QUERIES};
use crate::arch::hopper::{self, in_panels, Descriptor, MultiplyFragment, PANEL};
use crate::arch::{self, block_index, grid_size, thread_index, uniform_warp, WARP};
use crate::attention::online::{Fragments, Run, Running, FULL_STEP};
use crate::attention::{Attention, Head};
use crate::element::Half;
use crate::ring::{Layout, Ring};
use crate::view::{Global, Shared};

/// The most tiles of queries in a share: one for each consumer warpgroup.
pub const TILES: u32 = 4;
const CONSUMER_WARPS: u32 = 4 * TILES;
/// One for each warp of the producers' warpgroup.
const STAGES: u32 = 4;

/// The kernels' parameter.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Shares {
    /// What to compute.
    pub attention: Attention<Half>,
    /// How many shares there are.
    pub count: u32,
}

impl Shares {
    /// Share number `index`, if there is one.
    #[inline(always)]
    fn get(&self, index: u32) -> Option<Head<Half>> {
        (index < self.count).then(|| self.attention.share(index))
    }

    /// How many keys the `queries` from `first_query` see between them.
    #[inline(always)]
    fn keys(&self, head: &Head<Half>, first_query: u32, queries: u32) -> u32 {
        let seen = self.attention.visible(first_query + queries - 1, head.tokens);
        if first_query < head.tokens.min(head.first_query + self.attention.queries) {
            seen
        } else {
            0
        }
    }
}

/// The values in two operands side by side, for heads of up to `8 * chunks` values.
const fn pair_len(chunks: usize) -> u32 {
    (2 * chunks as u32 + 7) / 8 * PANEL
}

const fn layout(chunks: usize) -> Layout {
    Layout { stages: STAGES, stage_len: pair_len(chunks), cluster: 1 }
}

/// The dynamic shared memory that the kernel for heads of up to `head_size` needs, with the slack to align it.
pub const fn shared_bytes(head_size: u32) -> u32 {
    let chunks = head_size as usize / 8;
    1024 + 2 * (TILES * pair_len(chunks) + layout(chunks).shared_len())
}

/// Rows of one operand of a pair.
#[derive(Clone, Copy)]
struct Rows<const CHUNKS: usize> {
    pair: Shared<Half>,
    first_chunk: u32,
    count: u32,
}

impl<const CHUNKS: usize> Rows<CHUNKS> {
    /// Has this warp start copying the tokens from `first`. What the sequence or the head lacks is zero.
    #[inline(always)]
    fn fetch(self, p: &Attention<Half>, head: &Head<Half>, from: Global<Half>, first: u32) {
        unroll!(for run in 0..Run::count(CHUNKS) {
            let Run { first_row, chunk, stride } = Run::new(CHUNKS, run);
            let tokens = if 8 * chunk < p.head_size { head.tokens } else { 0 };
            let left = tokens.saturating_sub(first + first_row);
            let mut from = from.at((first + first_row) * head.pitch + 8 * chunk);
            unroll!(for pass in 0..self.count / stride {
                // The swizzle repeats every eight rows, so all but two places are a constant further on.
                let (row, within) = (pass * stride, pass * stride % 8);
                let to = self.pair.at(in_panels(first_row + within, self.first_chunk + chunk));
                arch::copy_async(to.at(in_panels(row - within, 0)), from, row < left);
                from = from.at(stride * head.pitch);
            });
        });
    }
}

/// Waits for this thread's copies, and lets wgmma read them.
#[inline(always)]
fn finish_copies() {
    arch::commit_copies();
    arch::wait_copies::<0>();
    hopper::publish_shared();
}

/// The work of the producer warp that fills `stage`.
#[inline(always)]
fn produce<const CHUNKS: usize>(shares: &Shares, mut ring: Ring, stage: u32) {
    let (p, mut index) = (&shares.attention, block_index());
    while let Some(head) = shares.get(index) {
        let (mut key, end) = (0, shares.keys(&head, head.first_query, p.queries));
        while key < end {
            if ring.stage() == stage {
                let full = ring.wait_until_empty();
                let values = Rows::<CHUNKS> { pair: ring.operands(), first_chunk: 0, count: FULL_STEP };
                values.fetch(p, &head, head.values, key);
                Rows::<CHUNKS> { first_chunk: CHUNKS as u32, ..values }.fetch(p, &head, head.keys, key);
                finish_copies();
                full.arrive();
            }
            ring.advance();
            key += FULL_STEP;
        }
        index += grid_size();
    }
}

/// Has consumer warp number `warp` start copying its queries of share `index`, if there is one.
#[inline(always)]
fn fetch_queries<const CHUNKS: usize>(shares: &Shares, index: u32, warp: u32, rows: Rows<CHUNKS>) {
    if let Some(head) = shares.get(index) {
        rows.fetch(&shares.attention, &head, head.queries, head.first_query + 16 * warp);
    }
}

/// A consumer warp's way around the ring. It holds the stages from `oldest` up to `next`.
struct Stages<const CHUNKS: usize> {
    oldest: Ring,
    next: Ring,
    queries: Descriptor,
}

impl<const CHUNKS: usize> Keys for Stages<CHUNKS> {
    #[inline(always)]
    fn enter(&mut self, first_token: u32) -> Operands {
        self.next.wait_until_full();
        let stage = Descriptor::new(self.next.operands());
        self.next.advance();
        Operands {
            queries: self.queries,
            keys: stage,
            values: stage,
            first_column: 8 * CHUNKS as u32,
            first_token,
        }
    }

    #[inline(always)]
    fn leave(&mut self) {
        // One lane speaks for the warp.
        arch::sync_warp();
        self.oldest.advance();
        self.oldest.release_previous();
    }
}

/// The work of consumer warp number `warp`, whose warpgroup has the pair at `own`.
#[inline(always)]
fn consume<const CHUNKS: usize>(shares: &Shares, ring: Ring, warp: u32, own: Shared<Half>)
where
    Fragments<CHUNKS>: MultiplyFragment,
{
    let (p, mut index) = (&shares.attention, block_index());
    let rows =
        Rows::<CHUNKS> { pair: own.at(in_panels(warp % 4 * 16, 0)), first_chunk: CHUNKS as u32, count: 16 };
    let mut stages = Stages::<CHUNKS> { oldest: ring, next: ring, queries: Descriptor::new(own) };
    fetch_queries(shares, index, warp, rows);
    while let Some(head) = shares.get(index) {
        finish_copies();
        arch::sync_warp();
        let mut running = Running::<CHUNKS>::new(head.first_query + 16 * warp);
        let own_end = shares.keys(&head, head.first_query + warp / 4 * TILE_QUERIES, TILE_QUERIES);
        attend(p, head.tokens, own_end, &mut stages, &mut running);
        // A warpgroup passes through every stage, even one whose keys it has no use for.
        let mut key = (own_end + FULL_STEP - 1) / FULL_STEP * FULL_STEP;
        while key < shares.keys(&head, head.first_query, p.queries) {
            stages.enter(key);
            stages.leave();
            key += FULL_STEP;
        }
        // The next share's queries travel while this one's results are written.
        index += grid_size();
        fetch_queries(shares, index, warp, rows);
        if own_end > 0 {
            running.write(&head, p.head_size, rows.pair, in_panels);
        }
    }
}

/// Heads have up to `8 * CHUNKS` values.
#[inline(always)]
fn attention<const CHUNKS: usize>(shares: &Shares)
where
    Fragments<CHUNKS>: MultiplyFragment,
{
    let shared = hopper::shared_tiles();
    let ring = Ring::new(layout(CHUNKS), shared.at(TILES * pair_len(CHUNKS)));
    if thread_index() == 0 {
        ring.init(WARP, CONSUMER_WARPS);
    }
    ring.sync();
    hopper::wait_for_previous_kernel();

    let warp = uniform_warp();
    if warp >= CONSUMER_WARPS {
        hopper::release_registers::<32>();
        produce::<CHUNKS>(shares, ring, warp - CONSUMER_WARPS);
    } else {
        hopper::claim_registers::<112>();
        consume::<CHUNKS>(shares, ring, warp, shared.at(warp / 4 * pair_len(CHUNKS)));
    }
}

kernel! {
    /// Attention for heads of up to 64 values.
    #[launch("hopper", threads = 640, minctasm = 1)]
    pub fn attention_streamed_64(p: &Shares) {
        attention::<8>(p);
    }

    /// Attention for heads of up to 80 values.
    #[launch("hopper", threads = 640, minctasm = 1)]
    pub fn attention_streamed_80(p: &Shares) {
        attention::<10>(p);
    }
}

/// The kernel for heads of `head_size` values, and the largest head that it takes.
#[cfg(not(target_os = "cuda"))]
pub fn kernel(head_size: u32) -> Option<(crate::kernel::Kernel<Shares>, u32)> {
    let all = [(attention_streamed_64(), 64), (attention_streamed_80(), 80)];
    all.into_iter().find(|&(_, largest)| head_size <= largest)
}
