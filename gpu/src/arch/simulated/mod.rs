//! The hardware as the CPU plays it.
//!
//! [`instructions`] says what each instruction computes. Whatever involves other threads goes through
//! the [`Hooks`] of the running block, which the host's simulator provides.

mod fp8;
mod half;
pub mod hopper;
pub mod instructions;
mod warp;

use crate::element::Packet;
use crate::view::Space;
use std::alloc::Layout;
use std::cell::Cell;
use std::mem::{align_of, size_of};
use std::panic::Location;

/// Where in a kernel's source something happened.
pub type Site = &'static Location<'static>;

/// The registers that one lane brings to a warp-wide instruction, and then takes away.
pub type Operands = [u32; 10];

/// An instruction that all 32 lanes of a warp execute together.
pub struct Collective {
    /// What a report calls the instruction.
    pub name: &'static str,
    /// Whether it makes the lanes' writes visible to each other.
    pub orders_memory: bool,
    /// Replaces every lane's operands by its results.
    pub apply: fn(&mut [Operands; 32]),
}

/// Who the running thread is.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// `threadIdx.x`
    pub thread: u32,
    /// `blockIdx.x`
    pub block: u32,
    /// `blockDim.x`
    pub block_size: u32,
    /// `gridDim.x`
    pub grid_size: u32,
}

/// What an access does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// A load.
    Read,
    /// A store.
    Write,
    /// A load and a store in one step. Atomics do not race with each other.
    Atomic,
}

/// What a block does for its running thread. A `u32` address is in the shared state space.
pub trait Hooks {
    /// Who is running.
    fn identity(&self) -> Identity;
    /// Returns when every thread of the block has called it.
    fn meet_block(&self, site: Site);
    /// Returns this lane's results, when every lane of the warp has called it.
    fn meet_warp(&self, instruction: &'static Collective, operands: Operands, site: Site) -> Operands;

    /// The start of shared memory, and how many bytes from there are dynamic.
    fn shared_memory(&self) -> (*mut u8, u32);
    /// The address of a static array, which is placed when the first thread asks for it.
    fn declare_shared(&self, declaration: &'static u8, bytes: u32, site: Site) -> u32;
    /// Notes an access to shared memory that is in bounds, to find races and count traffic.
    fn access_shared(&self, access: Access, address: u32, value: Layout, site: Site);
    /// Notes an access to global memory that is in bounds, to find races and count traffic.
    fn access_global(&self, access: Access, address: usize, value: Layout, site: Site);

    /// Starts an asynchronous copy to an address that is in bounds.
    fn start_copy(&self, address: u32, data: Packet, site: Site);
    /// Closes a group of copies.
    fn commit_copies(&self);
    /// Completes all but the last `pending` groups.
    fn wait_copies(&self, pending: u32, site: Site);

    /// What Hopper's instructions need besides.
    fn hopper(&self) -> &dyn hopper::HopperHooks;
}

thread_local! {
    static HOOKS: Cell<Option<&'static dyn Hooks>> = const { Cell::new(None) };
}

/// Runs `block`, during which this CPU thread's instructions go to `hooks`.
///
/// # Safety
/// Views can be followed only in here. Those that `block` uses are of live memory on the host, as is
/// the shared memory that `hooks` gives.
pub unsafe fn with_hooks<R>(hooks: &(dyn Hooks + 'static), block: impl FnOnce() -> R) -> R {
    struct Restore(Option<&'static dyn Hooks>);
    impl Drop for Restore {
        fn drop(&mut self) {
            HOOKS.with(|hooks| hooks.set(self.0));
        }
    }
    // The reference is taken back before the borrow ends, and no instruction keeps a copy.
    let hooks = &*(hooks as *const dyn Hooks);
    let _restore = Restore(HOOKS.with(|current| current.replace(Some(hooks))));
    block()
}

#[inline]
fn hooks() -> &'static dyn Hooks {
    HOOKS.with(Cell::get).expect("kernel code runs on the CPU only inside the simulator")
}

/// Ends the launch with a report. It unwinds with a `String`, and unlike a panic prints nothing.
#[cold]
pub fn fault(what: std::fmt::Arguments, site: Site) -> ! {
    std::panic::resume_unwind(Box::new(format!("{what} at {site}")))
}

/// Checks that a `V` at `pointer`, which is element `index` of a view of `len`, is inside it and aligned.
#[inline(always)]
#[track_caller]
pub(crate) fn check_bounds<T, V, S: Space>(pointer: *mut V, index: u32, len: u32) {
    #[cold]
    #[track_caller]
    fn refuse(problem: &str, space: &str, bytes: usize, index: u32, len: u32) -> ! {
        fault(
            format_args!("{problem} {space} access of {bytes} bytes, to element {index} of {len},"),
            Location::caller(),
        )
    }
    if index as usize * size_of::<T>() + size_of::<V>() > len as usize * size_of::<T>() {
        refuse("out-of-bounds", S::NAME, size_of::<V>(), index, len);
    }
    if pointer as usize % align_of::<V>() != 0 {
        refuse("misaligned", S::NAME, size_of::<V>(), index, len);
    }
}

/// Checks that no other thread races for the `V` at `pointer`, which is at `space`'s address if that has one.
///
/// It panics outside the simulator, so the host never follows a view of a real GPU's memory.
#[inline(always)]
#[track_caller]
pub(crate) fn check_race<V>(access: Access, pointer: *mut V, space: impl Space) {
    let (value, site) = (Layout::new::<V>(), Location::caller());
    match space.shared_address() {
        Some(address) => hooks().access_shared(access, address, value, site),
        None => hooks().access_global(access, pointer as usize, value, site),
    }
}
