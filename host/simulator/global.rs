//! The search for races in global memory, which goes by address and is exact to the byte.
//!
//! Memory is followed in *lines* of 64 bytes, so that a set of a line's bytes is one `u64`. While a
//! block runs, its threads' accesses are held against each other by their [`History`]. When it ends,
//! the bytes that it used are held against those of the launch's other blocks, which nothing orders.

use super::clock::Clock;
use super::history::{History, describe};
use foldhash::fast::FixedState;
use gpu::arch::simulated::{Access, Site, fault};
use std::collections::HashMap;

const LINE: usize = u64::BITS as usize;
/// Entries in the table of lines that were used lately.
const RECENT: usize = 251;

/// The bytes of a line that have had each kind of access.
type Footprint = [u64; 3];

/// What the blocks of a launch that have ended did, by line number.
#[derive(Default)]
pub struct Footprints(HashMap<usize, Footprint, FixedState>);

/// A line that the running block has used.
struct Line {
    number: usize,
    footprint: Footprint,
    /// Bytes that have only been used together share a history. Each such *grain* is `1 << grain_bits` bytes.
    grain_bits: u32,
    /// Where the grains' histories start, in [`GlobalAccesses::histories`].
    first_history: usize,
}

/// An access that added to a footprint, kept so that a race with another block can name its thread and line.
struct FirstUse {
    line: u32,
    bytes: u64,
    access: Access,
    thread: u32,
    site: Site,
}

/// What the running block has done to global memory.
pub struct GlobalAccesses {
    lines: Vec<Line>,
    /// From a line's number to its index in `lines`.
    indices: HashMap<usize, usize, FixedState>,
    /// A guess at the same, which spares most accesses the hashing.
    recent: [usize; RECENT],
    histories: Vec<History>,
    first_uses: Vec<FirstUse>,
}

impl GlobalAccesses {
    pub fn new() -> Self {
        let (lines, histories, first_uses) = Default::default();
        Self { lines, indices: HashMap::default(), recent: [0; RECENT], histories, first_uses }
    }

    pub fn start_block(&mut self) {
        self.lines.clear();
        self.indices.clear();
        self.histories.clear();
        self.first_uses.clear();
    }

    /// Notes an access, and ends the launch if it races with another thread of the block.
    #[inline(always)]
    pub fn note(
        &mut self,
        clock: &Clock,
        thread: u32,
        access: Access,
        mut address: usize,
        bytes: u32,
        site: Site,
    ) {
        let end = address + bytes as usize;
        while address < end {
            let offset = address % LINE;
            let len = (end - address).min(LINE - offset);
            let index = self.find(address / LINE, (offset | len).trailing_zeros());
            let line = &mut self.lines[index];

            let (mut grain, grains_end) = (offset >> line.grain_bits, (offset + len) >> line.grain_bits);
            while grain < grains_end {
                if let Err(earlier) = self.histories[line.first_history + grain].note(clock, thread, access) {
                    let byte = address - offset + (grain << line.grain_bits);
                    let race =
                        describe(format_args!("global byte {byte:#x}"), access, "another thread", earlier);
                    fault(format_args!("{race}"), site);
                }
                grain += 1;
            }

            let bytes = u64::MAX >> (LINE - len) << offset;
            if bytes & !line.footprint[access as usize] != 0 {
                line.footprint[access as usize] |= bytes;
                self.first_uses.push(FirstUse { line: index as u32, bytes, access, thread, site });
            }
            address += len;
        }
    }

    /// The index of line `number`, with grains of at most `1 << grain_bits` bytes.
    #[inline(always)]
    fn find(&mut self, number: usize, grain_bits: u32) -> usize {
        let guess = self.recent[number % RECENT];
        match self.lines.get(guess) {
            Some(line) if line.number == number && line.grain_bits <= grain_bits => guess,
            _ => self.add_or_refine(number, grain_bits),
        }
    }

    fn add_or_refine(&mut self, number: usize, grain_bits: u32) -> usize {
        let (first_history, grains) = (self.histories.len(), LINE >> grain_bits);
        let index = *self.indices.entry(number).or_insert(self.lines.len());
        match self.lines.get_mut(index) {
            None => {
                self.lines.push(Line { number, footprint: [0; 3], grain_bits, first_history });
                self.histories.resize(first_history + grains, History::default());
            }
            Some(line) if line.grain_bits > grain_bits => {
                for grain in 0..grains {
                    let coarse = line.first_history + (grain >> (line.grain_bits - grain_bits));
                    self.histories.push(self.histories[coarse]);
                }
                (line.grain_bits, line.first_history) = (grain_bits, first_history);
            }
            Some(_) => {}
        }
        self.recent[number % RECENT] = index;
        index
    }

    /// Adds the block's footprints to the launch's, or gives a thread that races with another block, and how.
    pub fn end_block(&self, launch: &mut Footprints) -> Result<(), (u32, String)> {
        for (index, line) in self.lines.iter().enumerate() {
            let others = launch.0.entry(line.number).or_default();
            let ([read, written, atomic], mine) = (*others, line.footprint);
            for (access, earlier, theirs) in [
                (Access::Read, Access::Write, written),
                (Access::Read, Access::Atomic, atomic),
                (Access::Write, Access::Read, read),
                (Access::Write, Access::Write, written),
                (Access::Write, Access::Atomic, atomic),
                (Access::Atomic, Access::Read, read),
                (Access::Atomic, Access::Write, written),
            ] {
                let contested = mine[access as usize] & theirs;
                if contested != 0 {
                    return Err(self.blame(index, contested.trailing_zeros(), access, earlier));
                }
            }
            *others = [read | mine[0], written | mine[1], atomic | mine[2]];
        }
        Ok(())
    }

    #[cold]
    fn blame(&self, line: usize, offset: u32, access: Access, earlier: Access) -> (u32, String) {
        let FirstUse { thread, site, .. } = (self.first_uses.iter())
            .find(|first| {
                first.line as usize == line && first.access == access && first.bytes >> offset & 1 == 1
            })
            .expect("some access put the byte in the footprint");
        let byte = self.lines[line].number * LINE + offset as usize;
        let race = describe(format_args!("global byte {byte:#x}"), access, "another block", earlier);
        (*thread, format!("{race} at {site}"))
    }
}
