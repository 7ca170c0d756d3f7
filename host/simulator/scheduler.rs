//! A cluster's threads, and the order in which they run.
//!
//! The warps take turns, and each runs until it has to wait, so a warp is as far ahead of the next as
//! the kernel lets it be. Between two warp-wide instructions the lanes do likewise. Both orders are
//! drawn afresh each time, from a seed that the block's number fixes.

use super::cluster::Cluster;
use super::global::Footprints;
use super::hopper::Phase;
use super::traffic::Traffic;
use super::{Body, Fault, Launch, Thread};
use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use gpu::arch::WARP;
use gpu::arch::simulated::{Collective, Site, with_hooks};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError};
use std::{fmt, ptr};

/// A thread's stack, large enough for a panic's backtrace. Only the pages that are touched cost memory.
const STACK_BYTES: usize = 256 << 10;

/// Why a thread has stopped.
#[derive(Clone, Copy)]
pub enum Stop {
    /// It waits for an `mbarrier`, which unlike the others it may do alone.
    Phase(Phase, Site),
    Collective(&'static Collective, Site),
    Barrier(Site),
    ClusterBarrier(Site),
    End,
}

impl Stop {
    /// Of two threads that stop at different meetings, the one at the wider has missed the other.
    fn width(self) -> u32 {
        match self {
            Self::Phase(..) => 0,
            Self::Collective(..) => 1,
            Self::Barrier(_) => 2,
            Self::ClusterBarrier(_) => 3,
            Self::End => 4,
        }
    }

    fn meets(self, other: Self) -> bool {
        let same = |a: Site, b: Site| ptr::eq(a, b) || a == b;
        match (self, other) {
            (Self::Barrier(a), Self::Barrier(b)) => same(a, b),
            (Self::ClusterBarrier(a), Self::ClusterBarrier(b)) => same(a, b),
            (Self::Collective(x, a), Self::Collective(y, b)) => ptr::eq(x, y) && same(a, b),
            (Self::End, Self::End) => true,
            _ => false,
        }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Phase(_, site) => write!(f, "the mbarrier wait at {site}"),
            Self::Collective(instruction, site) => write!(f, "the {} at {site}", instruction.name),
            Self::Barrier(site) => write!(f, "the barrier at {site}"),
            Self::ClusterBarrier(site) => write!(f, "the cluster's barrier at {site}"),
            Self::End => f.write_str("the end of the kernel"),
        }
    }
}

/// What runs clusters on one core, and keeps their stacks from launch to launch.
#[derive(Default)]
pub struct Multiprocessor {
    stacks: Vec<DefaultStack>,
}

impl Multiprocessor {
    /// Runs the clusters that start at each of `first_blocks`.
    pub fn run(
        &mut self,
        launch: Launch,
        mut first_blocks: impl Iterator<Item = u32>,
        body: &Body,
        footprints: &Mutex<Footprints>,
    ) -> Result<Traffic, Fault> {
        let cluster = Cluster::new(launch);
        let warps = (0..launch.cluster_warps()).map(|_| Warp::default()).collect();
        let mut scheduler = Scheduler { cluster: &cluster, body, stacks: &mut self.stacks, warps };
        first_blocks.try_for_each(|first_block| {
            // SAFETY: the launch promised that its views are of live memory, and the shared memory is ours.
            let run = || unsafe { with_hooks(&cluster, || scheduler.run_cluster(first_block)) };
            let outcome = catch_unwind(AssertUnwindSafe(run));
            let outcome = outcome.unwrap_or_else(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                Err(text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it panicked").to_owned())
            });
            outcome.map_err(|cause| Fault { thread: cluster.running(), cause })?;
            cluster.end(first_block, &mut footprints.lock().unwrap_or_else(PoisonError::into_inner))
        })?;
        Ok(cluster.counter.as_ref().map(|counter| counter.borrow().total).unwrap_or_default())
    }
}

