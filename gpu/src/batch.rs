//! One launch over items of different sizes, such as the images of a batch.
//!
//! The host gives each item as many blocks as its size calls for, and lists where each item's blocks
//! begin. A block finds its item by a binary search of that list.

use crate::arch::block_index;
use crate::view::Global;

/// The items of a launch.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Batch<T> {
    /// What a block needs to know of each.
    pub items: Global<T>,
    /// Each item's first block. The first is zero, and each item has a block.
    pub first_blocks: Global<u32>,
    /// How many items there are.
    pub count: u32,
}

impl<T: Copy> Batch<T> {
    /// This block's item, and its place among that item's blocks.
    #[inline(always)]
    pub fn of_block(&self) -> (T, u32) {
        let item = run_of(block_index(), self.first_blocks, self.count);
        (self.items.get(item), block_index() - self.first_blocks.get(item))
    }
}

/// Which of `count` runs holds `index`, where the runs lie back to back and begin at `starts`.
#[inline(always)]
pub fn run_of(index: u32, starts: Global<u32>, count: u32) -> u32 {
    let (mut low, mut high) = (0, count);
    while high - low > 1 {
        let middle = (low + high) / 2;
        if starts.get(middle) <= index {
            low = middle;
        } else {
            high = middle;
        }
    }
    low
}
