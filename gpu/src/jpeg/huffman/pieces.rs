//! Rung 2: one thread for every *piece* of a few thousand bits, which guesses where its units start.
//!
//! A decoder that starts at a wrong bit reads nonsense, but soon falls into step with the right one, and
//! then stays in step. So a thread that guessed its *entry* wrongly is still likely to reach the right
//! *exit*, which is the next piece's entry. The idea is Weissenberger and Schmidt's.
//!
//! ```text
//! bits      |  piece 0  |  piece 1  |  piece 2  |  piece 3  |
//! round 1   ============>xxxx=======>xxxxxxxxxxx>xxx========>     = in step, x not
//! round 2                ===========>===========>xxxxx======>     each from the exit before it
//! round 3                                        ===========>     only where that exit has changed
//! ```
//!
//! 1. [`huffman_synchronise`] runs rounds until no entry in its block changes. Blocks cannot wait for each
//!    other, so it is launched again to hand each block's last exit to the next.
//! 2. A prefix sum of the pieces' tallies gives each its first unit and its DC values.
//! 3. [`huffman_write`] decodes each piece once more, and writes its coefficients.
//!
//! A flat or periodic picture may never fall into step by luck. Each round still settles one more piece,
//! and each launch one more block. An image that is not settled after the last launch is odd.

use super::{Decoder, Scan, State, Tally, THREADS};
use crate::arch::{block_index, grid_size, sync_block, thread_index};
use crate::batch::{run_of, Batch};
use crate::reduce::any_in_block;
use crate::registers::Registers;
use crate::view::Global;

/// The numbers in a tally: its units, and three DC sums.
pub const TALLY_LEN: u32 = 4;

/// The parameter of both kernels. What is kept for each piece is kept for each thread of the grid.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pieces {
    /// The images.
    pub scans: Batch<Scan>,
    /// The length of a piece. A segment's last may be shorter.
    pub piece_bits: u32,
    /// For each piece, the state from which it was last decoded.
    pub entries: Global<State>,
    /// For each block, its last piece's exit after the launch before. The first launch has none.
    pub handed_over: Global<State>,
    /// The same after this launch. It is another array, as the next block may be reading the old one.
    pub to_hand_over: Global<State>,
    /// `[TALLY_LEN, pieces]`: each piece's tally, or for [`huffman_write`] their exclusive prefix sum.
    pub tallies: Global<u32>,
}

/// One thread's share of a scan. It decodes the units that start in it.
struct Piece {
    segment: u32,
    /// The pieces of the segment that come before it.
    before: u32,
    first_bit: u32,
    end_bit: u32,
}

impl Pieces {
    /// Piece `index` of `scan`. One past the scan's last has no bits, and follows no other.
    #[inline(always)]
    fn piece(&self, scan: &Scan, index: u32) -> Piece {
        let segment = run_of(index, scan.first_pieces, scan.segments + 1);
        if segment == scan.segments {
            return Piece { segment, before: 0, first_bit: 0, end_bit: 0 };
        }
        let before = index - scan.first_pieces.get(segment);
        let first_bit = scan.first_bits.get(segment) + before * self.piece_bits;
        let end_bit = scan.first_bits.get(segment + 1).min(first_bit + self.piece_bits);
        Piece { segment, before, first_bit, end_bit }
    }

    /// Number `i` of every piece's tally.
    #[inline(always)]
    fn tally_row(&self, i: u32) -> Global<u32> {
        self.tallies.slice(i * grid_size() * THREADS, grid_size() * THREADS)
    }

    /// The entry that the block before has handed to this one, unless this one was decoded from it.
    #[inline(always)]
    fn new_entry(&self, scan: &Scan, block: u32) -> Option<State> {
        if self.piece(scan, block * THREADS).before == 0 {
            return None;
        }
        let entry = self.handed_over.get(block_index() - 1);
        (entry != self.entries.get(block_index() * THREADS)).then_some(entry)
    }
}

kernel! {
    /// Finds each piece's entry and tally, given the entry of its block's first piece.
    #[launch("basic", threads = 256)]
    pub fn huffman_synchronise(p: &Pieces) {
        let (scan, block) = p.scans.of_block();
        let (thread, slot) = (thread_index(), block_index() * THREADS + thread_index());
        let piece = p.piece(&scan, block * THREADS + thread);
        let exits = shared![State; THREADS];

        let (mut entry, mut stale) = (State { bit: piece.first_bit, place: 0 }, true);
        if p.handed_over.is_some() {
            let old_exit = p.handed_over.get(block_index());
            match p.new_entry(&scan, block) {
                None if thread == 0 => return p.to_hand_over.set(block_index(), old_exit),
                None => return,
                Some(new) if thread == 0 => entry = new,
                Some(_) => (entry, stale) = (p.entries.get(slot), false),
            }
            // The launch before ended when each piece's exit was the next one's entry.
            exits.set(thread, if thread + 1 < THREADS { p.entries.get(slot + 1) } else { old_exit });
        }

        let decoder = Decoder::new(scan);
        while any_in_block(stale) {
            if stale {
                let mut tally = Tally::ZERO;
                exits.set(thread, decoder.walk(entry, (piece.end_bit, u32::MAX), &mut tally, |_, _, _| {}));
                p.entries.set(slot, entry);
                p.tally_row(0).set(slot, tally.units);
                unroll!(for component in 0..3 {
                    p.tally_row(1 + component).set(slot, tally.dc[component]);
                });
            }
            sync_block();
            stale = thread > 0 && piece.before > 0 && exits.get(thread - 1) != entry;
            if stale {
                entry = exits.get(thread - 1);
            }
        }
        if thread + 1 == THREADS {
            p.to_hand_over.set(block_index(), exits.get(thread));
        }
    }

    /// Writes the coefficients of each piece.
    #[launch("basic", threads = 256)]
    pub fn huffman_write(p: &Pieces) {
        let (scan, block) = p.scans.of_block();
        let slot = block_index() * THREADS + thread_index();
        let piece = p.piece(&scan, block * THREADS + thread_index());
        let decoder = Decoder::new(scan);
        if thread_index() == 0 && p.new_entry(&scan, block).is_some() {
            scan.odd.atomic_or(0, 1);
        }
        if piece.segment < scan.segments {
            // The sums run over the whole batch, so what counts is their rise since the segment began.
            let rise = |i| p.tally_row(i).get(slot).wrapping_sub(p.tally_row(i).get(slot - piece.before));
            let before = Tally { units: rise(0), dc: Registers([rise(1), rise(2), rise(3)]) };
            decoder.write(piece.segment, p.entries.get(slot), piece.end_bit, before);
        }
    }
}
