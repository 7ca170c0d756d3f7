//! One block's threads, and the order in which they run.
//!
//! Between two barriers the warps run one after another, each all the way, so a warp is as far ahead
//! of the next as the kernel lets it be. Between two warp-wide instructions the lanes do likewise.
//! Both orders are drawn afresh each time, from a seed that the block's number fixes.

use super::global::{Footprints, GlobalAccesses};
use super::history::Clock;
use super::shared::SharedMemory;
use super::traffic::{Counter, Memory, Traffic};
use super::{Body, Dimensions};
use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use gpu::arch::WARP;
use gpu::arch::simulated::{Access, Collective, Hooks, Identity, Operands, Site, with_hooks};
use gpu::element::Packet;
use std::alloc::Layout;
use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError};
use std::{fmt, ptr};

/// A thread's stack, large enough for a panic's backtrace. Only the pages that are touched cost memory.
const STACK_BYTES: usize = 256 << 10;

/// What ended a launch.
pub struct Fault {
    pub block: u32,
    pub thread: u32,
    pub cause: String,
}

/// Why a thread has stopped.
#[derive(Clone, Copy)]
enum Stop {
    Barrier(Site),
    Collective(&'static Collective, Site),
    End,
}

impl PartialEq for Stop {
    fn eq(&self, other: &Self) -> bool {
        let same = |a: Site, b: Site| ptr::eq(a, b) || a == b;
        match (*self, *other) {
            (Self::Barrier(a), Self::Barrier(b)) => same(a, b),
            (Self::Collective(x, a), Self::Collective(y, b)) => ptr::eq(x, y) && same(a, b),
            (Self::End, Self::End) => true,
            _ => false,
        }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Barrier(site) => write!(f, "the barrier at {site}"),
            Self::Collective(instruction, site) => write!(f, "the {} at {site}", instruction.name),
            Self::End => f.write_str("the end of the kernel"),
        }
    }
}

/// What runs blocks on one core, and keeps their stacks from launch to launch.
#[derive(Default)]
pub struct Multiprocessor {
    stacks: Vec<DefaultStack>,
}

impl Multiprocessor {
    pub fn run(
        &mut self,
        grid: Dimensions,
        mut blocks: impl Iterator<Item = u32>,
        body: &Body,
        footprints: &Mutex<Footprints>,
        counting: bool,
    ) -> Result<Traffic, Fault> {
        let identity = Identity { thread: 0, block: 0, block_size: grid.threads, grid_size: grid.blocks };
        let state = Block {
            identity: Cell::new(identity),
            yielder: Cell::new(ptr::null()),
            operands: RefCell::default(),
            clock: Cell::default(),
            shared: SharedMemory::new(grid),
            global: RefCell::new(GlobalAccesses::new()),
            counter: counting.then(RefCell::default),
        };
        let threads = (0..grid.threads).map(|_| None).collect();
        let mut scheduler = Scheduler { state: &state, body, stacks: &mut self.stacks, threads };
        blocks.try_for_each(|block| {
            state.identity.set(Identity { block, ..identity });
            // SAFETY: the launch promised that its views are of live memory, and the shared memory is ours.
            let run = || unsafe { with_hooks(&state, || scheduler.run_block()) };
            let outcome = catch_unwind(AssertUnwindSafe(run));
            let outcome = outcome.unwrap_or_else(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                Err(text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it panicked").to_owned())
            });
            outcome.map_err(|cause| Fault { block, thread: state.thread(), cause })?;
            let mut footprints = footprints.lock().unwrap_or_else(PoisonError::into_inner);
            state.global.borrow().end_block(&mut footprints).map_err(|(thread, cause)| Fault {
                block,
                thread,
                cause,
            })
        })?;
        Ok(state.counter.as_ref().map(|counter| counter.borrow().total).unwrap_or_default())
    }
}

struct Scheduler<'a> {
    state: &'a Block,
    body: &'a Body<'a>,
    stacks: &'a mut Vec<DefaultStack>,
    /// The threads that have started and not ended.
    threads: Vec<Option<Coroutine<(), Stop, ()>>>,
}

