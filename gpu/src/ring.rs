//! A ring of stages in shared memory, between the warps that load and those that multiply.
//!
//! A stage holds the operands of one step, and has two barriers. *Full* opens when the producer has
//! delivered them, and *empty* when every consumer warp of the cluster has finished reading.

use crate::arch::hopper::{sync_cluster, Barrier};
use crate::arch::{lane, sync_block};
use crate::element::Half;
use crate::view::Shared;

/// How a ring is laid out.
#[derive(Clone, Copy)]
pub struct Layout {
    /// Stages in the ring.
    pub stages: u32,
    /// The f16 values in a stage.
    pub stage_len: u32,
    /// The blocks whose producers fill each other's stages.
    pub cluster: u32,
}

impl Layout {
    /// The f16 values of shared memory that it needs: the stages, then 16 bytes of barriers for each.
    pub const fn shared_len(self) -> u32 {
        self.stages * (self.stage_len + 8)
    }
}

/// One thread's position in the ring.
#[derive(Clone, Copy)]
pub struct Ring {
    layout: Layout,
    memory: Shared<Half>,
    stage: u32,
    /// Flips on each lap, like the phase of each barrier.
    parity: u32,
}

impl Ring {
    #[inline(always)]
    pub fn new(layout: Layout, memory: Shared<Half>) -> Self {
        Self { layout, memory, stage: 0, parity: 0 }
    }

    /// Sets up the barriers. One thread calls it, before [`Ring::sync`].
    #[inline(always)]
    pub fn init(self, arrivals_to_fill: u32, consumer_warps: u32) {
        for stage in 0..self.layout.stages {
            self.full(stage).init(arrivals_to_fill);
            self.empty(stage).init(consumer_warps * self.layout.cluster);
        }
    }

    /// Waits for every thread that uses these barriers.
    #[inline(always)]
    pub fn sync(self) {
        if self.layout.cluster > 1 {
            sync_cluster();
        } else {
            sync_block();
        }
    }

    /// This stage's number.
    #[inline(always)]
    pub fn stage(self) -> u32 {
        self.stage
    }

    /// This stage's memory.
    #[inline(always)]
    pub fn operands(self) -> Shared<Half> {
        self.memory.at(self.stage * self.layout.stage_len)
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        self.stage += 1;
        if self.stage == self.layout.stages {
            (self.stage, self.parity) = (0, self.parity ^ 1);
        }
    }

    /// For the producer: waits until this stage is empty, and returns the barrier for its copies.
    #[inline(always)]
    pub fn wait_until_empty(self) -> Barrier {
        self.empty(self.stage).wait(self.parity ^ 1);
        self.full(self.stage)
    }

    /// For a consumer: waits until this stage's copies have arrived.
    #[inline(always)]
    pub fn wait_until_full(self) {
        self.full(self.stage).wait(self.parity);
    }

    /// For a consumer warp: tells every producer of the cluster that it is done with the stage before.
    #[inline(always)]
    pub fn release_previous(self) {
        let empty = self.empty(if self.stage == 0 { self.layout.stages } else { self.stage } - 1);
        if self.layout.cluster == 1 {
            empty.arrive_if(lane() == 0);
        } else if lane() < self.layout.cluster {
            empty.arrive_at(lane());
        }
    }

    #[inline(always)]
    fn full(self, stage: u32) -> Barrier {
        Barrier(self.memory.at(self.layout.stages * self.layout.stage_len).cast().at(2 * stage))
    }

    #[inline(always)]
    fn empty(self, stage: u32) -> Barrier {
        Barrier(self.full(stage).0.at(1))
    }
}
