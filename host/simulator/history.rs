//! How races between a block's threads are found, in either kind of memory.
//!
//! Memory remembers who used it, as stamps of the [`Clock`]. A race is thus found whichever of its two
//! threads runs first.

use super::clock::Clock;
use gpu::arch::simulated::Access;

/// For each kind of access to one place in memory, the stamp that a later access could race with.
#[derive(Clone, Copy, Default)]
pub struct History([u32; 3]);

impl History {
    /// Notes an access by `thread`, or gives the kind of the earlier one that it races with.
    #[inline(always)]
    pub fn note(&mut self, clock: &Clock, thread: u32, access: Access) -> Result<(), Access> {
        let mine = clock.stamp(thread);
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
        let stamp = &mut self.0[access as usize];
        *stamp = if clock.races(*stamp, mine) { clock.merged(*stamp) } else { mine };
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
