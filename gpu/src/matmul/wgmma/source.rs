//! Where the left operand comes from: a matrix, or the windows of a convolution.

use super::STEP;
use crate::arch::hopper::{Barrier, TensorMap};
use crate::conv::Axis;
use crate::divisor::Divisor;
use crate::element::Half;
use crate::view::Shared;

/// A way to fill a stage with rows of the left operand.
pub trait Source {
    /// The warps that load it by themselves, and then arrive at the barrier. With none, one thread has TMA do it.
    const LOADING_WARPS: u32 = 0;
    /// What a thread that loads keeps during a tile.
    type Cursor;

    /// Starts fetching what the first load will need.
    #[inline(always)]
    fn warm_up(&self) {}

    /// Prepares for the tile that starts at `row`.
    fn seek(&self, row: u32) -> Self::Cursor;

    /// Starts loading one step.
    fn load(&self, to: Shared<Half>, cursor: &mut Self::Cursor, step: u32, done: Barrier);

    /// The column of `b` that goes with a step, for number `tap` of the `taps` that it takes.
    #[inline(always)]
    fn depth(&self, step: u32, _taps: u32, _tap: u32) -> u32 {
        step * STEP
    }

    /// The rows that stand for one line of an image. Only steps of several taps need it.
    #[inline(always)]
    fn line(&self) -> Divisor {
        Divisor::new(1)
    }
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
    fn load(&self, to: Shared<Half>, &mut row: &mut u32, step: u32, done: Barrier) {
        TensorMap::load(self, to, row, step * STEP, done);
    }
}

/// The windows of a 2-D convolution. TMA itself walks them and fills in the padding, so a step is one
/// instruction: up to 64 channels of one tap.
///
/// A step may take several taps from that one load, as a pixel's next tap to the right is its neighbour's first.
/// Then the rows are whole lines of the image with their padding, and each further tap reads the same stage from
/// one row further down. The windows that start in a line's last rows run over its end, and their results are dropped.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Taps {
    /// The input's tensor map, in im2col mode.
    pub map: TensorMap,
    /// The horizontal axis, as TMA walks it. For a [`Shape`](super::Shape) of several taps, it has only the first.
    pub x: Axis,
    /// The vertical axis.
    pub y: Axis,
    /// The input's channels.
    pub channels: u32,
    /// The channels over 64, rounded up.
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
    fn load(&self, to: Shared<Half>, &mut corner: &mut [i32; 3], step: u32, done: Barrier) {
        let (tap, part) = self.steps_a_tap.div_rem(step);
        let (y, x) = self.x.taps.div_rem(tap);
        let offset = [(y * self.y.dilation) as u16, (x * self.x.dilation) as u16];
        self.map.load_taps(to, corner, offset, part * STEP, done);
    }

    /// Channels past the last read as zero, which cancels the next tap's weights that meet them.
    #[inline(always)]
    fn depth(&self, step: u32, taps: u32, tap: u32) -> u32 {
        let (load, part) = self.steps_a_tap.div_rem(step);
        (load * taps + tap) * self.channels + part * STEP
    }

    #[inline(always)]
    fn line(&self) -> Divisor {
        self.x.output
    }
}
