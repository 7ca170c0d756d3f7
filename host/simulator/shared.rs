//! A block's shared memory: poison, asynchronous copies, and the search for races.
//!
//! Every byte remembers who wrote it and who read it, as a *stamp*: a time and a lane. Time moves on
//! with each barrier and each change of warp, so a stamp's age tells whether a barrier lies between
//! that access and this one. A race is thus found whichever of its two threads runs first.

use crate::cuda::Grid;
use gpu::arch::WARP;
use gpu::arch::simulated::{Access, Site, fault};
use gpu::element::Packet;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

/// A NaN as f32 and as f16, and out of bounds as an index.
const POISON: Packet = Packet([u32::MAX; 4]);
const PACKET: u32 = size_of::<Packet>() as u32;
/// CUDA's limit on a kernel's static arrays.
const STATIC_BYTES: u32 = 48 << 10;

/// The stamps of the last write and of the earliest read that a write could race with.
#[derive(Clone, Copy, Default)]
struct History {
    write: u32,
    read: u32,
}

/// The first stamps since three events.
#[derive(Clone, Copy, Default)]
struct Clock {
    barrier: u32,
    warp_switch: u32,
    warp_barrier: u32,
}

impl Clock {
    #[inline(always)]
    fn races(self, earlier: u32, mine: u32) -> bool {
        let other_warp = earlier >= self.barrier && earlier < self.warp_switch;
        other_warp || (earlier >= self.warp_barrier && earlier != mine)
    }
}

/// One thread's copies that have not arrived.
#[derive(Default)]
struct Copies {
    /// The group, address and data of each, oldest first.
    queue: VecDeque<(u32, u32, Packet)>,
    /// How many groups are closed.
    groups: u32,
}

/// The dynamic part comes first, and static arrays follow as they are declared.
pub struct SharedMemory {
    packets: Box<[Cell<Packet>]>,
    dynamic_bytes: u32,
    /// Each static array's declaration and address.
    arrays: RefCell<Vec<(*const u8, u32)>>,
    /// One for each byte in use.
    histories: RefCell<Vec<History>>,
    clock: Cell<Clock>,
    copies: RefCell<Vec<Copies>>,
}

impl SharedMemory {
    pub fn new(grid: &Grid) -> Self {
        let used = grid.shared_bytes.next_multiple_of(PACKET);
        Self {
            packets: vec![Cell::new(POISON); ((used + STATIC_BYTES) / PACKET) as usize].into(),
            dynamic_bytes: grid.shared_bytes,
            arrays: RefCell::default(),
            histories: vec![History::default(); used as usize].into(),
            clock: Cell::default(),
            copies: RefCell::new((0..grid.threads).map(|_| Copies::default()).collect()),
        }
    }

    pub fn dynamic(&self) -> (*mut u8, u32) {
        (self.packets.as_ptr().cast_mut().cast(), self.dynamic_bytes)
    }

    pub fn declare(&self, declaration: *const u8, bytes: u32, site: Site) -> u32 {
        let (mut arrays, mut histories) = (self.arrays.borrow_mut(), self.histories.borrow_mut());
        if let Some(&(_, address)) = arrays.iter().find(|(known, _)| *known == declaration) {
            return address;
        }
        let address = histories.len() as u32;
        let end = address + bytes.next_multiple_of(PACKET);
        if (end / PACKET) as usize > self.packets.len() {
            fault(format_args!("more than {STATIC_BYTES} bytes of static shared memory"), site);
        }
        histories.resize(end as usize, History::default());
        arrays.push((declaration, address));
        address
    }

    pub fn start_block(&self) {
        let mut histories = self.histories.borrow_mut();
        self.packets[..histories.len() / PACKET as usize].iter().for_each(|packet| packet.set(POISON));
        // Old stamps are harmless until the clock nears its end.
        if self.clock.get().warp_barrier > u32::MAX / 2 {
            histories.fill(History::default());
            self.clock.take();
        }
        self.copies.borrow_mut().iter_mut().for_each(|copies| copies.queue.clear());
        self.pass_barrier();
    }

    pub fn pass_barrier(&self) {
        let now = self.clock.get().warp_barrier + WARP;
        self.clock.set(Clock { barrier: now, warp_switch: now, warp_barrier: now });
    }

    pub fn switch_warp(&self) {
        let now = self.clock.get().warp_barrier + WARP;
        self.clock.set(Clock { warp_switch: now, warp_barrier: now, ..self.clock.get() });
    }

    pub fn pass_warp_barrier(&self) {
        let now = self.clock.get().warp_barrier + WARP;
        self.clock.set(Clock { warp_barrier: now, ..self.clock.get() });
    }

    /// Reads far outnumber writes, so only their first byte is followed.
    #[inline(always)]
    pub fn access(&self, thread: u32, access: Access, address: u32, bytes: u32, site: Site) {
        let clock = self.clock.get();
        let mine = clock.warp_barrier + thread % WARP;
        let race = |this: &str, other: &str| -> ! {
            fault(
                format_args!(
                    "race: with no barrier since another thread {other} shared byte {address}, it is {this}"
                ),
                site,
            )
        };
        let mut histories = self.histories.borrow_mut();
        if access == Access::Read {
            let history = &mut histories[address as usize];
            if clock.races(history.write, mine) {
                race("read", "wrote");
            }
            if !clock.races(history.read, mine) {
                history.read = mine;
            }
            return;
        }
        for history in &mut histories[address as usize..][..bytes as usize] {
            if clock.races(history.write, mine) {
                race("written", "wrote");
            }
            if clock.races(history.read, mine) {
                race("written", "read");
            }
            history.write = mine;
        }
    }

    /// A copy may arrive at any time before it is waited for, so until then its target is poison.
    pub fn start_copy(&self, thread: u32, address: u32, data: Packet, site: Site) {
        self.write(thread, address, POISON, site);
        let copies = &mut self.copies.borrow_mut()[thread as usize];
        copies.queue.push_back((copies.groups, address, data));
    }

    pub fn commit_copies(&self, thread: u32) {
        self.copies.borrow_mut()[thread as usize].groups += 1;
    }

    pub fn wait_copies(&self, thread: u32, pending: u32, site: Site) {
        let Copies { queue, groups } = &mut self.copies.borrow_mut()[thread as usize];
        let due = queue.partition_point(|(group, ..)| group + pending < *groups);
        for (_, address, data) in queue.drain(..due) {
            self.write(thread, address, data, site);
        }
    }

    fn write(&self, thread: u32, address: u32, data: Packet, site: Site) {
        self.access(thread, Access::Write, address, PACKET, site);
        self.packets[(address / PACKET) as usize].set(data);
    }
}
