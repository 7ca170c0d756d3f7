//! How races between a block's threads are found, in either kind of memory.
//!
//! Memory remembers who used it, as a *stamp*: a time and a lane. Time moves on with each barrier and
//! each change of warp, so a stamp's age tells whether a barrier lies between that access and this one.
//! A race is thus found whichever of its two threads runs first.

use gpu::arch::WARP;
use gpu::arch::simulated::Access;

/// In place of a lane in a stamp: more than one.
const SEVERAL_LANES: u32 = WARP;
/// From one time to the next.
const TICK: u32 = SEVERAL_LANES + 1;

/// The first stamps since three events.
#[derive(Clone, Copy, Default)]
pub struct Clock {
    barrier: u32,
    warp_switch: u32,
    /// The latest of the three, so it is also the time now.
    warp_barrier: u32,
}

impl Clock {
    pub fn after_barrier(self) -> Self {
        let now = self.warp_barrier + TICK;
        Self { barrier: now, warp_switch: now, warp_barrier: now }
    }

    pub fn after_warp_switch(self) -> Self {
        let now = self.warp_barrier + TICK;
        Self { warp_switch: now, warp_barrier: now, ..self }
    }

    pub fn after_warp_barrier(self) -> Self {
        Self { warp_barrier: self.warp_barrier + TICK, ..self }
    }

    /// Whether it should start again from zero, for which every stamp must be wiped.
    pub fn is_running_out(self) -> bool {
        self.warp_barrier > u32::MAX / 2
    }

    #[inline(always)]
    fn races(self, earlier: u32, mine: u32) -> bool {
        let other_warp = earlier >= self.barrier && earlier < self.warp_switch;
        other_warp || (earlier >= self.warp_barrier && earlier != mine)
    }
}

/// For each kind of access to one place in memory, the stamp that a later access could race with.
#[derive(Clone, Copy, Default)]
pub struct History([u32; 3]);

impl History {
    /// Notes an access by `thread`, or gives the kind of the earlier one that it races with.
    #[inline(always)]
    pub fn note(&mut self, clock: Clock, thread: u32, access: Access) -> Result<(), Access> {
        let mine = clock.warp_barrier + thread % WARP;
        // Written out, as a loop here slows the whole simulator down in a debug build.
        if clock.races(self.0[Access::Write as usize], mine) {
            return Err(Access::Write);
        }
        if access != Access::Read && clock.races(self.0[Access::Read as usize], mine) {
            return Err(Access::Read);
        }
        if access != Access::Atomic && clock.races(self.0[Access::Atomic as usize], mine) {
            return Err(Access::Atomic);
        }
        // Another warp's stamp stays, as it races with everything until the next barrier.
        let stamp = &mut self.0[access as usize];
        if !clock.races(*stamp, mine) {
            *stamp = mine;
        } else if *stamp >= clock.warp_barrier {
            *stamp = clock.warp_barrier + SEVERAL_LANES;
        }
        Ok(())
    }
}

/// A race in words: `byte` has an access of kind `this`, and `rival` made one of kind `earlier`.
#[cold]
pub fn describe(byte: std::fmt::Arguments, this: Access, rival: &str, earlier: Access) -> String {
    let this = ["read", "written", "changed atomically"][this as usize];
    let earlier = ["read it", "wrote it", "changed it atomically"][earlier as usize];
    format!("race: {byte}, with no barrier since {rival} {earlier}, is {this}")
}
