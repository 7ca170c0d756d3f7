//! The instructions of `arch/hopper/` as the CPU plays them. Their full contracts are there.

mod tma;
mod wgmma;

pub(crate) use tma::{load_box, load_taps};
pub use tma::{BoxCopy, Tensor, TileRow};
pub(crate) use wgmma::{
    begin_multiplies, commit_multiplies, multiply, multiply_fragment, pin, set_registers, unset,
    wait_multiplies, Numbers,
};
pub use wgmma::{Fragment, Multiplication, Ticket, WarpgroupInstruction};

use super::{hooks, Site};
use crate::arch::hopper::Barrier;
use std::panic::Location;

/// The bytes in a row of a tile, within which the swizzle moves its packets.
pub const ROW_BYTES: u32 = 128;

/// What a cluster does for its running thread. A `u32` address is in the shared state space.
pub trait HopperHooks {
    /// Returns when every thread of the cluster has called it.
    fn meet_cluster(&self, site: Site);
    /// Lets this thread use global memory from now on.
    fn wait_for_previous_kernel(&self, site: Site);
    /// Lets wgmma read what this thread has written to shared memory.
    fn publish_shared(&self, site: Site);

    /// Makes an `mbarrier` whose phases each need so many arrivals.
    fn init_barrier(&self, address: u32, arrivals: u32, site: Site);
    /// Expects `bytes` more at the barrier of block `rank`, or of this one, and arrives there.
    fn arrive(&self, address: u32, rank: Option<u32>, bytes: u32, site: Site);
    /// Returns when the barrier's current phase does not have this parity.
    fn wait_for_phase(&self, address: u32, parity: u32, site: Site);

    /// Notes that TMA reads global memory that is in bounds, to find races.
    fn read_for_copy(&self, address: usize, bytes: u32, site: Site);
    /// Starts a TMA copy to an address that is in bounds.
    fn copy_box(&self, copy: BoxCopy, site: Site);

    /// Returns when every lane of the warp has called it. `a` is this lane's part of a left operand.
    fn meet_warpgroup(&self, instruction: WarpgroupInstruction, a: [u32; 4], site: Site);
    /// Hands this lane's sums to the tensor cores, for the multiplication that follows.
    fn hand_over(&self, sums: &[Fragment], site: Site) -> Ticket;
    /// Takes them back, once they have been waited for.
    fn take_back(&self, ticket: Ticket, sums: &mut [Fragment], site: Site);
}

/// The 128-byte swizzle, which the hardware applies to an address: bits 7 to 9 flip bits 4 to 6.
#[inline]
fn swizzle(address: u32) -> u32 {
    address ^ (address >> 3 & 0x70)
}

/// Checks the barrier's bounds and alignment.
#[track_caller]
fn address_of(barrier: Barrier) -> u32 {
    barrier.0.pointer::<u64>(0);
    barrier.0.address()
}

#[track_caller]
pub(crate) fn sync_cluster() {
    hooks().hopper().meet_cluster(Location::caller());
}

#[track_caller]
pub(crate) fn wait_for_previous_kernel() {
    hooks().hopper().wait_for_previous_kernel(Location::caller());
}

#[track_caller]
pub(crate) fn publish_shared() {
    hooks().hopper().publish_shared(Location::caller());
}

#[track_caller]
pub(crate) fn init_barrier(barrier: Barrier, arrivals: u32) {
    hooks().hopper().init_barrier(address_of(barrier), arrivals, Location::caller());
}

#[track_caller]
pub(crate) fn arrive(barrier: Barrier, rank: Option<u32>, bytes: u32) {
    hooks().hopper().arrive(address_of(barrier), rank, bytes, Location::caller());
}

#[track_caller]
pub(crate) fn wait_for_phase(barrier: Barrier, parity: u32) {
    hooks().hopper().wait_for_phase(address_of(barrier), parity, Location::caller());
}
