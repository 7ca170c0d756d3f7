//! Lays an image's patches out as rows of f16, for a plain matmul to take: a thread for every eight values.
//!
//! A convolution's kernel would convert each byte again for every tile of output columns, with the few threads
//! that it can spare. Patches do not overlap, so writing them out once costs less.

use crate::arch::{block_index, block_size, thread_index};
use crate::conv::Windows;
use crate::divisor::Divisor;
use crate::element::{Half, Pixel};
use crate::matmul::Operand;
use crate::view::Global;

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
    /// The eight bytes from (`row`, `column`), with the first in the lowest, in loads of one `Run` each.
    #[inline(always)]
    fn bytes<Run: Copy + Into<u64>>(&self, row: u32, column: u32) -> u64 {
        let (run, corner, mut bytes) = (core::mem::size_of::<Run>() as u32, self.patches.row(row, 0), 0);
        unroll!(for i in 0..8 / run {
            let (index, inside) = self.patches.locate(&corner, &self.patches.column(column + i * run));
            let loaded =
                if inside { self.patches.input.load::<Run>(index).into() } else { ZEROS >> (64 - 8 * run) };
            bytes |= loaded << (8 * i * run);
        });
        bytes
    }
}

kernel! {
    /// Writes out each patch's values.
    #[launch("basic", threads = 256)]
    pub fn unfold_patches(p: &Unfold) {
        let index = block_index() * block_size() + thread_index();
        let (row, packet) = p.packets.div_rem(index);
        if row < p.patches.rows {
            let bytes = match p.patches.run {
                8 => p.bytes::<u64>(row, 8 * packet),
                2 => p.bytes::<u16>(row, 8 * packet),
                _ => p.bytes::<u8>(row, 8 * packet),
            };
            p.out.store(8 * index, Pixel::halves(bytes));
        }
    }
}
