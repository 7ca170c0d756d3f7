//! Hopper's asynchronous instructions: TMA, `mbarrier` and wgmma.
//!
//! A copy or a multiplication is carried out at once, but it is over only for those who have waited for it,
//! or have synchronised with one who did. Anyone else who uses its memory races with it, in whatever order
//! the warps happen to run.

mod barrier;
mod tiles;
mod warpgroup;

pub use barrier::Phase;
pub use tiles::Tiles;

use super::clock::{Clock, Knowledge, Moment};
use super::cluster::Cluster;
use super::scheduler::Stop;
use super::{Fault, Launch, Origin, Thread};
use barrier::{Barrier, Lack};
use gpu::arch::hopper::WARPGROUP;
use gpu::arch::simulated::hopper::{BoxCopy, Fragment, HopperHooks, Ticket, WarpgroupInstruction};
use gpu::arch::simulated::{Access, Collective, Site, fault};
use warpgroup::Warpgroup;

/// Where a warp's lanes wait for each other, at any of a warpgroup's instructions.
static WARPGROUP_INSTRUCTION: Collective =
    Collective { name: "warpgroup instruction", orders_memory: false, apply: |_| {} };

/// What is done to shared memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Read,
    Write,
    /// wgmma reads it.
    Multiply,
    /// TMA writes it.
    Copy,
    /// It becomes an `mbarrier`.
    Init,
    /// A thread of another block arrives at an `mbarrier`.
    Arrival,
}

impl Kind {
    #[inline(always)]
    fn is_asynchronous(self) -> bool {
        matches!(self, Self::Multiply | Self::Copy)
    }

    fn name(self) -> &'static str {
        ["read", "write", "wgmma", "TMA copy", "initialisation", "arrival"][self as usize]
    }

    fn done(self) -> &'static str {
        ["read", "written", "read by wgmma", "written by TMA", "initialised", "arrived at"][self as usize]
    }
}

/// One use of shared memory.
#[derive(Clone, Copy)]
pub struct Use {
    pub kind: Kind,
    pub origin: Origin,
    /// The use is over when this moment is.
    pub end: Moment,
}

impl Use {
    /// Whether `thread`, which is running, can count on that.
    #[inline(always)]
    fn is_over(&self, clock: &Clock, thread: Thread) -> bool {
        clock.known().has(self.end) || (!self.kind.is_asynchronous() && self.origin.thread == thread)
    }

    /// Puts it in `uses`, in place of any that the same agent ends sooner.
    #[inline(always)]
    fn record(self, uses: &mut Vec<Self>) {
        match uses.iter_mut().find(|earlier| earlier.end.0 == self.end.0) {
            Some(earlier) => *earlier = self,
            None => uses.push(self),
        }
    }

    /// In words for a report on `thread`, that it is not over.
    #[cold]
    fn unawaited(&self, thread: Thread) -> String {
        let missing = if self.kind.is_asynchronous() { "wait for" } else { "barrier since" };
        format!("with no {missing} the {} by {}", self.kind.name(), self.origin.seen_from(thread))
    }
}

/// What a cluster has in flight.
pub struct Hopper {
    barriers: Vec<Barrier>,
    blocks: Vec<Block>,
}

struct Block {
    /// Only whole ones.
    warpgroups: Vec<Warpgroup>,
    /// For each thread, whether it has waited for the previous kernel.
    may_use_global: Vec<bool>,
    /// The last use of its shared memory by each agent that is not one of its threads. It must outlive those.
    visits: Vec<Use>,
}

impl Hopper {
    pub fn new(launch: Launch) -> Self {
        let block = |_| Block {
            warpgroups: (0..launch.grid.threads / WARPGROUP).map(|_| Warpgroup::default()).collect(),
            may_use_global: vec![false; launch.grid.threads as usize],
            visits: Vec::new(),
        };
        Self { barriers: Vec::new(), blocks: (0..launch.cluster).map(block).collect() }
    }

