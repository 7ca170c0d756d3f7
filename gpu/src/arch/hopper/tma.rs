//! The tensor memory accelerator: one thread asks for a whole tile, and a copy engine brings it.

use super::Barrier;
use crate::element::Half;
use crate::view::Shared;

/// A `CUtensorMap`: a tensor's shape and address, and the size of the box that one copy moves.
///
/// The host encodes it. What lies outside the tensor reads as zero.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct TensorMap(pub [u64; 16]);

/// For a map in im2col mode: where a 2-D convolution's windows have their corners, as (x, y).
#[derive(Clone, Copy, Default)]
pub struct Corners {
    /// The first corner, from the image's first pixel.
    pub first: [i32; 2],
    /// The furthest that a corner may be, from the image's last pixel.
    pub last: [i32; 2],
    /// Pixels from one corner to the next.
    pub stride: [u32; 2],
}

impl TensorMap {
    /// Starts fetching the map itself, so that the first copy need not wait for it.
    #[inline(always)]
    pub fn warm_up(&self) {
        ptx!("prefetch.tensormap [{}];", in(reg64) self as *const Self);
    }

    /// Starts fetching the box at (`row`, `column`) into L2.
    #[inline(always)]
    pub fn prefetch(&self, row: u32, column: u32) {
        ptx!(
            "cp.async.bulk.prefetch.tensor.2d.L2.global [{}, {{{}, {}}}];",
            in(reg64) self as *const Self, in(reg32) column, in(reg32) row,
        );
    }

    /// Starts copying the box at (`row`, `column`). Its bytes count towards `done`.
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    pub fn load(&self, to: Shared<Half>, row: u32, column: u32, done: Barrier) {
        ptx!(
            "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes",
            "[{}], [{}, {{{}, {}}}], [{}];",
            in(reg32) to.address(), in(reg64) self as *const Self, in(reg32) column, in(reg32) row,
            in(reg32) done.0.address(),
        );
        simulate!(load_box(self, to, row, column, done, None));
    }

    /// Like [`TensorMap::load`], into each block of the cluster whose bit is set in `blocks`.
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    pub fn multicast(&self, to: Shared<Half>, row: u32, column: u32, done: Barrier, blocks: u16) {
        ptx!(
            "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster",
            "[{}], [{}, {{{}, {}}}], [{}], {};",
            in(reg32) to.address(), in(reg64) self as *const Self, in(reg32) column, in(reg32) row,
            in(reg32) done.0.address(), in(reg16) blocks,
        );
        simulate!(load_box(self, to, row, column, done, Some(blocks)));
    }

    /// For a map in im2col mode: starts copying one pixel of each of a run of convolution windows.
    ///
    /// `corner` is the first window's (image, y, x), and `tap` the pixel's (y, x) in each window.
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    pub fn load_taps(&self, to: Shared<Half>, corner: [i32; 3], tap: [u16; 2], channel: u32, done: Barrier) {
        ptx!(
            "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes",
            "[{}], [{}, {{{}, {}, {}, {}}}], [{}], {{{}, {}}};",
            in(reg32) to.address(), in(reg64) self as *const Self,
            in(reg32) channel, in(reg32) corner[2], in(reg32) corner[1], in(reg32) corner[0],
            in(reg32) done.0.address(), in(reg16) tap[1], in(reg16) tap[0],
        );
        simulate!(load_taps(self, to, corner, tap, channel, done));
    }
}
