//! How each rung of attention shares a head's queries out among blocks.

use gpu::arch::{WARP, hopper::WARPGROUP};
use gpu::attention::mma;
use gpu::attention::wgmma::{TILE_QUERIES, resident, streamed};

/// The shared memory of a Hopper multiprocessor. Each block also takes 1 KiB for the system.
const SHARED_BYTES: u32 = 228 * 1024;

/// How one head's queries are shared out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Split {
    /// Queries in each share.
    pub queries: u32,
    pub threads: u32,
    pub shared_bytes: u32,
}

/// The fewest blocks that can hold the queries, all of about one size.
pub fn for_mma(tokens: u32, most_warps: u32, shared_bytes: u32) -> Split {
    let all_warps = tokens.div_ceil(mma::WARP_QUERIES);
    let warps = all_warps.div_ceil(all_warps.div_ceil(most_warps));
    Split { queries: warps * mma::WARP_QUERIES, threads: warps * WARP, shared_bytes }
}

/// Each block loads all of a head's keys and values, so a head is split only to fit into shared memory,
/// or to occupy a GPU that has few heads to do. `None` if the keys and values alone do not fit.
pub fn for_resident(tokens: u32, all_heads: u32, multiprocessors: u32) -> Option<Split> {
    const WARPGROUPS_A_MULTIPROCESSOR: u32 = 4;
    let all_tiles = tokens.div_ceil(TILE_QUERIES);
    if tokens > SHARED_BYTES / (4 * resident::HEAD_SIZE) {
        return None;
    }
    let fewest_parts = (multiprocessors / all_heads.max(1)).clamp(1, all_tiles);
    (fewest_parts..=all_tiles).find_map(|parts| {
        let tiles = all_tiles.div_ceil(parts);
        let queries = tiles * TILE_QUERIES;
        let shared_bytes = resident::shared_bytes(queries, tokens);
        let blocks = SHARED_BYTES / (shared_bytes + 1024);
        let warpgroups = WARPGROUPS_A_MULTIPROCESSOR.checked_div(blocks)?.clamp(1, tiles);
        Some(Split { queries, threads: warpgroups * WARPGROUP, shared_bytes })
    })
}

/// Whether the streamed rung is the quickest that Hopper has. Its blocks need a few steps to fill their rings, and
/// the resident rung is quicker for as long as two of its blocks fit on a multiprocessor.
pub fn suits_streamed(tokens: u32, head_size: u32) -> bool {
    let resident_bytes = || resident::shared_bytes(tokens.next_multiple_of(TILE_QUERIES), tokens);
    match head_size {
        resident::HEAD_SIZE => tokens > SHARED_BYTES / 256 || 2 * (resident_bytes() + 1024) > SHARED_BYTES,
        40..=80 => tokens > 2 * TILE_QUERIES,
        _ => false,
    }
}

/// The queries in a share of the streamed rung. A head has the fewest shares that can hold its queries, all of
/// about one size, unless more would occupy a GPU that has few heads to do.
pub fn streamed_queries(tokens: u32, all_heads: u32, multiprocessors: u32) -> u32 {
    let all_tiles = tokens.div_ceil(TILE_QUERIES);
    let parts = all_tiles.div_ceil(streamed::TILES).max(multiprocessors / all_heads.max(1));
    all_tiles.div_ceil(parts) * TILE_QUERIES
}

/// How many blocks take the `shares` in turn, of which each head has `parts`.
///
/// A head's last part may be short. If the two counts had a common factor, some blocks would never get it.
pub fn streamed_blocks(shares: u32, parts: u32, multiprocessors: u32) -> u32 {
    if shares <= multiprocessors {
        return shares;
    }
    let share_a_factor = |blocks: u32| {
        (2..=blocks.min(parts)).any(|factor| blocks.is_multiple_of(factor) && parts.is_multiple_of(factor))
    };
    (1..=multiprocessors).rfind(|&blocks| !share_a_factor(blocks)).expect("1 has no factor")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mma_blocks_are_even() {
        assert_eq!([50, 196, 257].map(|tokens| for_mma(tokens, 8, 0).queries), [64, 112, 96]);
    }

    #[test]
    fn a_head_stays_whole_if_it_fits_and_the_gpu_is_full() {
        let queries = |tokens, heads| for_resident(tokens, heads, 132).map(|split| split.queries);
        assert_eq!(queries(257, 2048), Some(320));
        assert_eq!(queries(257, 16), Some(64));
        assert_eq!(queries(577, 2048), Some(320));
        assert_eq!(queries(1100, 2048), None);
    }

    #[test]
    fn long_sequences_and_odd_heads_are_streamed() {
        let streamed = |head_size| [50, 257, 577, u32::MAX].map(|tokens| suits_streamed(tokens, head_size));
        assert_eq!(streamed(64), [false, false, true, true]);
        assert_eq!(streamed(80), [false, true, true, true]);
        assert_eq!([streamed(32), streamed(88)], [[false; 4]; 2]);
    }

    #[test]
    fn streamed_shares_are_even_and_fill_the_gpu() {
        let queries = |heads| [1, 257, 577, 729, 1024].map(|tokens| streamed_queries(tokens, heads, 132));
        assert_eq!(queries(1024), [64, 192, 256, 256, 256]);
        assert_eq!(queries(16), [64, 64, 128, 128, 128]);
    }

    #[test]
    fn every_streamed_block_gets_every_part_of_a_head() {
        assert_eq!([1, 3, 5].map(|parts| streamed_blocks(3000, parts, 132)), [132, 131, 132]);
        assert_eq!(streamed_blocks(48, 3, 132), 48);
    }
}
