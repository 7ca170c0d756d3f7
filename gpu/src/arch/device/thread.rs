//! Who a thread is, and how it meets the others.

use crate::arch::Word;
use core::arch::asm;
use cuda_std::thread;

/// `threadIdx.x`
#[inline(always)]
pub fn thread_index() -> u32 {
    thread::thread_idx_x()
}

/// `blockIdx.x`
#[inline(always)]
pub fn block_index() -> u32 {
    thread::block_idx_x()
}

/// `blockDim.x`
#[inline(always)]
pub fn block_size() -> u32 {
    thread::block_dim_x()
}

/// `gridDim.x`
#[inline(always)]
pub fn grid_size() -> u32 {
    thread::grid_dim_x()
}

/// Waits for every thread of the block, and makes their writes visible.
#[inline(always)]
pub fn sync_block() {
    thread::sync_threads();
}

/// Waits for all 32 lanes of the warp, and makes their writes visible.
#[inline(always)]
pub fn sync_warp() {
    // SAFETY: a barrier touches no memory.
    unsafe { asm!("bar.warp.sync -1;") };
}

/// The `value` of lane `lane() ^ mask`. All 32 lanes must call it.
#[inline(always)]
pub fn shuffle_xor<V: Word>(value: V, mask: u32) -> V {
    let mine = value.to_word();
    let other: u32;
    // SAFETY: registers only.
    unsafe {
        asm!("shfl.sync.bfly.b32 {}, {}, {}, 31, -1;", out(reg32) other, in(reg32) mine, in(reg32) mask)
    };
    V::from_word(other)
}

/// The `value` of lane `lane() - distance`, or this lane's own if there is none. All 32 lanes must call it.
#[inline(always)]
pub fn shuffle_up(value: u32, distance: u32) -> u32 {
    let other;
    // SAFETY: registers only.
    unsafe {
        asm!("shfl.sync.up.b32 {}, {}, {}, 0, -1;", out(reg32) other, in(reg32) value, in(reg32) distance)
    };
    other
}

/// The `value` of lane `from`. All 32 lanes must call it.
#[inline(always)]
pub fn shuffle(value: u32, from: u32) -> u32 {
    let other;
    // SAFETY: registers only.
    unsafe {
        asm!("shfl.sync.idx.b32 {}, {}, {}, 31, -1;", out(reg32) other, in(reg32) value, in(reg32) from)
    };
    other
}

/// Each lane's `condition`, with lane `l`'s in bit `l`. All 32 lanes must call it.
#[inline(always)]
pub fn ballot(condition: bool) -> u32 {
    let votes;
    // SAFETY: registers only.
    unsafe {
        asm!(
            "{{ .reg .pred p; setp.ne.u32 p, {1}, 0; vote.sync.ballot.b32 {0}, p, -1; }}",
            out(reg32) votes, in(reg32) condition as u32,
        )
    };
    votes
}

/// `*word |= bits` as one step, which orders no other access.
///
/// # Safety
/// `word` is in global memory and aligned, and whatever else uses it meanwhile is atomic too.
#[inline(always)]
pub(crate) unsafe fn atomic_or(word: *mut u32, bits: u32) {
    asm!("red.global.or.b32 [{}], {};", in(reg64) word, in(reg32) bits);
}

/// The start of dynamic shared memory, and its size in bytes, which only the simulator knows.
#[inline(always)]
pub(crate) fn dynamic_shared() -> (*mut u8, u32) {
    (cuda_std::shared::dynamic_shared_mem(), u32::MAX)
}

/// The 32-bit address, in the shared state space, of a pointer to shared memory.
#[inline(always)]
pub(crate) fn shared_address(pointer: *mut u8) -> u32 {
    let address: u64;
    // SAFETY: arithmetic on the pointer, which is not followed.
    unsafe {
        asm!("cvta.to.shared.u64 {}, {};", out(reg64) address, in(reg64) pointer, options(pure, nomem))
    };
    address as u32
}
