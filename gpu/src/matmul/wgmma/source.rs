//! Where the left operand comes from: a matrix, or the windows of a convolution.

use super::STEP;
use crate::arch::hopper::{Barrier, TensorMap};
use crate::conv::Axis;
use crate::divisor::Divisor;
use crate::element::Half;
use crate::view::Shared;

/// A way for TMA to fill a stage with rows of the left operand.
pub trait Source {
    /// What the producer keeps during a tile.
    type Cursor: Copy;

    /// Starts fetching what the first load will need.
    fn warm_up(&self);
    /// Prepares for the tile that starts at `row`.
    fn seek(&self, row: u32) -> Self::Cursor;
    /// Starts loading one step.
    fn load(&self, to: Shared<Half>, cursor: Self::Cursor, step: u32, done: Barrier);
    /// The column of `b` that goes with a step.
    fn depth(&self, step: u32) -> u32;
}

impl Source for TensorMap {
    type Cursor = u32;

    #[inline(always)]
    fn warm_up(&self) {
        TensorMap::warm_up(self);
    }

    #[inline(always)]
    fn seek(&self, row: u32) -> u32 {
        row
    }

    #[inline(always)]
    fn load(&self, to: Shared<Half>, row: u32, step: u32, done: Barrier) {
        TensorMap::load(self, to, row, step * STEP, done);
    }

    #[inline(always)]
    fn depth(&self, step: u32) -> u32 {
        step * STEP
    }
}

/// The windows of a 2-D convolution. TMA itself walks them and fills in the padding, so a step is one
/// instruction: up to 64 channels of one tap.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Taps {
    /// The input's tensor map, in im2col mode.
    pub map: TensorMap,
    /// The horizontal axis, as TMA walks it. For a [`Shape`](super::Shape) of several taps, it has only the first.
    pub x: Axis,
    /// The vertical axis.
    pub y: Axis,
    /// The columns of `b` from one tap that TMA loads to the next.
    pub tap_pitch: u32,
    /// The input's channels over 64, rounded up.
    pub steps_a_tap: Divisor,
}

impl Source for Taps {
    type Cursor = [i32; 3];

    #[inline(always)]
    fn warm_up(&self) {
        self.map.warm_up();
    }

    #[inline(always)]
    fn seek(&self, row: u32) -> [i32; 3] {
        let (rest, x) = self.x.output.div_rem(row);
        let (image, y) = self.y.output.div_rem(rest);
        [image as i32, self.y.corner(y) as i32, self.x.corner(x) as i32]
    }

    #[inline(always)]
    fn load(&self, to: Shared<Half>, corner: [i32; 3], step: u32, done: Barrier) {
        let (tap, part) = self.steps_a_tap.div_rem(step);
        let (y, x) = self.x.taps.div_rem(tap);
        let offset = [(y * self.y.dilation) as u16, (x * self.x.dilation) as u16];
        self.map.load_taps(to, corner, offset, part * STEP, done);
    }

    /// Channels past the last read as zero, which cancels the next tap's weights that meet them.
    #[inline(always)]
    fn depth(&self, step: u32) -> u32 {
        let (tap, part) = self.steps_a_tap.div_rem(step);
        tap * self.tap_pitch + part * STEP
    }
}