    pub fn expect_previous_kernel_ended(&self, Origin { thread, site }: Origin) {
        if !self.blocks[thread.block as usize % self.blocks.len()].may_use_global[thread.index as usize] {
            fault(format_args!("race: global memory, with no wait_for_previous_kernel, is used"), site);
        }
    }

    /// Checks that nothing is left half done. `known` gives what a block's warps know between them, by its rank.
    pub fn end(&self, first_block: u32, known: impl Fn(u32) -> Knowledge) -> Result<(), Fault> {
        for (rank, Block { warpgroups, visits, .. }) in (0..).zip(&self.blocks) {
            warpgroups.iter().try_for_each(Warpgroup::end)?;
            let (block, known) = (first_block + rank, known(rank));
            if let Some(Use { kind, origin, .. }) = visits.iter().find(|visit| !known.has(visit.end)) {
                let cause =
                    format!("block {block} ends with no wait for the {} at {}", kind.name(), origin.site);
                return Err(Fault { thread: origin.thread, cause });
            }
        }
        Ok(())
    }

    fn warpgroup(&mut self, thread: Thread) -> Result<&mut Warpgroup, String> {
        let rank = thread.block as usize % self.blocks.len();
        let warpgroup = self.blocks[rank].warpgroups.get_mut((thread.index / WARPGROUP) as usize);
        warpgroup
            .ok_or_else(|| format!("this warpgroup has fewer than {WARPGROUP} threads, for the instruction"))
    }

    /// The index of the barrier at `address` in block `rank`.
    fn barrier(&self, clock: &Clock, rank: u32, address: u32, user: Origin) -> Result<usize, String> {
        if rank as usize >= self.blocks.len() {
            return Err(format!(
                "a cluster of {} has no block {rank}, for the instruction",
                self.blocks.len()
            ));
        }
        barrier::find(&self.barriers, clock, (rank, address), user)
    }
}

impl Cluster {
    /// Runs an instruction, whose error ends the launch.
    fn execute<R>(
        &self,
        site: Site,
        instruction: impl FnOnce(&mut Hopper, &mut Clock, Origin) -> Result<R, String>,
    ) -> R {
        let outcome = match &self.hopper {
            Some(hopper) => {
                instruction(&mut hopper.borrow_mut(), &mut self.clock.borrow_mut(), self.origin(site))
            }
            None => Err("the kernel is not in the hopper module, but has one of its instructions".into()),
        };
        outcome.unwrap_or_else(|cause| fault(format_args!("{cause}"), site))
    }

    fn with_barrier<R>(&self, phase: Phase, look: impl FnOnce(&Barrier) -> R) -> R {
        look(&self.hopper.as_ref().expect("a phase is of a barrier").borrow().barriers[phase.barrier])
    }

    pub fn has_ended(&self, phase: Phase) -> bool {
        self.with_barrier(phase, |barrier| barrier.has_ended(phase.parity))
    }

    pub fn lack(&self, phase: Phase) -> Lack {
        self.with_barrier(phase, |barrier| barrier.lack)
    }
}

impl HopperHooks for Cluster {
    fn meet_cluster(&self, site: Site) {
        self.execute(site, |_, _, _| Ok(()));
        self.stop(Stop::ClusterBarrier(site));
    }

    fn wait_for_previous_kernel(&self, site: Site) {
        self.execute(site, |hopper, _, origin| {
            hopper.blocks[self.rank() as usize].may_use_global[origin.thread.index as usize] = true;
            Ok(())
        });
    }

    fn publish_shared(&self, site: Site) {
        self.execute(site, |_, clock, origin| {
            self.block().shared.publish(origin.thread.index, clock.now());
            Ok(())
        });
    }

