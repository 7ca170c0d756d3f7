//! The ring of stages between the producer and the consumers.
//!
//! A stage holds one step of `a` and of `b`, and has two barriers. *Full* opens when TMA has delivered
//! all its bytes, and *empty* when every consumer warp of the cluster has finished reading.

use super::{Shape, STEP};
use crate::arch::hopper::{sync_cluster, Barrier};
use crate::arch::{lane, sync_block};
use crate::element::Half;
use crate::view::Shared;

/// One thread's position in the ring.
#[derive(Clone, Copy)]
pub struct Ring {
    shape: Shape,
    memory: Shared<Half>,
    stage: u32,
    /// Flips on each lap, like the phase of each barrier.
    parity: u32,
}

impl Ring {
    /// The f16 values of shared memory that it needs: the stages, then 16 bytes of barriers for each.
    pub const fn shared_len(shape: Shape) -> u32 {
        shape.stages * (Self::stage_len(shape) + 8)
    }

    const fn stage_len(shape: Shape) -> u32 {
        (shape.rows + shape.columns) * STEP
    }

    #[inline(always)]
    pub fn new(shape: Shape, memory: Shared<Half>) -> Self {
        Self { shape, memory, stage: 0, parity: 0 }
    }

    /// Sets up the barriers. One thread calls it, before [`Ring::sync`].
    #[inline(always)]
    pub fn init(self, arrivals_to_fill: u32) {
        for stage in 0..self.shape.stages {
            self.full(stage).init(arrivals_to_fill);
            self.empty(stage).init(self.shape.consumer_warps() * self.shape.cluster);
        }
    }

    /// Waits for every thread that uses these barriers.
    #[inline(always)]
    pub fn sync(self) {
        if self.shape.cluster > 1 {
            sync_cluster();
        } else {
            sync_block();
        }
    }

    /// This stage's rows of `a`.
    #[inline(always)]
    pub fn a(self) -> Shared<Half> {
        self.memory.at(self.stage * Self::stage_len(self.shape))
    }

    /// This stage's rows of `b`.
    #[inline(always)]
    pub fn b(self) -> Shared<Half> {
        self.a().at(self.shape.rows * STEP)
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        self.stage += 1;
        if self.stage == self.shape.stages {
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
        let empty = self.empty(if self.stage == 0 { self.shape.stages } else { self.stage } - 1);
        if lane() < self.shape.cluster {
            if self.shape.cluster > 1 {
                empty.arrive_at(lane());
            } else {
                empty.arrive();
            }
        }
    }

    #[inline(always)]
    fn full(self, stage: u32) -> Barrier {
        Barrier(self.memory.at(self.shape.stages * Self::stage_len(self.shape)).cast().at(2 * stage))
    }

    #[inline(always)]
    fn empty(self, stage: u32) -> Barrier {
        Barrier(self.full(stage).0.at(1))
    }
}
