//! Lays an image's patches out as rows of f16, for a plain matmul to take: a thread takes the same
//! eight values of four patches.
//!
//! A convolution's kernel would convert each byte again for every tile of output columns, with the few threads
//! that it can spare. Patches do not overlap, so writing them out once costs less.

use crate::arch::{block_index, block_size, grid_size, thread_index};
use crate::conv::Windows;
use crate::divisor::Divisor;
use crate::element::{Half, Pixel};
use crate::matmul::Operand;
use crate::registers::Registers;
use crate::view::Global;

/// The rows that a thread takes, so that it has several loads under way.
pub const THREAD_ROWS: u32 = 4;
/// The byte that stands for zero, eight times.
const ZEROS: u64 = 0x8080_8080_8080_8080;

/// The parameter of [`unfold_patches`].
#[repr(C)]
pub struct Unfold {
    /// The patches, as a matrix.
    pub patches: Windows<Pixel, 2>,
    /// The packets in a row of `out`.
    pub packets: Divisor,
    /// `[patches, 8 * packets]`. Rows end in zeros.
    pub out: Global<Half>,
}

impl Unfold {
    /// The eight bytes from `column` of each of a thread's rows, with the first in the lowest, in loads of one `Run`.
    #[inline(always)]
    fn bytes<Run: Copy + Into<u64>>(
        &self,
        first_row: u32,
        column: u32,
    ) -> Registers<u64, { THREAD_ROWS as usize }> {
        let (run, mut bytes) = (core::mem::size_of::<Run>() as u32, Registers::splat(0));
        unroll!(for row in 0..THREAD_ROWS {
            let corner = self.patches.row(first_row + row, 0);
            unroll!(for i in 0..8 / run {
                let (index, inside) = self.patches.locate(&corner, &self.patches.column(column + i * run));
                let loaded = if inside {
                    self.patches.input.load::<Run>(index).into()
                } else {
                    ZEROS >> (64 - 8 * run)
                };
                bytes[row] |= loaded << (8 * i * run);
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
        let (group, packet) = p.packets.div_rem(block * block_size() + thread_index());
        let (first_row, column) = (group * THREAD_ROWS, 8 * packet);
        let bytes = match p.patches.run {
            8 => p.bytes::<u64>(first_row, column),
            2 => p.bytes::<u16>(first_row, column),
            _ => p.bytes::<u8>(first_row, column),
        };
        unroll!(for row in 0..THREAD_ROWS {
            if first_row + row < p.patches.rows {
                p.out.store((first_row + row) * 8 * p.packets.get() + column, Pixel::halves(bytes[row]));
            }
        });
    }
}
