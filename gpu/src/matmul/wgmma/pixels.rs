//! The windows of a convolution of pixels, whose bytes become f16 on their way into a stage.
//!
//! TMA cannot convert, so all of the producer's warpgroup loads. A thread has the same eight columns of every
//! 16th row. It asks for a step's bytes as soon as it has stored the step before, so they arrive while it waits
//! for an empty stage. Only the largest tile's steps are long enough for that.

use super::{Shape, Source, STEP};
use crate::arch::hopper::{self, swizzled, Barrier, WARPGROUP};
use crate::arch::{lane, sync_warp, thread_index, WARP};
use crate::conv::Windows;
use crate::element::{Half, Pixel};
use crate::matmul::Operand;
use crate::registers::Registers;
use crate::view::Shared;

/// The threads that share a row.
const TEAM: u32 = STEP / 8;
/// Rows from one of a thread's to its next.
const APART: u32 = WARPGROUP / TEAM;
const ROWS: usize = (Shape::LARGE.rows / APART) as usize;

/// Windows that have no padding, and runs of 8.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pixels(pub Windows<Pixel, 2>);

/// A thread's rows of a tile.
pub struct Rows {
    /// Where their windows start in the input.
    corners: Registers<u32, ROWS>,
    /// Their bytes for the coming step.
    bytes: Registers<u64, ROWS>,
}

/// This thread's number in the producer's warpgroup.
#[inline(always)]
fn member() -> u32 {
    thread_index() % WARPGROUP
}

impl Pixels {
    /// Columns past the last meet weights of zero, so any pixel will do for them.
    #[inline(always)]
    fn fetch(&self, corners: Registers<u32, ROWS>, step: u32) -> Registers<u64, ROWS> {
        let column = (step * STEP + member() % TEAM * 8).min(self.0.columns - 8);
        let tap = self.0.column(column).0.index;
        corners.map(|corner| self.0.input.load(corner + tap))
    }
}

impl Source for Pixels {
    const LOADING_WARPS: u32 = WARPGROUP / WARP;
    type Cursor = Rows;

    #[inline(always)]
    fn seek(&self, row: u32) -> Rows {
        let mut corners = Registers::splat(0);
        unroll!(for i in 0..ROWS as u32 {
            corners[i] = self.0.row(row + member() / TEAM + i * APART, 0).index;
        });
        Rows { corners, bytes: self.fetch(corners, 0) }
    }

    #[inline(always)]
    fn load(&self, to: Shared<Half>, rows: &mut Rows, step: u32, done: Barrier) {
        let to = to.at(swizzled(member() / TEAM, member() % TEAM));
        unroll!(for i in 0..ROWS as u32 {
            to.store(i * APART * STEP, Pixel::halves(rows.bytes[i]));
        });
        hopper::publish_shared();
        sync_warp();
        done.arrive_if(lane() == 0);
        rows.bytes = self.fetch(rows.corners, step + 1);
    }
}