/// The lanes of a warp, the warps of a block or the blocks of a cluster, as they come together.
#[derive(Clone, Copy, Default)]
struct Meeting {
    /// The first thread to stop, and where.
    first: Option<(Thread, Stop)>,
    /// A bit for each member that is there.
    present: u32,
}

impl Meeting {
    fn has(&self, member: u32) -> bool {
        self.present >> member & 1 == 1
    }

    /// Adds the member whose thread ran last, which must have stopped where the others did.
    fn join(&mut self, cluster: &Cluster, member: u32, stop: Stop) -> Result<(), String> {
        let last = (cluster.running(), stop);
        let first = *self.first.get_or_insert(last);
        if first.1.meets(stop) {
            self.present |= 1 << member;
            return Ok(());
        }
        let ((waiter, awaited), (absentee, instead)) =
            if first.1.width() > stop.width() { (last, first) } else { (first, last) };
        cluster.switch_to(absentee);
        Err(format!(
            "never reaches {awaited}, where {} waits: it is at {instead}",
            waiter.seen_from(absentee)
        ))
    }

    /// If all `members` are there, ends the meeting and says where it was.
    fn end(&mut self, members: u32) -> Option<Stop> {
        if self.present.count_ones() < members {
            return None;
        }
        std::mem::take(self).first.map(|(_, stop)| stop)
    }
}

#[derive(Default)]
struct Warp {
    /// The threads that have started and not ended.
    lanes: [Option<Coroutine<(), Stop, ()>>; WARP as usize],
    /// What each lane waits for, if that is an `mbarrier`.
    waits: [Option<(Phase, Site)>; WARP as usize],
    meeting: Meeting,
}

struct Scheduler<'a> {
    cluster: &'a Cluster,
    body: &'a Body<'a>,
    stacks: &'a mut Vec<DefaultStack>,
    warps: Vec<Warp>,
}

