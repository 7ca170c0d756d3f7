//! The instructions of `arch/device/` under the same names. Their full contracts are there.

pub use super::fp8::*;
pub use super::half::*;
use super::{hooks, warp, Collective, Operands};
use crate::arch::{lane, Word};
use crate::element::{Half, Packet};
use crate::view::{Global, Shared};
use std::panic::Location;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// `threadIdx.x`
#[inline]
pub fn thread_index() -> u32 {
    hooks().identity().thread
}

/// `blockIdx.x`
#[inline]
pub fn block_index() -> u32 {
    hooks().identity().block
}

/// `blockDim.x`
#[inline]
pub fn block_size() -> u32 {
    hooks().identity().block_size
}

/// `gridDim.x`
#[inline]
pub fn grid_size() -> u32 {
    hooks().identity().grid_size
}

/// Waits for every thread of the block, and makes their writes visible.
#[track_caller]
pub fn sync_block() {
    hooks().meet_block(Location::caller());
}

#[inline(always)]
#[track_caller]
fn execute(instruction: &'static Collective, registers: &[u32]) -> [u32; 4] {
    let mut operands = Operands::default();
    operands[..registers.len()].copy_from_slice(registers);
    let [a, b, c, d, ..] = hooks().meet_warp(instruction, operands, Location::caller());
    [a, b, c, d]
}

/// Waits for all 32 lanes of the warp, and makes their writes visible.
#[track_caller]
pub fn sync_warp() {
    execute(&warp::SYNC, &[]);
}

/// The `value` of lane `lane() ^ mask`. All 32 lanes must call it.
#[track_caller]
pub fn shuffle_xor<V: Word>(value: V, mask: u32) -> V {
    V::from_word(shuffle(value.to_word(), lane() ^ mask))
}

/// The `value` of lane `lane() - distance`, or this lane's own if there is none. All 32 lanes must call it.
#[track_caller]
pub fn shuffle_up(value: u32, distance: u32) -> u32 {
    shuffle(value, lane().checked_sub(distance).unwrap_or_else(lane))
}

/// The `value` of lane `from`. All 32 lanes must call it.
#[track_caller]
pub fn shuffle(value: u32, from: u32) -> u32 {
    execute(&warp::SHUFFLE, &[value, from])[0]
}

/// Each lane's `condition`, with lane `l`'s in bit `l`. All 32 lanes must call it.
#[track_caller]
pub fn ballot(condition: bool) -> u32 {
    execute(&warp::BALLOT, &[condition as u32])[0]
}

/// `*word |= bits` as one step, which orders no other access.
///
/// # Safety
/// `word` is allocated and aligned, and whatever else uses it meanwhile is atomic too.
pub(crate) unsafe fn atomic_or(word: *mut u32, bits: u32) {
    // Other blocks run on other cores, so this must really be atomic.
    (*word.cast::<AtomicU32>()).fetch_or(bits, Relaxed);
}

/// The block's array for one use of [`shared!`](crate::shared).
#[doc(hidden)]
#[track_caller]
pub fn static_shared(declaration: &'static u8, bytes: usize) -> *mut u8 {
    let address = hooks().declare_shared(declaration, bytes as u32, Location::caller());
    dynamic_shared().0.wrapping_add(address as usize)
}

pub(crate) fn dynamic_shared() -> (*mut u8, u32) {
    hooks().shared_memory()
}

pub(crate) fn shared_address(pointer: *mut u8) -> u32 {
    (pointer as usize - dynamic_shared().0 as usize) as u32
}

/// Starts copying eight values, or zeros if not `valid`, in which case `from` is not read.
#[track_caller]
pub fn copy_async(to: Shared<Half>, from: Global<Half>, valid: bool) {
    // Checks the bounds and the alignment.
    to.pointer::<Packet>(0);
    hooks().start_copy(to.address(), if valid { from.load(0) } else { Packet::ZERO }, Location::caller());
}

/// Closes a group of this thread's copies. It may be empty.
pub fn commit_copies() {
    hooks().commit_copies();
}

