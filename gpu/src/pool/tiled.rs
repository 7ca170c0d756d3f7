//! The second rung: a block for each tile of the output, which first brings the *patch* of input
//! under all its windows into shared memory.
//!
//! An input is read once however many windows overlap it. Padding is written into the patch as the
//! reduction's identity, so the loop over a window needs no tests.

use super::{Coordinates, Pool};
use crate::arch::{block_index, block_size, sync_block, thread_index};
use crate::divisor::Divisor;
use crate::element::Float;
use crate::reduce::Reduction;
use crate::view::Shared;

/// The rows, columns and channels of a box.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Extent(pub [Divisor; 3]);

impl Extent {
    /// How many elements it has.
    #[inline(always)]
    pub fn volume(self) -> u32 {
        self.0[0].get() * self.0[1].get() * self.0[2].get()
    }

    /// Shares the elements among the block's threads.
    #[inline(always)]
    fn for_each(self, visit: impl Fn(u32, Coordinates)) {
        let mut index = thread_index();
        while index < self.volume() {
            visit(index, Coordinates::of(index, self.0));
            index += block_size();
        }
    }
}

/// A pool, cut into tiles. The launch has dynamic shared memory for a patch of f32.
#[repr(C)]
pub struct Tiled<T> {
    /// What is computed.
    pub pool: Pool<T>,
    /// A block's outputs.
    pub tile: Extent,
    /// The inputs under a block's outputs.
    pub patch: Extent,
    /// The tiles that cover an image.
    pub tiles: Extent,
}

#[inline(always)]
fn pool<T: Float, R: Reduction<Value = f32>>(Tiled { pool: p, tile, patch, tiles }: &Tiled<T>) {
    let staged = Shared::<f32>::dynamic();
    let ([rows, columns, channels], block) = (tile.0, Coordinates::of(block_index(), tiles.0));
    let (top, left, first_channel) =
        (block.y * rows.get(), block.x * columns.get(), block.channel * channels.get());

    patch.for_each(|index, at| {
        let ((y, in_y), (x, in_x)) = (p.y.tap(top, at.y), p.x.tap(left, at.x));
        let element = Coordinates { channel: first_channel + at.channel, ..block };
        let inside = in_y && in_x && element.channel < p.channels.get();
        staged.set(
            index,
            if inside { p.input.get(p.input_index(element, y, x)).to_f32() } else { R::IDENTITY },
        );
    });
    sync_block();

    tile.for_each(|_, at| {
        let mut result = R::IDENTITY;
        for y in at.y * p.y.stride..at.y * p.y.stride + p.y.window {
            for x in at.x * p.x.stride..at.x * p.x.stride + p.x.window {
                result =
                    R::combine(result, staged.get((y * patch.0[1].get() + x) * channels.get() + at.channel));
            }
        }
        let (y, x, channel) = (top + at.y, left + at.x, first_channel + at.channel);
        if y < p.y.output.get() && x < p.x.output.get() && channel < p.channels.get() {
            let pixel = (block.image * p.y.output.get() + y) * p.x.output.get() + x;
            p.out.set(pixel * p.channels.get() + channel, T::from_f32(result * p.scale));
        }
    });
}

kernel! {
    /// Pooling with any window that fits in shared memory.
    #[launch("basic", threads = 1024)]
    pub fn pool_tiled<T: Float>(p: &Tiled<T>) {
        by_reduction!(p.pool, |R| pool::<T, R>(p))
    }
}
