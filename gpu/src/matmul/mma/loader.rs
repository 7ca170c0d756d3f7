//! How a step of each operand gets into shared memory.

use super::{swizzled, STEP};
use crate::arch::{self, thread_index};
use crate::element::{Chunk, Element, Half, Packet, Pixel};
use crate::matmul::Operand;
use crate::registers::Registers;
use crate::view::{Global, Shared};

/// A thread's part of a slab: the same chunk of four rows, 32 apart.
pub type Packets = Registers<Packet, 4>;
/// Where those are in global memory, and whether each is there at all. If not, it is zeros.
type Sources<T> = [(Global<T>, bool); 4];

/// An element type that can be brought into a slab, as f16.
pub trait Stage: Element {
    /// Loads into registers.
    fn fetch(from: Sources<Self>) -> Packets;

    /// Copies into a slab, perhaps asynchronously.
    #[inline(always)]
    fn copy(slab: Shared<Half>, from: Sources<Self>) {
        put(slab, Self::fetch(from));
    }
}

impl Stage for Half {
    #[inline(always)]
    fn fetch(from: Sources<Half>) -> Packets {
        let mut packets = Packets::splat(Packet::ZERO);
        unroll!(for i in 0..4 {
            if let (from, true) = from[i as usize] {
                packets[i] = from.load(0);
            }
        });
        packets
    }

    #[inline(always)]
    fn copy(slab: Shared<Half>, from: Sources<Half>) {
        unroll!(for i in 0..4 {
            let (from, valid) = from[i as usize];
            arch::copy_async(own_place(slab, i), from, valid);
        });
    }
}

impl Stage for Pixel {
    #[inline(always)]
    fn fetch(from: Sources<Pixel>) -> Packets {
        let mut bytes = Registers::<u64, 4>::splat(0x8080_8080_8080_8080);
        unroll!(for i in 0..4 {
            if let (from, true) = from[i as usize] {
                bytes[i] = from.load(0);
            }
        });
        bytes.map(Pixel::halves)
    }
}

#[inline(always)]
fn own_place(slab: Shared<Half>, row: u32) -> Shared<Half> {
    slab.at(swizzled(thread_index() / 4, thread_index() % 4)).at(32 * row * STEP)
}

/// Stores this thread's part of a slab.
#[inline(always)]
pub fn put(slab: Shared<Half>, packets: Packets) {
    unroll!(for i in 0..4 {
        own_place(slab, i).store(0, packets[i]);
    });
}

/// A thread's way through one operand.
pub struct Loader<'a, O: Operand> {
    operand: &'a O,
    rows: [O::Row; 4],
}

impl<'a, O: Operand> Loader<'a, O>
where
    O::Element: Stage,
{
    #[inline(always)]
    pub fn new(operand: &'a O, first_row: u32, group: u32) -> Self {
        let row = |i: u32| operand.row(first_row + thread_index() / 4 + 32 * i, group);
        Self { operand, rows: [row(0), row(1), row(2), row(3)] }
    }

    /// Whether every eight entries of a row lie together and aligned.
    #[inline(always)]
    pub fn has_whole_packets(&self) -> bool {
        self.operand.run() == 8
    }

    /// Starts copying this thread's part of a step into a slab. The operand has whole packets.
    #[inline(always)]
    pub fn copy(&self, slab: Shared<Half>, step: u32) {
        O::Element::copy(slab, self.sources(step * STEP + thread_index() % 4 * 8));
    }

    /// Loads this thread's part of a step, which is zeros past the last.
    #[inline(always)]
    pub fn fetch(&self, step: u32) -> Packets {
        let first = step * STEP + thread_index() % 4 * 8;
        if self.has_whole_packets() {
            O::Element::fetch(self.sources(first))
        } else {
            self.gather(first)
        }
    }

    #[inline(always)]
    fn sources(&self, first: u32) -> Sources<O::Element> {
        let column = self.operand.column(first);
        let from = |i: usize| {
            let (index, valid) = self.operand.locate(&self.rows[i], &column);
            (self.operand.data().at(if valid { index } else { 0 }), valid)
        };
        [from(0), from(1), from(2), from(3)]
    }

    /// The slow way, value by value.
    #[inline(always)]
    fn gather(&self, first: u32) -> Packets {
        let mut values = Registers::<Chunk, 4>::splat(Chunk::splat(0.0));
        unroll!(for k in 0..8 {
            let column = self.operand.column(first + k);
            unroll!(for i in 0..4 {
                values[i][k] = self.operand.get(&self.rows[i as usize], &column);
            });
        });
        values.map(Packet::narrow)
    }
}
