//! `mbarrier`: a barrier in shared memory that counts both arrivals and copied bytes.

use crate::view::Shared;

/// A phase of the barrier ends once all its arrivals and all its expected bytes are in.
#[derive(Clone, Copy)]
pub struct Barrier(pub Shared<u64>);

impl Barrier {
    /// Sets the arrivals that each phase needs. Synchronise the cluster before using the barrier.
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    pub fn init(self, arrivals: u32) {
        ptx!(
            "mbarrier.init.shared::cta.b64 [{}], {};",
            "fence.mbarrier_init.release.cluster;",
            in(reg32) self.0.address(), in(reg32) arrivals,
        );
        simulate!(init_barrier(self, arrivals));
    }

    /// Arrives.
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    pub fn arrive(self) {
        ptx!("mbarrier.arrive.shared::cta.b64 _, [{}];", in(reg32) self.0.address());
        simulate!(arrive(self, None, 0));
    }

    /// Arrives if `condition` holds. A branch around [`Self::arrive`] can make ptxas doubt that a warp's lanes
    /// stay together, and then it keeps nothing in uniform registers.
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    pub fn arrive_if(self, condition: bool) {
        ptx!(
            "{{ .reg .pred p; setp.ne.u32 p, {1}, 0; @p mbarrier.arrive.shared::cta.b64 _, [{0}]; }}",
            in(reg32) self.0.address(), in(reg32) condition as u32,
        );
        if condition {
            simulate!(arrive(self, None, 0));
        }
    }

    /// Arrives, and holds the phase open until `bytes` more have been copied in.
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    pub fn expect(self, bytes: u32) {
        ptx!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};", in(reg32) self.0.address(), in(reg32) bytes);
        simulate!(arrive(self, None, bytes));
    }

    /// Arrives at this barrier's twin in block `rank` of the cluster.
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    pub fn arrive_at(self, rank: u32) {
        ptx!(
            "mapa.shared::cluster.u32 {0}, {0}, {1};",
            "mbarrier.arrive.shared::cluster.b64 _, [{0}];",
            inout(reg32) self.0.address() => _, in(reg32) rank,
        );
        simulate!(arrive(self, Some(rank), 0));
    }

    /// Waits for the end of the phase with this parity. On a new barrier, parity 1 has already ended.
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    pub fn wait(self, parity: u32) {
        #[cfg(target_os = "cuda")]
        while !self.try_wait(parity) {}
        simulate!(wait_for_phase(self, parity));
    }

    #[cfg(target_os = "cuda")]
    #[inline(always)]
    fn try_wait(self, parity: u32) -> bool {
        let done: u32;
        ptx!(
            "{{ .reg .pred p;",
            "mbarrier.try_wait.parity.shared::cta.b64 p, [{1}], {2};",
            "selp.u32 {0}, 1, 0, p; }}",
            out(reg32) done, in(reg32) self.0.address(), in(reg32) parity,
        );
        done != 0
    }
}