/// Waits until all but the last `PENDING` of this thread's groups have arrived.
#[track_caller]
pub fn wait_copies<const PENDING: u32>() {
    hooks().wait_copies(PENDING, Location::caller());
}

/// Loads four 8x8 blocks as fragments. Lane `l` says where row `l % 8` of block `l / 8` is.
#[track_caller]
pub fn load_matrices(row: Shared<Half>) -> [u32; 4] {
    execute(&warp::LOAD, &row.load::<Packet>(0).0)
}

/// Like [`load_matrices`], with each block transposed.
#[track_caller]
pub fn load_matrices_transposed(row: Shared<Half>) -> [u32; 4] {
    execute(&warp::LOAD_TRANSPOSED, &row.load::<Packet>(0).0)
}

/// `sums[16, 8] += a[16, 16] x b[8, 16]ᵀ`, across a warp.
#[track_caller]
pub fn mma(sums: &mut [f32; 4], a: [u32; 4], b: [u32; 2]) {
    let c = sums.map(f32::to_bits);
    let operands = [c[0], c[1], c[2], c[3], a[0], a[1], a[2], a[3], b[0], b[1]];
    *sums = execute(&warp::MMA, &operands).map(f32::from_bits);
}

/// `sums[16, 8] += a[16, 8] x b[8, 8]ᵀ`, across a warp.
#[track_caller]
pub fn mma_shallow(sums: &mut [f32; 4], a: [u32; 2], b: u32) {
    mma(sums, [a[0], a[1], 0, 0], [b, 0]);
}

/// `sums[16, 8] += a[16, 32] x b[8, 32]ᵀ` of signed bytes, across a warp.
#[track_caller]
pub fn mma_int8(sums: &mut [i32; 4], a: [u32; 4], b: [u32; 2]) {
    let c = sums.map(i32::to_word);
    let operands = [c[0], c[1], c[2], c[3], a[0], a[1], a[2], a[3], b[0], b[1]];
    *sums = execute(&warp::MMA_INT8, &operands).map(i32::from_word);
}

/// `sums[8, 8] + a[8, 16] x b[8, 16]ᵀ` of signed bytes, across a warp.
#[track_caller]
pub fn mma_int8_block(sums: [i32; 2], a: u32, b: u32) -> [i32; 2] {
    let mut all = [sums[0], sums[1], 0, 0];
    mma_int8(&mut all, [a, 0, 0, 0], [b, 0]);
    [all[0], all[1]]
}

/// What `.ftz` does to an instruction's input and result.
fn flush(x: f32) -> f32 {
    if x.is_subnormal() {
        0.0f32.copysign(x)
    } else {
        x
    }
}

/// 2ˣ. It is 0 for -inf.
pub fn exp2(x: f32) -> f32 {
    flush(x.exp2())
}

/// 1 / x.
pub fn reciprocal(x: f32) -> f32 {
    flush(flush(x).recip())
}

/// 1 / sqrt(x).
pub fn rsqrt(x: f32) -> f32 {
    x.sqrt().recip()
}

/// `if condition { a } else { b }`
pub fn select(condition: bool, a: f32, b: f32) -> f32 {
    if condition {
        a
    } else {
        b
    }
}

/// Four of the eight bytes of `low` and `high`. Each hex digit of `order` numbers one, from 0 to 7.
#[inline]
pub fn pick_bytes(low: u32, high: u32, order: u32) -> u32 {
    let bytes = (u64::from(high) << 32 | u64::from(low)).to_le_bytes();
    u32::from_le_bytes([0, 4, 8, 12].map(|shift| bytes[(order >> shift & 0xf) as usize]))
}

/// A word's bytes in reverse order.
pub fn swap_bytes(word: u32) -> u32 {
    word.swap_bytes()
}

/// |x|
pub fn abs(x: f32) -> f32 {
    x.abs()
}

/// sin(x).
pub fn sine(x: f32) -> f32 {
    x.sin()
}

/// tanh(x), which the GPU gives to 11 bits only.
pub fn fast_tanh(x: f32) -> f32 {
    x.tanh()
}
