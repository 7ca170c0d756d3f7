//! Lays an image's patches out as rows of f16, for a plain matmul to take: a thread takes the same
//! eight values of the same patch in four images, so it works out only once where they lie.
//!
//! A convolution's kernel converts each byte again for every tile of output columns, with the few threads that
//! it can spare. Only [`Pixels`](crate::matmul::wgmma::Pixels) hides that, in the largest tiles. Patches do not
//! overlap, so elsewhere writing them out once costs less.

use crate::arch::{block_index, block_size, grid_size, thread_index};
use crate::conv::Windows;
use crate::divisor::Divisor;
use crate::element::{Half, Pixel};
use crate::matmul::Operand;
use crate::registers::Registers;
use crate::view::Global;

/// The images that a thread takes, so that it has several loads under way.
pub const THREAD_IMAGES: u32 = 4;
/// The byte that stands for zero, eight times.
const ZEROS: u64 = 0x8080_8080_8080_8080;

/// The parameter of [`unfold_patches`].
#[repr(C)]
pub struct Unfold {
    /// The patches, as a matrix.
    pub patches: Windows<Pixel, 2>,
    /// The patches in one image.
    pub rows_an_image: Divisor,
    /// The packets in a row of `out`.
    pub packets: Divisor,
    /// `[patches, 8 * packets]`. Rows end in zeros.
    pub out: Global<Half>,
}

impl Unfold {
    /// The row for the same patch as `row`, so many `images` later, if there are that many.
    #[inline(always)]
    fn later(&self, row: u32, images: u32) -> Option<u32> {
        let later = row + images * self.rows_an_image.get();
        (later < self.patches.rows).then_some(later)
    }

    /// The eight bytes from `column` of each of a thread's rows, with the first in the lowest, in loads of one `Run`.
    #[inline(always)]
    fn bytes<Run: Copy + Into<u64>>(
        &self,
        first_row: u32,
        column: u32,
    ) -> Registers<u64, { THREAD_IMAGES as usize }> {
        let (run, mut bytes) = (core::mem::size_of::<Run>() as u32, Registers::splat(0));
        let corner = self.patches.row(first_row, 0);
        unroll!(for i in 0..8 / run {
            let (index, inside) = self.patches.locate(&corner, &self.patches.column(column + i * run));
            unroll!(for image in 0..THREAD_IMAGES {
                let loaded = if inside & self.later(first_row, image).is_some() {
                    self.patches.input.load::<Run>(index + image * self.patches.image_pitch).into()
                } else {
                    ZEROS >> (64 - 8 * run)
                };
                bytes[image] |= loaded << (8 * i * run);
            });
        });
        bytes
    }
}

kernel! {
    /// Writes out each patch's values.
    #[launch("basic", threads = 256)]
    pub fn unfold_patches(p: &Unfold) {
        // Backwards, so that the matmul finds the first rows still in L2.
        let block = grid_size() - 1 - block_index();
        let (rest, packet) = p.packets.div_rem(block * block_size() + thread_index());
        let (group, patch) = p.rows_an_image.div_rem(rest);
        let (first_row, column) = (group * THREAD_IMAGES * p.rows_an_image.get() + patch, 8 * packet);
        let bytes = match p.patches.run {
            8 => p.bytes::<u64>(first_row, column),
            2 => p.bytes::<u16>(first_row, column),
            _ => p.bytes::<u8>(first_row, column),
        };
        unroll!(for image in 0..THREAD_IMAGES {
            if let Some(row) = p.later(first_row, image) {
                p.out.store(row * 8 * p.packets.get() + column, Pixel::halves(bytes[image]));
            }
        });
    }
}