impl Scheduler<'_> {
    fn run_block(&mut self) -> Result<(), String> {
        let Identity { block, block_size, grid_size, .. } = self.state.identity.get();
        let mut random = fastrand::Rng::with_seed(u64::from(grid_size) << 32 | u64::from(block));
        let mut warps: Vec<u32> = (0..block_size.div_ceil(WARP)).collect();
        self.state.start();
        loop {
            random.shuffle(&mut warps);
            let mut meeting = None;
            for &warp in &warps {
                let stop = self.run_warp(warp, &mut random)?;
                self.expect_same(&mut meeting, stop)?;
            }
            match meeting {
                Some((_, Stop::Barrier(_))) => self.state.clock.update(Clock::after_barrier),
                _ => return Ok(()),
            }
        }
    }

    /// Runs a warp up to a barrier or its end.
    fn run_warp(&mut self, warp: u32, random: &mut fastrand::Rng) -> Result<Stop, String> {
        let lanes = WARP.min(self.threads.len() as u32 - warp * WARP);
        self.state.clock.update(Clock::after_warp_switch);
        loop {
            // An odd step visits every lane once.
            let (start, step) = (random.u32(..WARP), random.u32(..WARP) | 1);
            let mut meeting = None;
            for lane in (0..WARP).map(|i| (start + i * step) % WARP).filter(|&lane| lane < lanes) {
                let stop = self.run_thread(warp * WARP + lane)?;
                self.expect_same(&mut meeting, stop)?;
            }
            if let Some(counter) = &self.state.counter {
                counter.borrow_mut().count_requests();
            }
            let (_, stop) = meeting.expect("a warp has a lane");
            let Stop::Collective(instruction, _) = stop else { return Ok(stop) };
            if lanes < WARP {
                return Err(format!("{stop} needs {WARP} lanes, but this warp has {lanes}"));
            }
            (instruction.apply)(&mut self.state.operands.borrow_mut());
            if instruction.orders_memory {
                self.state.clock.update(Clock::after_warp_barrier);
            }
        }
    }

    fn run_thread(&mut self, thread: u32) -> Result<Stop, String> {
        let (state, body) = (self.state, self.body);
        state.switch_to(thread);
        let slot = &mut self.threads[thread as usize];
        let coroutine = match slot {
            Some(coroutine) => coroutine,
            None => {
                let stack = self.stacks.pop().map_or_else(|| DefaultStack::new(STACK_BYTES), Ok);
                let stack = stack.map_err(|error| format!("no memory for its stack: {error}"))?;
                let start = move |yielder: &Yielder<(), Stop>, ()| {
                    state.yielder.set(yielder);
                    (body.0)();
                };
                // SAFETY: the scheduler owns the coroutine, and what that borrows outlives the scheduler.
                slot.insert(unsafe { Coroutine::with_stack_unchecked(stack, start) })
            }
        };
        Ok(match coroutine.resume(()) {
            CoroutineResult::Yield(stop) => stop,
            CoroutineResult::Return(()) => {
                self.stacks.extend(slot.take().map(Coroutine::into_stack));
                Stop::End
            }
        })
    }

    /// Checks that the thread that ran last stopped where the first to arrive at `meeting` did.
    fn expect_same(&self, meeting: &mut Option<(u32, Stop)>, stop: Stop) -> Result<(), String> {
        let last = (self.state.thread(), stop);
        let first = *meeting.get_or_insert(last);
        if first.1 == stop {
            return Ok(());
        }
        let ((waiter, awaited), (absentee, instead)) = match (first.1, stop) {
            (Stop::End, _) | (Stop::Barrier(_), Stop::Collective(..)) => (last, first),
            _ => (first, last),
        };
        self.state.switch_to(absentee);
        Err(format!("never reaches {awaited}, where thread {waiter} waits: it is at {instead}"))
    }
}

/// What the running thread reaches through its instructions.
struct Block {
    identity: Cell<Identity>,
    /// The running thread's way back to the scheduler.
    yielder: Cell<*const Yielder<(), Stop>>,
    /// Each lane's operands for the running warp's instruction.
    operands: RefCell<[Operands; WARP as usize]>,
    clock: Cell<Clock>,
    shared: SharedMemory,
    global: RefCell<GlobalAccesses>,
    counter: Option<RefCell<Counter>>,
}

impl Block {
    fn start(&self) {
        let running_out = self.clock.get().is_running_out();
        self.shared.start_block(running_out);
        self.global.borrow_mut().start_block();
        self.clock.set(if running_out { Clock::default() } else { self.clock.get() }.after_barrier());
    }

    fn thread(&self) -> u32 {
        self.identity.get().thread
    }

    fn switch_to(&self, thread: u32) {
        self.identity.set(Identity { thread, ..self.identity.get() });
    }

    #[inline(always)]
    fn count(&self, memory: Memory, access: Access, address: usize, value: Layout, site: Site) {
        if let Some(counter) = &self.counter {
            counter.borrow_mut().note(self.thread() % WARP, memory, access, address, value, site);
        }
    }

    fn stop(&self, stop: Stop) {
        let yielder = self.yielder.get();
        // SAFETY: each thread sets it whenever it starts to run, and it lives on that thread's stack.
        unsafe { &*yielder }.suspend(stop);
        self.yielder.set(yielder);
    }
}

impl Hooks for Block {
    fn identity(&self) -> Identity {
        self.identity.get()
    }

    fn meet_block(&self, site: Site) {
        self.stop(Stop::Barrier(site));
    }

    fn meet_warp(&self, instruction: &'static Collective, operands: Operands, site: Site) -> Operands {
        let lane = (self.thread() % WARP) as usize;
        self.operands.borrow_mut()[lane] = operands;
        self.stop(Stop::Collective(instruction, site));
        self.operands.borrow()[lane]
    }

    fn shared_memory(&self) -> (*mut u8, u32) {
        self.shared.dynamic()
    }

    fn declare_shared(&self, declaration: &'static u8, bytes: u32, site: Site) -> u32 {
        self.shared.declare(declaration, bytes, site)
    }

    fn access_shared(&self, access: Access, address: u32, value: Layout, site: Site) {
        self.count(Memory::Shared, access, address as usize, value, site);
        let bytes = value.size() as u32;
        self.shared.access(self.clock.get(), self.thread(), access, address, bytes, site);
    }

    fn access_global(&self, access: Access, address: usize, value: Layout, site: Site) {
        self.count(Memory::Global, access, address, value, site);
        let bytes = value.size() as u32;
        self.global.borrow_mut().note(self.clock.get(), self.thread(), access, address, bytes, site);
    }

    fn start_copy(&self, address: u32, data: Packet, site: Site) {
        self.count(Memory::Shared, Access::Write, address as usize, Layout::new::<Packet>(), site);
        self.shared.start_copy(self.clock.get(), self.thread(), address, data, site);
    }

    fn commit_copies(&self) {
        self.shared.commit_copies(self.thread());
    }

    fn wait_copies(&self, pending: u32, site: Site) {
        self.shared.wait_copies(self.clock.get(), self.thread(), pending, site);
    }
}
