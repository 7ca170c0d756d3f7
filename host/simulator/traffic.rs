//! Counts what a kernel's accesses would cost: sectors of global memory, and bank conflicts in shared memory.
//!
//! On a GPU a warp's lanes execute a load together, as one *request*. Here they run one after another, so
//! their addresses are collected until the warp next meets. The nth time that each lane passed one place
//! in the source is then taken for one request.

use super::counted;
use gpu::arch::WARP;
use gpu::arch::simulated::{Access, Site};
use std::alloc::Layout;
use std::fmt;
use std::ops::AddAssign;

/// Global memory moves in aligned runs of so many bytes.
const SECTOR_BYTES: usize = 32;
const BANKS: usize = 32;
/// Each bank of shared memory gives one word of so many bytes at a time.
const WORD_BYTES: usize = 4;
/// The most bytes that one instruction moves for a lane.
const WIDEST: usize = 16;

/// What some launches asked of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Reads of global memory.
    pub global_loads: GlobalTraffic,
    /// Writes to global memory.
    pub global_stores: GlobalTraffic,
    /// Reads of shared memory.
    pub shared_loads: SharedTraffic,
    /// Writes to shared memory.
    pub shared_stores: SharedTraffic,
}

/// Loads or stores of global memory. They are fully coalesced if `bytes` is `32 * sectors`, or more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalTraffic {
    /// One for each instruction of each warp.
    pub requests: u64,
    /// The 32-byte sectors that each request touched, added up.
    pub sectors: u64,
    /// The bytes that the threads asked for.
    pub bytes: u64,
}

/// Loads or stores of shared memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SharedTraffic {
    /// One for each instruction of each warp.
    pub requests: u64,
    /// The extra passes, or *wavefronts*, that were needed because lanes wanted different words of one bank.
    pub conflicts: u64,
}

/// The address of each lane that takes part in a request.
type Request = [Option<usize>; WARP as usize];

impl GlobalTraffic {
    fn of(request: &Request, width: usize) -> Self {
        let lanes = request.iter().flatten();
        let sectors = distinct(lanes.clone().map(|address| address / SECTOR_BYTES));
        Self { requests: 1, sectors: sectors.len() as u64, bytes: (lanes.count() * width) as u64 }
    }
}

impl SharedTraffic {
    /// The banks serve a whole warp at once, or half of one for 64-bit accesses, or a quarter for 128-bit
    /// ones. Lanes that want the same word share it.
    fn of(request: &Request, width: usize) -> Self {
        let conflicts = |lanes: &[Option<usize>]| {
            // Wide accesses are aligned, so if two of them meet in any bank, their first words do.
            let words = distinct(lanes.iter().flatten().map(|address| address / WORD_BYTES));
            let mut queues = [0u64; BANKS];
            words.iter().for_each(|word| queues[word % BANKS] += 1);
            queues.into_iter().fold(1, u64::max) - 1
        };
        let lanes_at_once = BANKS * WORD_BYTES / width.max(WORD_BYTES);
        Self { requests: 1, conflicts: request.chunks(lanes_at_once).map(conflicts).sum() }
    }
}

fn distinct(values: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values.dedup();
    values
}

/// The memory that an access goes to.
#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    Global,
    Shared,
}

/// A load or a store in a kernel's source.
#[derive(Clone, Copy, PartialEq)]
struct Instruction {
    memory: Memory,
    access: Access,
    /// The bytes that it moves for each lane.
    width: usize,
    site: Site,
}

/// Turns the running warp's accesses into requests, and adds those up.
#[derive(Default)]
pub struct Counter {
    /// Each lane's addresses, in order, since the warp last met.
    pending: Vec<(Instruction, [Vec<usize>; WARP as usize])>,
    pub total: Traffic,
}

impl Counter {
    /// Notes a lane's access to a value. One that is larger than its alignment takes several instructions.
    pub fn note(
        &mut self,
        lane: u32,
        memory: Memory,
        access: Access,
        address: usize,
        value: Layout,
        site: Site,
    ) {
        let instruction = Instruction { memory, access, width: value.align().min(WIDEST), site };
        let index = self.pending.iter().position(|(known, _)| *known == instruction).unwrap_or_else(|| {
            self.pending.push((instruction, Default::default()));
            self.pending.len() - 1
        });
        self.pending[index].1[lane as usize]
            .extend((address..address + value.size()).step_by(instruction.width));
    }

    /// Counts what has been noted, once every lane of the warp has stopped.
    pub fn count_requests(&mut self) {
        for (Instruction { memory, access, width, .. }, lanes) in self.pending.drain(..) {
            for nth in 0..lanes.iter().map(Vec::len).fold(0, usize::max) {
                let request = lanes.each_ref().map(|addresses| addresses.get(nth).copied());
                let total = &mut self.total;
                match (memory, access) {
                    (Memory::Global, Access::Read) => {
                        total.global_loads += GlobalTraffic::of(&request, width)
                    }
                    (Memory::Global, Access::Write) => {
                        total.global_stores += GlobalTraffic::of(&request, width)
                    }
                    (Memory::Shared, Access::Read) => {
                        total.shared_loads += SharedTraffic::of(&request, width)
                    }
                    (Memory::Shared, Access::Write) => {
                        total.shared_stores += SharedTraffic::of(&request, width)
                    }
                    (_, Access::Atomic) => {}
                }
            }
        }
    }
}

macro_rules! add_by_field {
    ($($T:ty: $($field:ident),*;)*) => {$(
        impl AddAssign for $T {
            fn add_assign(&mut self, other: Self) {
                $(self.$field += other.$field;)*
            }
        }
    )*};
}

add_by_field! {
    Traffic: global_loads, global_stores, shared_loads, shared_stores;
    GlobalTraffic: requests, sectors, bytes;
    SharedTraffic: requests, conflicts;
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "global loads:  {}", self.global_loads)?;
        writeln!(f, "global stores: {}", self.global_stores)?;
        writeln!(f, "shared loads:  {}", self.shared_loads)?;
        write!(f, "shared stores: {}", self.shared_stores)
    }
}

impl fmt::Display for GlobalTraffic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { requests, sectors, bytes } = *self;
        write!(
            f,
            "{}, {} for {}",
            counted(requests, "request"),
            counted(sectors, "sector"),
            counted(bytes, "byte")
        )
    }
}

impl fmt::Display for SharedTraffic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, {}", counted(self.requests, "request"), counted(self.conflicts, "bank conflict"))
    }
}
