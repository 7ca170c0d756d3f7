//! The state of the blocks that run together, which a thread reaches through its instructions.
//!
//! Unless a kernel asks for more, a cluster is one block.

use super::clock::Clock;
use super::global::{Footprints, GlobalAccesses};
use super::hopper::Hopper;
use super::scheduler::Stop;
use super::shared::SharedMemory;
use super::traffic::{Counter, Memory};
use super::{Fault, Launch, Origin, Thread};
use corosensei::Yielder;
use gpu::arch::WARP;
use gpu::arch::simulated::hopper::HopperHooks;
use gpu::arch::simulated::{Access, Collective, Hooks, Identity, Operands, Site};
use gpu::element::Packet;
use std::alloc::Layout;
use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::ptr;

pub struct Block {
    pub shared: SharedMemory,
    pub global: RefCell<GlobalAccesses>,
}

pub struct Cluster {
    pub launch: Launch,
    pub blocks: Vec<Block>,
    pub clock: RefCell<Clock>,
    running: Cell<Thread>,
    /// Which of `blocks` it is in.
    rank: Cell<u32>,
    /// The running thread's way back to the scheduler.
    pub yielder: Cell<*const Yielder<(), Stop>>,
    /// Each lane's operands for its warp's instruction.
    pub operands: RefCell<Vec<[Operands; WARP as usize]>>,
    pub counter: Option<RefCell<Counter>>,
    /// `None` unless the kernel is Hopper's.
    pub hopper: Option<RefCell<Hopper>>,
}

impl Cluster {
    pub fn new(launch: Launch) -> Self {
        let block = |_| Block { shared: SharedMemory::new(launch), global: GlobalAccesses::new().into() };
        Self {
            launch,
            blocks: (0..launch.cluster).map(block).collect(),
            clock: Clock::new(launch.cluster_warps(), launch.hopper).into(),
            running: Thread { block: 0, index: 0 }.into(),
            rank: 0.into(),
            yielder: ptr::null::<Yielder<(), Stop>>().into(),
            operands: vec![Default::default(); launch.cluster_warps() as usize].into(),
            counter: launch.counting.then(RefCell::default),
            hopper: launch.hopper.then(|| Hopper::new(launch).into()),
        }
    }

    pub fn start(&self, first_block: u32) {
        let wipe_stamps = self.clock.borrow_mut().start_cluster();
        for block in &self.blocks {
            block.shared.start_block(wipe_stamps);
            block.global.borrow_mut().start_block();
        }
        if let Some(hopper) = &self.hopper {
            hopper.replace(Hopper::new(self.launch));
        }
        self.switch_to(Thread { block: first_block, index: 0 });
    }

    /// Finds the mistakes that show only once every thread has ended.
    pub fn end(&self, first_block: u32, footprints: &mut Footprints) -> Result<(), Fault> {
        if let Some(hopper) = &self.hopper {
            let known = |rank| self.clock.borrow().known_to_any(self.warps_of(rank));
            hopper.borrow().end(first_block, known)?;
        }
        (first_block..).zip(&self.blocks).try_for_each(|(block, Block { global, .. })| {
            let outcome = global.borrow().end_block(footprints);
            outcome.map_err(|(index, cause)| Fault { thread: Thread { block, index }, cause })
        })
    }

    /// The numbers of the warps of one of the blocks.
    pub fn warps_of(&self, rank: u32) -> Range<u32> {
        rank * self.launch.block_warps()..(rank + 1) * self.launch.block_warps()
    }

    #[inline(always)]
    pub fn running(&self) -> Thread {
        self.running.get()
    }

    pub fn rank(&self) -> u32 {
        self.rank.get()
    }

    #[inline(always)]
    pub fn block(&self) -> &Block {
        &self.blocks[self.rank.get() as usize]
    }

    #[inline(always)]
    pub fn origin(&self, site: Site) -> Origin {
        Origin { thread: self.running(), site }
    }

    pub fn switch_to(&self, thread: Thread) {
        if self.running.replace(thread).block != thread.block {
            self.rank.set(thread.block % self.launch.cluster);
        }
    }

    /// Leaves the running thread for the scheduler, until that resumes it.
    pub fn stop(&self, stop: Stop) {
        let yielder = self.yielder.get();
        // SAFETY: each thread sets it whenever it starts to run, and it lives on that thread's stack.
        unsafe { &*yielder }.suspend(stop);
        self.yielder.set(yielder);
    }

    /// Notes an access to global memory, and ends the launch if it races.
    #[inline(always)]
    pub fn note_global(&self, access: Access, address: usize, bytes: u32, site: Site) {
        if let Some(hopper) = &self.hopper {
            hopper.borrow().expect_previous_kernel_ended(self.origin(site));
        }
        let (clock, thread) = (&self.clock.borrow(), self.running().index);
        self.block().global.borrow_mut().note(clock, thread, access, address, bytes, site);
    }

    #[inline(always)]
    fn count(&self, memory: Memory, access: Access, address: usize, value: Layout, site: Site) {
        if let Some(counter) = &self.counter {
            counter.borrow_mut().note(self.running().index % WARP, memory, access, address, value, site);
        }
    }
}

impl Hooks for Cluster {
    fn identity(&self) -> Identity {
        let (Thread { block, index }, grid) = (self.running(), &self.launch.grid);
        Identity { thread: index, block, block_size: grid.threads, grid_size: grid.blocks }
    }

    fn meet_block(&self, site: Site) {
        self.stop(Stop::Barrier(site));
    }

    fn meet_warp(&self, instruction: &'static Collective, operands: Operands, site: Site) -> Operands {
        let (warp, lane) = (self.clock.borrow().warp() as usize, (self.running().index % WARP) as usize);
        self.operands.borrow_mut()[warp][lane] = operands;
        self.stop(Stop::Collective(instruction, site));
        self.operands.borrow()[warp][lane]
    }

    fn shared_memory(&self) -> (*mut u8, u32) {
        self.block().shared.dynamic()
    }

    fn declare_shared(&self, declaration: &'static u8, bytes: u32, site: Site) -> u32 {
        self.block().shared.declare(declaration, bytes, site)
    }

    fn access_shared(&self, access: Access, address: u32, value: Layout, site: Site) {
        self.count(Memory::Shared, access, address as usize, value, site);
        self.block().shared.access(
            &self.clock.borrow(),
            self.origin(site),
            access,
            address,
            value.size() as u32,
        );
    }

    fn access_global(&self, access: Access, address: usize, value: Layout, site: Site) {
        self.count(Memory::Global, access, address, value, site);
        self.note_global(access, address, value.size() as u32, site);
    }

    fn start_copy(&self, address: u32, data: Packet, site: Site) {
        self.count(Memory::Shared, Access::Write, address as usize, Layout::new::<Packet>(), site);
        self.block().shared.start_copy(&self.clock.borrow(), self.origin(site), address, data);
    }

    fn commit_copies(&self) {
        self.block().shared.commit_copies(self.running().index);
    }

    fn wait_copies(&self, pending: u32, site: Site) {
        self.block().shared.wait_copies(&self.clock.borrow(), self.origin(site), pending);
    }

    fn hopper(&self) -> &dyn HopperHooks {
        self
    }
}