impl Scheduler<'_> {
    fn run_cluster(&mut self, first_block: u32) -> Result<(), String> {
        let (cluster, launch) = (self.cluster, self.cluster.launch);
        let mut random =
            fastrand::Rng::with_seed(u64::from(launch.grid.blocks) << 32 | u64::from(first_block));
        let mut order: Vec<u32> = (0..launch.cluster_warps()).collect();
        let (mut blocks, mut all) = (vec![Meeting::default(); launch.cluster as usize], Meeting::default());
        cluster.start(first_block);
        loop {
            random.shuffle(&mut order);
            let mut stuck = true;
            for &warp in &order {
                let (rank, in_block) = (warp / launch.block_warps(), warp % launch.block_warps());
                let block = &mut blocks[rank as usize];
                if all.has(rank) || block.has(in_block) || !self.can_run(warp) {
                    continue;
                }
                stuck = false;
                let lane_zero = Thread { block: first_block + rank, index: in_block * WARP };
                let Some(stop) = self.run_warp(warp, lane_zero, &mut random)? else { continue };
                block.join(cluster, in_block, stop)?;
                match block.end(launch.block_warps()) {
                    Some(Stop::Barrier(_)) => cluster.clock.borrow_mut().sync(cluster.warps_of(rank)),
                    Some(stop) => all.join(cluster, rank, stop)?,
                    None => {}
                }
            }
            match all.end(launch.cluster) {
                Some(Stop::End) => return Ok(()),
                Some(_) => cluster.clock.borrow_mut().sync(0..launch.cluster_warps()),
                None if stuck => return Err(self.deadlock(first_block)),
                None => {}
            }
        }
    }

    fn lanes_of(&self, warp: u32) -> u32 {
        let launch = &self.cluster.launch;
        WARP.min(launch.grid.threads - warp % launch.block_warps() * WARP)
    }

    fn can_run(&self, warp: u32) -> bool {
        (0..self.lanes_of(warp)).any(|lane| self.can_resume(warp, lane))
    }

    #[inline(always)]
    fn can_resume(&self, warp: u32, lane: u32) -> bool {
        let Warp { waits, meeting, .. } = &self.warps[warp as usize];
        !meeting.has(lane) && waits[lane as usize].is_none_or(|(phase, _)| self.cluster.has_ended(phase))
    }

    /// Runs a warp up to a barrier or its end. `None` if some of its lanes wait for an `mbarrier` first.
    fn run_warp(
        &mut self,
        warp: u32,
        lane_zero: Thread,
        random: &mut fastrand::Rng,
    ) -> Result<Option<Stop>, String> {
        let (cluster, lanes) = (self.cluster, self.lanes_of(warp));
        cluster.clock.borrow_mut().start_turn(warp);
        loop {
            // An odd step visits every lane once.
            let (start, step) = (random.u32(..WARP), random.u32(..WARP) | 1);
            for lane in (0..WARP).map(|i| (start + i * step) % WARP).filter(|&lane| lane < lanes) {
                if self.can_resume(warp, lane) {
                    cluster.switch_to(Thread { index: lane_zero.index + lane, ..lane_zero });
                    self.run_lane(warp, lane)?;
                }
            }
            if let Some(counter) = &cluster.counter {
                counter.borrow_mut().count_requests();
            }
            let stop = self.warps[warp as usize].meeting.end(lanes);
            let Some(stop @ Stop::Collective(instruction, _)) = stop else { return Ok(stop) };
            if lanes < WARP {
                return Err(format!("{stop} needs {WARP} lanes, but this warp has {lanes}"));
            }
            (instruction.apply)(&mut cluster.operands.borrow_mut()[warp as usize]);
            if instruction.orders_memory {
                cluster.clock.borrow_mut().sync_warp();
            }
        }
    }

    /// Runs a thread to its next stop.
    fn run_lane(&mut self, warp: u32, lane: u32) -> Result<(), String> {
        let (cluster, body) = (self.cluster, self.body);
        let Warp { lanes, waits, meeting } = &mut self.warps[warp as usize];
        let slot = &mut lanes[lane as usize];
        let coroutine = match slot {
            Some(coroutine) => coroutine,
            None => {
                let stack = self.stacks.pop().map_or_else(|| DefaultStack::new(STACK_BYTES), Ok);
                let stack = stack.map_err(|error| format!("no memory for its stack: {error}"))?;
                let start = move |yielder: &Yielder<(), Stop>, ()| {
                    cluster.yielder.set(yielder);
                    (body.0)();
                };
                // SAFETY: the scheduler owns the coroutine, and what that borrows outlives the scheduler.
                slot.insert(unsafe { Coroutine::with_stack_unchecked(stack, start) })
            }
        };
        waits[lane as usize] = None;
        match coroutine.resume(()) {
            CoroutineResult::Yield(Stop::Phase(phase, site)) => {
                waits[lane as usize] = Some((phase, site));
                Ok(())
            }
            CoroutineResult::Yield(stop) => meeting.join(cluster, lane, stop),
            CoroutineResult::Return(()) => {
                self.stacks.extend(slot.take().map(Coroutine::into_stack));
                meeting.join(cluster, lane, Stop::End)
            }
        }
    }

    /// Blames a thread that waits for an `mbarrier`. One whose bytes do not add up is the likeliest cause.
    #[cold]
    fn deadlock(&self, first_block: u32) -> String {
        let block_slots = self.cluster.launch.block_warps() * WARP;
        let waiters = (0..).zip(self.warps.iter().flat_map(|warp| warp.waits));
        let (slot, lack, site) = waiters
            .filter_map(|(slot, wait)| wait.map(|(phase, site)| (slot, self.cluster.lack(phase), site)))
            .min_by_key(|(_, lack, _)| lack.bytes == 0)
            .expect("any other meeting either happens or is reported");
        self.cluster.switch_to(Thread { block: first_block + slot / block_slots, index: slot % block_slots });
        format!("deadlock: it waits for an mbarrier that {lack}, at {site}")
    }
}
