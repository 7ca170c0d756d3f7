//! Where the left operand comes from: a matrix, or the windows of a convolution.

use super::STEP;
use crate::arch::hopper::{Barrier, TensorMap};
use crate::conv::Axis;
use crate::divisor::Divisor;
use crate::element::Half;
use crate::view::Shared;

/// A left operand that TMA can load.
pub trait Source {
    /// What is worked out once for a tile.
    type Rows: Copy;

    /// Starts fetching what the first load will need.
    fn warm_up(&self);
    /// Prepares the tile whose first row is `row`.
    fn seek(&self, row: u32) -> Self::Rows;
    /// Starts loading one step, and returns the column of `b` that goes with it.
    fn load(&self, to: Shared<Half>, rows: Self::Rows, step: u32, done: Barrier) -> u32;
}

impl Source for TensorMap {
    type Rows = u32;

    #[inline(always)]
    fn warm_up(&self) {
        TensorMap::warm_up(self);
    }

    #[inline(always)]
    fn seek(&self, row: u32) -> u32 {
        row
    }

    #[inline(always)]
    fn load(&self, to: Shared<Half>, row: u32, step: u32, done: Barrier) -> u32 {
        TensorMap::load(self, to, row, step * STEP, done);
        step * STEP
    }
}

/// The windows of a 2-D convolution. TMA itself walks them and fills in the padding, so a step is one
/// instruction: up to 64 channels of one tap.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Taps {
    /// In im2col mode.
    pub map: TensorMap,
    /// The horizontal axis.
    pub x: Axis,
    /// The vertical axis.
    pub y: Axis,
    /// Of the input.
    pub channels: u32,
    /// `channels / 64`, rounded up.
    pub steps_a_tap: Divisor,
}

impl Source for Taps {
    type Rows = [i32; 3];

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
    fn load(&self, to: Shared<Half>, corner: [i32; 3], step: u32, done: Barrier) -> u32 {
        let (tap, part) = self.steps_a_tap.div_rem(step);
        let (y, x) = self.x.taps.div_rem(tap);
        let offset = [(y * self.y.dilation) as u16, (x * self.x.dilation) as u16];
        self.map.load_taps(to, corner, offset, part * STEP, done);
        // Channels past the last read as zero, which cancels the next tap's weights that meet them.
        tap * self.channels + part * STEP
    }
}
