//! The `mbarrier`s of a cluster: their counts, and the knowledge that they pass on.

use super::Use;
use crate::simulator::clock::{Agent, Clock, Knowledge, Moment};
use crate::simulator::{Origin, counted};
use std::fmt;

/// The most that either of a barrier's counts can hold.
const MAX_COUNT: u32 = (1 << 20) - 1;

/// What a thread waits for: the end of a phase with this parity.
#[derive(Clone, Copy)]
pub struct Phase {
    pub barrier: usize,
    pub parity: u32,
}

/// What a barrier's current phase still needs.
#[derive(Clone, Copy)]
pub struct Lack {
    arrivals: u32,
    /// Negative if bytes came before they were expected.
    pub bytes: i64,
}

impl fmt::Display for Lack {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (arrivals, bytes) = (counted(self.arrivals.into(), "arrival"), self.bytes.unsigned_abs());
        match self.bytes {
            0 => write!(f, "lacks {arrivals}"),
            1.. => write!(f, "lacks {arrivals} and {bytes} bytes"),
            _ => write!(f, "lacks {arrivals}, and has had {bytes} bytes more than it expects"),
        }
    }
}

pub struct Barrier {
    /// Its block's rank, and its address there.
    pub place: (u32, u32),
    pub init: Use,
    agent: Agent,
    arrivals_a_phase: u32,
    /// How many phases have ended.
    phases: u32,
    pub lack: Lack,
    /// What those that took part in any phase so far knew.
    gathered: Knowledge,
    /// The same, as it was when the last phase ended.
    released: Knowledge,
}

impl Barrier {
    pub fn new(number: usize, place: (u32, u32), arrivals: u32, init: Use) -> Result<Self, String> {
        if !(1..=MAX_COUNT).contains(&arrivals) {
            return Err(format!("an mbarrier takes 1 to {MAX_COUNT} arrivals, and is given {arrivals}"));
        }
        let (agent, lack) = (Agent::Barrier(number as u32), Lack { arrivals, bytes: 0 });
        let (gathered, released) = Default::default();
        Ok(Self { place, init, agent, arrivals_a_phase: arrivals, phases: 0, lack, gathered, released })
    }

    pub fn current_phase(&self) -> Moment {
        Moment(self.agent, self.phases)
    }

    pub fn has_ended(&self, parity: u32) -> bool {
        self.phases % 2 != parity
    }

    /// The running warp has waited for the last phase.
    pub fn pass(&self, clock: &mut Clock) {
        if !self.last_phase_is_known(clock) {
            clock.known_mut().join(&self.released);
        }
    }

    /// Expects `bytes` more, and arrives.
    pub fn arrive(&mut self, clock: &mut Clock, bytes: u32) -> Result<(), String> {
        let Some(arrivals) = self.lack.arrivals.checked_sub(1) else {
            return Err(format!(
                "{self} has had all {} arrivals of its phase, and gets one more",
                self.arrivals_a_phase
            ));
        };
        self.count(clock, Lack { arrivals, bytes: self.lack.bytes + i64::from(bytes) })
    }

    /// A copy has brought `bytes`.
    pub fn deliver(&mut self, clock: &mut Clock, bytes: u32) -> Result<(), String> {
        self.count(clock, Lack { bytes: self.lack.bytes - i64::from(bytes), ..self.lack })
    }

    fn count(&mut self, clock: &mut Clock, lack: Lack) -> Result<(), String> {
        // Otherwise timing would decide which phase this counts towards.
        if !self.last_phase_is_known(clock) {
            return Err(format!("race: {self}, with no wait for its last phase, is used for the next"));
        }
        if lack.bytes.unsigned_abs() > MAX_COUNT.into() {
            return Err(format!("{self} can count {MAX_COUNT} bytes, and is given more"));
        }
        clock.release(&mut self.gathered);
        self.lack = lack;
        if lack.arrivals == 0 && lack.bytes == 0 {
            self.gathered.add(Moment(self.agent, self.phases));
            self.released.clone_from(&self.gathered);
            (self.phases, self.lack.arrivals) = (self.phases + 1, self.arrivals_a_phase);
        }
        Ok(())
    }

    fn last_phase_is_known(&self, clock: &Clock) -> bool {
        self.phases.checked_sub(1).is_none_or(|last| clock.known().has(Moment(self.agent, last)))
    }
}

impl fmt::Display for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the mbarrier at shared byte {}", self.place.1)
    }
}

/// The index of the barrier at `place`, whose set-up must be known to `user`.
pub fn find(barriers: &[Barrier], clock: &Clock, place: (u32, u32), user: Origin) -> Result<usize, String> {
    let Some(index) = barriers.iter().position(|barrier| barrier.place == place) else {
        return Err(format!("the mbarrier at shared byte {} is used before it is initialised", place.1));
    };
    let barrier = &barriers[index];
    if !barrier.init.is_over(clock, user.thread) {
        return Err(format!("race: {barrier}, {}, is used", barrier.init.unawaited(user.thread)));
    }
    Ok(index)
}