    fn init_barrier(&self, address: u32, arrivals: u32, site: Site) {
        self.execute(site, |Hopper { barriers, .. }, clock, origin| {
            let (place, init) = ((self.rank(), address), Use { kind: Kind::Init, origin, end: clock.now() });
            if let Some(barrier) = barriers.iter().find(|barrier| barrier.place == place) {
                let first = barrier.init.origin.seen_from(origin.thread);
                return Err(format!("{barrier} was initialised by {first}, and is so again"));
            }
            barriers.push(Barrier::new(barriers.len(), place, arrivals, init)?);
            Ok(())
        });
    }

    fn arrive(&self, address: u32, rank: Option<u32>, bytes: u32, site: Site) {
        self.execute(site, |hopper, clock, origin| {
            let rank = rank.unwrap_or(self.rank());
            let barrier = hopper.barrier(clock, rank, address, origin)?;
            if rank != self.rank() {
                Use { kind: Kind::Arrival, origin, end: clock.now() }
                    .record(&mut hopper.blocks[rank as usize].visits);
            }
            hopper.barriers[barrier].arrive(clock, bytes)
        });
    }

    fn wait_for_phase(&self, address: u32, parity: u32, site: Site) {
        let phase = self.execute(site, |hopper, clock, origin| match parity {
            0 | 1 => Ok(Phase { barrier: hopper.barrier(clock, self.rank(), address, origin)?, parity }),
            _ => Err(format!("a parity is 0 or 1, but is {parity}")),
        });
        if !self.has_ended(phase) {
            self.stop(Stop::Phase(phase, site));
        }
        self.with_barrier(phase, |barrier| barrier.pass(&mut self.clock.borrow_mut()));
    }

    fn read_for_copy(&self, address: usize, bytes: u32, site: Site) {
        self.note_global(Access::Read, address, bytes, site);
    }

    fn copy_box(&self, BoxCopy { to, rows, barrier, blocks }: BoxCopy, site: Site) {
        self.execute(site, |hopper, clock, origin| {
            let (blocks, bytes) = (blocks.unwrap_or(1 << self.rank()), size_of_val(rows) as u32);
            (0..u16::BITS).filter(|rank| blocks >> rank & 1 == 1).try_for_each(|rank| {
                let barrier = hopper.barrier(clock, rank, barrier, origin)?;
                let (barrier, shared) = (&mut hopper.barriers[barrier], &self.blocks[rank as usize].shared);
                let this = Use { kind: Kind::Copy, origin, end: barrier.current_phase() };
                shared.note_rows(clock, to..to + bytes, this).map_err(|race| match rank == self.rank() {
                    true => race,
                    false => format!("in block {}, {race}", origin.thread.block - self.rank() + rank),
                })?;
                let targets = &shared.packets()[to as usize / 16..];
                targets.iter().zip(rows.as_flattened()).for_each(|(target, &packet)| target.set(packet));
                this.record(&mut hopper.blocks[rank as usize].visits);
                barrier.deliver(clock, bytes)
            })
        });
    }

    fn meet_warpgroup(&self, instruction: WarpgroupInstruction, a: [u32; 4], site: Site) {
        self.execute(site, |hopper, clock, origin| {
            let warpgroup = hopper.warpgroup(origin.thread)?;
            if let Some(started) = warpgroup.reach(clock, &self.block().shared, origin, instruction, a)? {
                started.record(&mut hopper.blocks[self.rank() as usize].visits);
            }
            Ok(())
        });
        self.stop(Stop::Collective(&WARPGROUP_INSTRUCTION, site));
    }

    fn hand_over(&self, sums: &[Fragment], site: Site) -> Ticket {
        self.execute(site, |hopper, _, Origin { thread, .. }| {
            Ok(hopper.warpgroup(thread)?.hand_over(thread, sums))
        })
    }

    fn take_back(&self, ticket: Ticket, sums: &mut [Fragment], site: Site) {
        self.execute(site, |hopper, clock, Origin { thread, .. }| {
            hopper.warpgroup(thread)?.take_back(clock, thread, ticket, sums)
        });
    }
}
