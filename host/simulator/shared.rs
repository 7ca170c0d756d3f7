//! A block's shared memory: poison, asynchronous copies, and a [`History`] for every byte.

use super::clock::{Clock, Moment};
use super::history::{History, describe};
use super::hopper::{Kind, Tiles, Use};
use super::{Launch, Origin};
use gpu::arch::simulated::{Access, Site, fault};
use gpu::element::Packet;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;

/// A NaN as f32 and as f16, and out of bounds as an index.
const POISON: Packet = Packet([u32::MAX; 4]);
const PACKET: u32 = size_of::<Packet>() as u32;
/// CUDA's limit on a kernel's static arrays.
const STATIC_BYTES: u32 = 48 << 10;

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
    copies: RefCell<Vec<Copies>>,
    /// `None` unless the kernel is Hopper's.
    tiles: Option<RefCell<Tiles>>,
}

impl SharedMemory {
    pub fn new(Launch { grid, hopper, .. }: Launch) -> Self {
        let used = grid.shared_bytes.next_multiple_of(PACKET);
        Self {
            packets: vec![Cell::new(POISON); ((used + STATIC_BYTES) / PACKET) as usize].into(),
            dynamic_bytes: grid.shared_bytes,
            arrays: RefCell::default(),
            histories: vec![History::default(); used as usize].into(),
            copies: RefCell::new((0..grid.threads).map(|_| Copies::default()).collect()),
            tiles: hopper.then(|| Tiles::new(grid.threads).into()),
        }
    }

    pub fn dynamic(&self) -> (*mut u8, u32) {
        (self.packets.as_ptr().cast_mut().cast(), self.dynamic_bytes)
    }

    pub fn packets(&self) -> &[Cell<Packet>] {
        &self.packets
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

    /// Old stamps are harmless to the next block, unless the clock starts again.
    pub fn start_block(&self, wipe_stamps: bool) {
        let mut histories = self.histories.borrow_mut();
        self.packets[..histories.len() / PACKET as usize].iter().for_each(|packet| packet.set(POISON));
        if wipe_stamps {
            histories.fill(History::default());
        }
        self.copies.borrow_mut().iter_mut().for_each(|copies| copies.queue.clear());
        if let Some(tiles) = &self.tiles {
            tiles.borrow_mut().clear();
        }
    }

    /// Reads far outnumber writes, so only their first byte is followed.
    #[inline(always)]
    pub fn access(&self, clock: &Clock, origin: Origin, access: Access, address: u32, bytes: u32) {
        let (thread, site) = (origin.thread.index, origin.site);
        if self.tiles.is_some() {
            let kind = if access == Access::Read { Kind::Read } else { Kind::Write };
            self.note_rows(clock, address..address + bytes, Use { kind, origin, end: clock.now() })
                .unwrap_or_else(|race| fault(format_args!("{race}"), site));
        }
        let mut histories = self.histories.borrow_mut();
        let race = |earlier| -> ! {
            let race = describe(format_args!("shared byte {address}"), access, "another thread", earlier);
            fault(format_args!("{race}"), site)
        };
        if access == Access::Read {
            return histories[address as usize]
                .note(clock, thread, Access::Read)
                .unwrap_or_else(|earlier| race(earlier));
        }
        for history in &mut histories[address as usize..][..bytes as usize] {
            history.note(clock, thread, Access::Write).unwrap_or_else(|earlier| race(earlier));
        }
    }

    /// Notes a use of whole rows, or says how it races with TMA or wgmma.
    pub fn note_rows(&self, clock: &Clock, bytes: Range<u32>, this: Use) -> Result<(), String> {
        let in_use = self.histories.borrow().len();
        if bytes.end as usize > in_use {
            return Err(format!("out-of-bounds shared access, to bytes {bytes:?} of {in_use},"));
        }
        self.tiles.as_ref().map_or(Ok(()), |tiles| tiles.borrow_mut().note(clock, bytes, this))
    }

    /// Lets wgmma read what `thread` has written.
    pub fn publish(&self, thread: u32, now: Moment) {
        if let Some(tiles) = &self.tiles {
            tiles.borrow_mut().publish(thread, now);
        }
    }

    /// A copy may arrive at any time before it is waited for, so until then its target is poison.
    pub fn start_copy(&self, clock: &Clock, origin: Origin, address: u32, data: Packet) {
        self.write(clock, origin, address, POISON);
        let copies = &mut self.copies.borrow_mut()[origin.thread.index as usize];
        copies.queue.push_back((copies.groups, address, data));
    }

    pub fn commit_copies(&self, thread: u32) {
        self.copies.borrow_mut()[thread as usize].groups += 1;
    }

    pub fn wait_copies(&self, clock: &Clock, origin: Origin, pending: u32) {
        let Copies { queue, groups } = &mut self.copies.borrow_mut()[origin.thread.index as usize];
        let due = queue.partition_point(|(group, ..)| group + pending < *groups);
        for (_, address, data) in queue.drain(..due) {
            self.write(clock, origin, address, data);
        }
    }

    fn write(&self, clock: &Clock, origin: Origin, address: u32, data: Packet) {
        self.access(clock, origin, Access::Write, address, PACKET);
        self.packets[(address / PACKET) as usize].set(data);
    }
}
