//! Which block takes which tiles.
//!
//! A cluster's tiles, one below the other, make a *stack*. Stacks are numbered down a band of a few
//! rows before moving right, so that those in work at one time share their operands in L2.

use super::Shape;
use crate::arch::{block_index, grid_size};
use crate::divisor::Divisor;

/// The order of an output's stacks.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Schedule {
    stacks: u32,
    tile_height: u32,
    stacks_a_band: Divisor,
    whole_bands: u32,
    band_height: Divisor,
    last_band_height: Divisor,
}

impl Schedule {
    /// The schedule for an output of `rows` by `columns`, with `band` stacks from a band's top to its bottom.
    pub fn new(shape: Shape, rows: u32, columns: u32, band: u32) -> Self {
        let tile_height = shape.height(rows);
        let height = tile_height * shape.cluster;
        let (down, across) = ((rows + height - 1) / height, (columns + shape.columns - 1) / shape.columns);
        Self {
            stacks: down * across,
            tile_height,
            stacks_a_band: Divisor::new(band * across),
            whole_bands: down / band,
            band_height: Divisor::new(band),
            last_band_height: Divisor::new(down % band),
        }
    }

    /// How many stacks there are.
    pub fn stacks(&self) -> u32 {
        self.stacks
    }

    /// [`Shape::height`] for this output. It is a constant to the compiler unless `shape` is trimmed.
    #[inline(always)]
    pub(super) fn height(&self, shape: Shape) -> u32 {
        if shape.is_trimmed() {
            self.tile_height
        } else {
            shape.rows
        }
    }

    /// The first row and column of each of this block's tiles.
    #[inline(always)]
    pub(super) fn tiles(&self, shape: Shape) -> Tiles<'_> {
        Tiles { schedule: self, shape, stack: block_index() / shape.cluster }
    }

    /// How far down and how far across a stack is, in stacks.
    #[inline(always)]
    fn position(&self, stack: u32) -> (u32, u32) {
        let (band, within) = self.stacks_a_band.div_rem(stack);
        let height = if band < self.whole_bands { self.band_height } else { self.last_band_height };
        let (across, down) = height.div_rem(within);
        (band * self.band_height.get() + down, across)
    }
}

pub(super) struct Tiles<'a> {
    schedule: &'a Schedule,
    shape: Shape,
    stack: u32,
}

impl Iterator for Tiles<'_> {
    type Item = (u32, u32);

    #[inline(always)]
    fn next(&mut self) -> Option<(u32, u32)> {
        let (Shape { columns, cluster, .. }, rows) = (self.shape, self.schedule.height(self.shape));
        if self.stack >= self.schedule.stacks {
            return None;
        }
        let (down, across) = self.schedule.position(self.stack);
        self.stack += grid_size() / cluster;
        Some(((down * cluster + block_index() % cluster) * rows, across * columns))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stack_comes_once() {
        for (down, across) in [(1, 1), (7, 3), (8, 1), (9, 5), (35, 12)] {
            for band in [1, 8] {
                let schedule = Schedule::new(Shape::LARGE, down * 256 - 255, across * 256, band);
                let mut positions: Vec<_> =
                    (0..schedule.stacks()).map(|stack| schedule.position(stack)).collect();
                positions.sort_unstable();
                let expected: Vec<_> = (0..down).flat_map(|y| (0..across).map(move |x| (y, x))).collect();
                assert_eq!(positions, expected);
            }
        }
    }

    #[test]
    fn trimming_evens_tiles_out_and_adds_none() {
        for (rows, height) in [(1, 1), (64, 64), (65, 33), (196, 49), (257, 52), (729, 61)] {
            let schedule = Schedule::new(Shape::TINY, rows, 64, 8);
            assert_eq!((schedule.height(Shape::TINY), schedule.stacks()), (height, (rows + 63) / 64));
        }
        assert_eq!(Shape::SQUARE.height(257), 128);
    }
}
