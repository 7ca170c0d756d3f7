//! What comes before what, among the warps of a cluster.
//!
//! Time moves on with each barrier and each change of warp. A *stamp* is a time and a lane, so its age
//! tells whether a barrier lies between that access and this one. That is enough until Hopper, whose
//! `mbarrier` orders some warps and not others. There each warp also keeps a vector clock, its [`Knowledge`].

use gpu::arch::WARP;
use std::ops::Range;

/// In place of a lane in a stamp: more than one.
const SEVERAL_LANES: u32 = WARP;
/// From one time to the next.
const TICK: u32 = SEVERAL_LANES + 1;

/// Something that makes progress of its own. Warps and barriers are numbered across the cluster.
#[derive(Clone, Copy, PartialEq)]
pub enum Agent {
    /// It counts in time.
    Warp(u32),
    /// Those of one warp, which count in groups of multiplications.
    TensorCores(u32),
    /// An `mbarrier`, which counts in phases.
    Barrier(u32),
}

impl Agent {
    #[inline(always)]
    fn index(self) -> usize {
        match self {
            Self::Warp(number) => 3 * number as usize,
            Self::TensorCores(number) => 3 * number as usize + 1,
            Self::Barrier(number) => 3 * number as usize + 2,
        }
    }
}

/// A point in an agent's progress.
#[derive(Clone, Copy)]
pub struct Moment(pub Agent, pub u32);

/// For each agent, the first of its moments that is not known to be over.
#[derive(Clone, Default)]
pub struct Knowledge(Vec<u32>);

impl Knowledge {
    #[inline(always)]
    pub fn has(&self, Moment(agent, count): Moment) -> bool {
        agent.index() < self.0.len() && self.0[agent.index()] > count
    }

    /// Learns that `moment` is over, like those before it.
    pub fn add(&mut self, Moment(agent, count): Moment) {
        self.0.resize(self.0.len().max(agent.index() + 1), 0);
        self.0[agent.index()] = self.0[agent.index()].max(count + 1);
    }

    pub fn join(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(mine, &theirs)| *mine = theirs.max(*mine));
    }
}

/// The time, as the running warp sees it.
#[derive(Default)]
pub struct Clock {
    /// The running warp.
    warp: u32,
    /// When it last passed a barrier of its block.
    barrier: u32,
    /// When its turn began.
    turn: u32,
    /// Later than `turn` if its lanes have synchronised since.
    now: u32,
    /// `barrier`, for each warp.
    barriers: Vec<u32>,
    /// `None` unless the kernel is Hopper's.
    vectors: Option<VectorClocks>,
}

#[derive(Default)]
struct VectorClocks {
    /// What each warp knows.
    known: Vec<Knowledge>,
    /// The warp that ran at each time, up to now.
    runners: Vec<u8>,
}

impl Clock {
    pub fn new(warps: u32, hopper: bool) -> Self {
        Self { barriers: vec![0; warps as usize], vectors: hopper.then(Default::default), ..Self::default() }
    }

    /// Returns whether time has started again from zero, for which every stamp must be wiped.
    pub fn start_cluster(&mut self) -> bool {
        let ran_out = self.now > u32::MAX / 2;
        self.now = if ran_out { 0 } else { self.now } + TICK;
        self.barriers.fill(self.now);
        if let Some(vectors) = &mut self.vectors {
            *vectors =
                VectorClocks { known: vec![Knowledge::default(); self.barriers.len()], runners: vec![] };
        }
        ran_out
    }

    pub fn start_turn(&mut self, warp: u32) {
        (self.warp, self.barrier) = (warp, self.barriers[warp as usize]);
        self.tick();
        self.turn = self.now;
    }

    /// The running warp's lanes have synchronised.
    pub fn sync_warp(&mut self) {
        let end = self.end_of_now();
        if let Some(vectors) = &mut self.vectors {
            vectors.known[self.warp as usize].add(end);
        }
        self.tick();
    }

    /// All of `warps` have met at a barrier.
    pub fn sync(&mut self, warps: Range<u32>) {
        let (mut all, Moment(_, end)) = (self.known_to_any(warps.clone()), self.end_of_now());
        let indices = warps.start as usize..warps.end as usize;
        if let Some(vectors) = &mut self.vectors {
            warps.for_each(|warp| all.add(Moment(Agent::Warp(warp), end)));
            vectors.known[indices.clone()].fill(all);
        }
        self.barriers[indices].fill(self.now + TICK);
    }

    /// Adds to `knowledge` all that the running warp knows, and all that it has done so far.
    pub fn release(&mut self, knowledge: &mut Knowledge) {
        knowledge.join(self.known());
        knowledge.add(self.end_of_now());
        self.start_turn(self.warp);
    }

    /// What the running warp knows, in a kernel of Hopper's.
    #[inline(always)]
    pub fn known(&self) -> &Knowledge {
        &self.vectors.as_ref().expect("the kernel is Hopper's").known[self.warp as usize]
    }

    pub fn known_mut(&mut self) -> &mut Knowledge {
        &mut self.vectors.as_mut().expect("the kernel is Hopper's").known[self.warp as usize]
    }

    pub fn known_to_any(&self, warps: Range<u32>) -> Knowledge {
        let mut all = Knowledge::default();
        if let Some(vectors) = &self.vectors {
            warps.for_each(|warp| all.join(&vectors.known[warp as usize]));
        }
        all
    }

    pub fn warp(&self) -> u32 {
        self.warp
    }

    pub fn now(&self) -> Moment {
        Moment(Agent::Warp(self.warp), self.now)
    }

    /// The stamp for an access by `thread`, now.
    #[inline(always)]
    pub fn stamp(&self, thread: u32) -> u32 {
        self.now + thread % WARP
    }

    /// Whether nothing orders the accesses with these two stamps.
    #[inline(always)]
    pub fn races(&self, earlier: u32, mine: u32) -> bool {
        if earlier >= self.now {
            return earlier != mine;
        }
        earlier >= self.barrier
            && earlier < self.turn
            && (self.vectors.is_none() || !self.follows(earlier, mine))
    }

    /// One stamp to stand for `earlier` and for an access now that races with it. Another warp's stays as
    /// it is, as it races with more.
    #[inline(always)]
    pub fn merged(&self, earlier: u32) -> u32 {
        if earlier >= self.now { self.now + SEVERAL_LANES } else { earlier }
    }

    /// Whether an access of an earlier turn was this thread's own, or is known to be over.
    fn follows(&self, earlier: u32, mine: u32) -> bool {
        let VectorClocks { runners, .. } = self.vectors.as_ref().expect("the kernel is Hopper's");
        let age = (self.now / TICK - earlier / TICK) as usize;
        let warp = u32::from(runners[runners.len() - 1 - age]);
        (warp == self.warp && earlier % TICK == mine % TICK)
            || self.known().has(Moment(Agent::Warp(warp), earlier))
    }

    fn end_of_now(&self) -> Moment {
        Moment(Agent::Warp(self.warp), self.now + SEVERAL_LANES)
    }

    fn tick(&mut self) {
        self.now += TICK;
        if let Some(vectors) = &mut self.vectors {
            vectors.runners.push(self.warp as u8);
        }
    }
}
