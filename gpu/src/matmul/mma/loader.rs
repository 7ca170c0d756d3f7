//! How a step of each operand gets into shared memory.
//!
//! `CHUNKS` neighbouring threads take a row of a slab, a chunk each. So a thread has the same chunk of `CHUNKS` rows.

use super::slab::Slab;
use super::SIDE;
use crate::arch::{self, thread_index};
use crate::element::{Chunk, Element, Half, Packet, Pixel};
use crate::matmul::Operand;
use crate::registers::Registers;
use crate::view::{Global, Shared};

/// A thread's part of a slab.
pub type Packets<const CHUNKS: usize> = Registers<Packet, CHUNKS>;
/// Where those are in global memory, and whether each is there at all. If not, it is zeros.
type Sources<T, const CHUNKS: usize> = Registers<(Global<T>, bool), CHUNKS>;

/// An element type that can be brought into a slab, as f16.
pub trait Stage: Element {
    /// Loads into registers.
    fn fetch<const CHUNKS: usize>(from: Sources<Self, CHUNKS>) -> Packets<CHUNKS>;

    /// Copies into a slab, perhaps asynchronously.
    #[inline(always)]
    fn copy<const CHUNKS: usize>(slab: Slab<CHUNKS>, from: Sources<Self, CHUNKS>) {
        put(slab, Self::fetch(from));
    }
}

impl Stage for Half {
    #[inline(always)]
    fn fetch<const CHUNKS: usize>(from: Sources<Half, CHUNKS>) -> Packets<CHUNKS> {
        let mut packets = Packets::splat(Packet::ZERO);
        unroll!(for i in 0..CHUNKS as u32 {
            if let (from, true) = from[i] {
                packets[i] = from.load(0);
            }
        });
        packets
    }

    #[inline(always)]
    fn copy<const CHUNKS: usize>(slab: Slab<CHUNKS>, from: Sources<Half, CHUNKS>) {
        unroll!(for i in 0..CHUNKS as u32 {
            let (from, valid) = from[i];
            arch::copy_async(own_place(slab, i), from, valid);
        });
    }
}

impl Stage for Pixel {
    #[inline(always)]
    fn fetch<const CHUNKS: usize>(from: Sources<Pixel, CHUNKS>) -> Packets<CHUNKS> {
        let mut bytes = Registers::<u64, CHUNKS>::splat(0x8080_8080_8080_8080);
        unroll!(for i in 0..CHUNKS as u32 {
            if let (from, true) = from[i] {
                bytes[i] = from.load(0);
            }
        });
        bytes.map(Pixel::halves)
    }
}

/// Where the chunk of this thread's row number `i` goes.
#[inline(always)]
fn own_place<const CHUNKS: usize>(slab: Slab<CHUNKS>, i: u32) -> Shared<Half> {
    let chunks = CHUNKS as u32;
    slab.at(thread_index() / chunks, thread_index() % chunks).at(i * SIDE / chunks * Slab::<CHUNKS>::DEPTH)
}

/// Stores this thread's part of a slab.
#[inline(always)]
pub fn put<const CHUNKS: usize>(slab: Slab<CHUNKS>, packets: Packets<CHUNKS>) {
    unroll!(for i in 0..CHUNKS as u32 {
        own_place(slab, i).store(0, packets[i]);
    });
}

/// The row to load for `row`, of an operand with `rows`. Past the end any will do, as its results are dropped. But
/// `cp.async` passes L1 by, so if all took the last, every block would queue for the same few lines of L2.
#[inline(always)]
fn stand_in(row: u32, rows: u32) -> u32 {
    let below_rows = (u32::MAX >> 1) >> rows.leading_zeros();
    if row < rows {
        row
    } else {
        row & below_rows
    }
}

/// A thread's way through one operand.
pub struct Loader<'a, O: Operand, const CHUNKS: usize> {
    operand: &'a O,
    rows: Registers<O::Row, CHUNKS>,
}

impl<'a, O: Operand, const CHUNKS: usize> Loader<'a, O, CHUNKS>
where
    O::Element: Stage,
{
    #[inline(always)]
    pub fn new(operand: &'a O, first_row: u32, group: u32) -> Self {
        let (first_row, apart) = (first_row + thread_index() / CHUNKS as u32, SIDE / CHUNKS as u32);
        let row = |row: u32| operand.row(stand_in(row, operand.rows()), group);
        let mut rows = Registers::splat(row(first_row));
        unroll!(for i in 0..CHUNKS as u32 - 1 {
            rows[i + 1] = row(first_row + (i + 1) * apart);
        });
        Self { operand, rows }
    }

    /// Starts copying this thread's part of a step into a slab. The operand has whole packets.
    #[inline(always)]
    pub fn copy(&self, slab: Slab<CHUNKS>, step: u32) {
        O::Element::copy(slab, self.sources(Self::first_column(step)));
    }

    /// Loads this thread's part of a step, which is zeros past the last.
    #[inline(always)]
    pub fn fetch(&self, step: u32) -> Packets<CHUNKS> {
        if self.operand.has_whole_packets() {
            O::Element::fetch(self.sources(Self::first_column(step)))
        } else {
            self.gather(Self::first_column(step))
        }
    }

    #[inline(always)]
    fn first_column(step: u32) -> u32 {
        step * Slab::<CHUNKS>::DEPTH + thread_index() % CHUNKS as u32 * 8
    }

    #[inline(always)]
    fn sources(&self, first: u32) -> Sources<O::Element, CHUNKS> {
        let column = self.operand.column(first);
        self.rows.map(
            #[inline(always)]
            |row| {
                let (index, valid) = self.operand.locate(&row, &column);
                (self.operand.data().at(index), valid)
            },
        )
    }

    /// The slow way, value by value.
    #[inline(always)]
    fn gather(&self, first: u32) -> Packets<CHUNKS> {
        let mut values = Registers::<Chunk, CHUNKS>::splat(Chunk::splat(0.0));
        unroll!(for k in 0..8 {
            let column = self.operand.column(first + k);
            unroll!(for i in 0..CHUNKS as u32 {
                values[i][k] = self.operand.get(&self.rows[i], &column);
            });
        });
        values.map(Packet::narrow)
    }
}
