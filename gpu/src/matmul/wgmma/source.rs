//! Where the left operand comes from: a matrix, or the windows of a convolution.

use super::STEP;
use crate::arch::hopper::{publish_shared, swizzled, Barrier, TensorMap, WARPGROUP};
use crate::conv::{Axis, Windows};
use crate::divisor::Divisor;
use crate::element::{Half, Pixel};
use crate::matmul::Operand;
use crate::registers::Registers;
use crate::view::Shared;

/// A way to fill a stage with rows of the left operand.
pub trait Source {
    /// How many threads do it by hand, each of which then arrives. With none, it is TMA's work.
    const GATHERERS: u32 = 0;
    /// What a producer keeps during a tile.
    type Cursor;

    /// Starts fetching what the first load will need.
    #[inline(always)]
    fn warm_up(&self) {}
    /// Prepares producer `member` for the tile of `rows` rows from `row`.
    fn seek(&self, row: u32, rows: u32, member: u32) -> Self::Cursor;
    /// Loads one step, or starts to.
    fn load(&self, to: Shared<Half>, cursor: &mut Self::Cursor, step: u32, done: Barrier);
    /// The column of `b` that goes with a step.
    #[inline(always)]
    fn depth(&self, step: u32) -> u32 {
        step * STEP
    }
}

impl Source for TensorMap {
    type Cursor = u32;

    #[inline(always)]
    fn warm_up(&self) {
        TensorMap::warm_up(self);
    }

    #[inline(always)]
    fn seek(&self, row: u32, _: u32, _: u32) -> u32 {
        row
    }

    #[inline(always)]
    fn load(&self, to: Shared<Half>, row: &mut u32, step: u32, done: Barrier) {
        TensorMap::load(self, to, *row, step * STEP, done);
    }
}

/// The windows of a 2-D convolution. TMA itself walks them and fills in the padding, so a step is one
/// instruction: up to 64 channels of one tap.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Taps {
    /// The input's tensor map, in im2col mode.
    pub map: TensorMap,
    /// The horizontal axis.
    pub x: Axis,
    /// The vertical axis.
    pub y: Axis,
    /// Channels in the input.
    pub channels: u32,
    /// `channels / 64`, rounded up.
    pub steps_a_tap: Divisor,
}

impl Source for Taps {
    type Cursor = [i32; 3];

    #[inline(always)]
    fn warm_up(&self) {
        self.map.warm_up();
    }

    #[inline(always)]
    fn seek(&self, row: u32, _: u32, _: u32) -> [i32; 3] {
        let (rest, x) = self.x.output.div_rem(row);
        let (image, y) = self.y.output.div_rem(rest);
        [image as i32, self.y.corner(y) as i32, self.x.corner(x) as i32]
    }

    #[inline(always)]
    fn load(&self, to: Shared<Half>, corner: &mut [i32; 3], step: u32, done: Barrier) {
        let (tap, part) = self.steps_a_tap.div_rem(step);
        let (y, x) = self.x.taps.div_rem(tap);
        let offset = [(y * self.y.dilation) as u16, (x * self.x.dilation) as u16];
        self.map.load_taps(to, *corner, offset, part * STEP, done);
    }

    /// Channels past the last read as zero, which cancels the next tap's weights that meet them.
    #[inline(always)]
    fn depth(&self, step: u32) -> u32 {
        let (tap, part) = self.steps_a_tap.div_rem(step);
        tap * self.channels + part * STEP
    }
}

/// The windows of a 2-D convolution of pixels, with no padding and runs of 8 or 2.
///
/// TMA cannot convert bytes, so a whole warpgroup produces. Each thread has one chunk of every 16th row.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pixels(pub Windows<Pixel, 2>);

/// A thread's rows, and their bytes for the coming step.
pub struct Gathering {
    member: u32,
    count: u32,
    corners: Registers<u32, 8>,
    bytes: Registers<u64, 8>,
}

impl Pixels {
    #[inline(always)]
    fn fetch(&self, cursor: &mut Gathering, step: u32) {
        // Columns past the last meet weights of zero, so any pixel will do for them.
        let first = step * STEP + cursor.member % 8 * 8;
        let tap = |column: u32| self.0.column(if column < self.0.columns { column } else { 0 }).0.index;
        if self.0.run == 8 {
            let from = self.0.input.at(tap(first));
            unroll!(for i in 0..8 {
                if i < cursor.count {
                    cursor.bytes[i] = from.load(cursor.corners[i]);
                }
            });
        } else {
            let taps = Registers([0, 2, 4, 6]).map(|k| tap(first + k));
            unroll!(for i in 0..8 {
                if i < cursor.count {
                    let pairs = taps.map(|tap| self.0.input.load::<u16>(cursor.corners[i] + tap) as u64);
                    cursor.bytes[i] = pairs[0] | pairs[1] << 16 | pairs[2] << 32 | pairs[3] << 48;
                }
            });
        }
    }
}

impl Source for Pixels {
    const GATHERERS: u32 = WARPGROUP;
    type Cursor = Gathering;

    #[inline(always)]
    fn seek(&self, row: u32, rows: u32, member: u32) -> Gathering {
        let mut cursor =
            Gathering { member, count: rows / 16, corners: Registers::splat(0), bytes: Registers::splat(0) };
        unroll!(for i in 0..8 {
            cursor.corners[i] = self.0.row(row + member / 8 + 16 * i, 0).index;
        });
        self.fetch(&mut cursor, 0);
        cursor
    }

    #[inline(always)]
    fn load(&self, to: Shared<Half>, cursor: &mut Gathering, step: u32, done: Barrier) {
        let to = to.at(swizzled(cursor.member / 8, cursor.member % 8));
        unroll!(for i in 0..8 {
            if i < cursor.count {
                to.store(16 * i * STEP, Pixel::halves(cursor.bytes[i]));
            }
        });
        publish_shared();
        done.arrive();
        self.fetch(cursor, step + 1);
    }
}
