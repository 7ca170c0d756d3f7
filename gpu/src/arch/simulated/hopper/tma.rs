//! What TMA copies: boxes of rows of 64 values, from a matrix or from the windows of a convolution.

use super::{address_of, swizzle, ROW_BYTES};
use crate::arch::hopper::{Barrier, Corners, TensorMap};
use crate::arch::simulated::{fault, hooks};
use crate::element::{Half, Packet};
use crate::view::{Global, Shared};
use std::panic::Location;

/// A row of a tile, as shared memory holds it.
pub type TileRow = [Packet; 8];

/// One copy, with its data.
pub struct BoxCopy<'a> {
    /// Where the first row goes.
    pub to: u32,
    /// The rows, already swizzled.
    pub rows: &'a [TileRow],
    /// The address of the barrier that counts the bytes.
    pub barrier: u32,
    /// For a multicast, a bit for each block of the cluster that gets the rows.
    pub blocks: Option<u16>,
}

/// What a [`TensorMap`] holds in the simulator.
#[derive(Clone, Copy)]
pub struct Tensor {
    /// The values.
    pub data: Global<Half>,
    /// `[images, height, width, channels]`. A matrix is `[1, 1, rows, columns]`.
    pub shape: [u32; 4],
    /// The rows that one copy moves.
    pub box_rows: u32,
    /// In im2col mode, where the windows are.
    pub corners: Option<Corners>,
}

/// The first word of a map that [`Tensor::encode`] made, for each mode.
const TILED: u64 = u64::from_be_bytes(*b"a matrix");
const IM2COL: u64 = u64::from_be_bytes(*b"windows ");

impl Tensor {
    /// The map, or the rule of the driver's that this tensor breaks.
    pub fn encode(self) -> Result<TensorMap, &'static str> {
        let near = |corner: &i32| (-128..128).contains(corner);
        let walkable = |Corners { first, last, stride }| {
            first.iter().chain(&last).all(near) && stride.iter().all(|stride| (1..=8).contains(stride))
        };
        let most_rows = if self.corners.is_some() { 1024 } else { 256 };
        if self.data.address() % 16 != 0 || self.shape[3] % 8 != 0 {
            Err("each row must start at a multiple of 16 bytes")
        } else if self.shape.contains(&0) {
            Err("the tensor is empty")
        } else if !(1..=most_rows).contains(&self.box_rows) {
            Err("a box has 1 to 256 rows, or up to 1,024 windows")
        } else if !self.corners.map_or(true, walkable) {
            Err("corners are from -128 to 127, and strides from 1 to 8")
        } else {
            let mode = if self.corners.is_some() { IM2COL } else { TILED };
            let Corners { first, last, stride } = self.corners.unwrap_or_default();
            let header = [mode, self.data.address(), self.data.len().into(), self.box_rows.into()];
            let corners = first.into_iter().chain(last).map(|corner| corner as u32).chain(stride);
            let mut words = header.into_iter().chain(self.shape.into_iter().chain(corners).map(u64::from));
            Ok(TensorMap([(); 16].map(|()| words.next().unwrap_or(0))))
        }
    }

    /// Undoes [`Tensor::encode`], for a copy that needs a map of this `mode`.
    #[track_caller]
    fn decode(map: &TensorMap, mode: u64) -> Self {
        if map.0[0] != mode {
            let name = if mode == TILED { "tiled" } else { "im2col" };
            fault(
                format_args!("the tensor map was not encoded in {name} mode, for the copy"),
                Location::caller(),
            );
        }
        let word = |i: usize| map.0[i] as u32;
        let corners = || Corners {
            first: [word(8) as i32, word(9) as i32],
            last: [word(10) as i32, word(11) as i32],
            stride: [word(12), word(13)],
        };
        // SAFETY: the launch promised that what its maps describe is live memory.
        let data = unsafe { Global::new(map.0[1], word(2)) };
        Self {
            data,
            shape: [4, 5, 6, 7].map(word),
            box_rows: word(3),
            corners: (mode == IM2COL).then(corners),
        }
    }

    /// The 64 channels from `channel` of the pixel at (image, y, x), with zeros outside the tensor.
    #[track_caller]
    fn row(&self, pixel: [i64; 3], channel: i64) -> TileRow {
        let [images, height, width, channels] = self.shape.map(i64::from);
        let (inside, mut row) = (channel.max(0)..channels.min(channel + 64), [Packet::ZERO; 8]);
        if inside.is_empty()
            || pixel.iter().zip([images, height, width]).any(|(i, len)| !(0..len).contains(i))
        {
            return row;
        }
        let start = ((pixel[0] * height + pixel[1]) * width + pixel[2]) * channels;
        let first = self.data.pointer::<Packet>((start + inside.start) as u32);
        hooks().hopper().read_for_copy(
            first as usize,
            2 * (inside.end - inside.start) as u32,
            Location::caller(),
        );
        for at in inside.step_by(8) {
            // SAFETY: `pointer` checks that it is inside the view, which the launch promised is of live memory.
            row[(at - channel) as usize / 8] =
                unsafe { self.data.pointer::<Packet>((start + at) as u32).read() };
        }
        row
    }

    /// Starts copying the 64 channels from `channel` of a box of `pixels`.
    #[track_caller]
    fn copy(
        &self,
        pixels: impl Iterator<Item = [i64; 3]>,
        channel: u32,
        to: Shared<Half>,
        done: Barrier,
        blocks: Option<u16>,
    ) {
        let site = Location::caller();
        if to.address() % ROW_BYTES != 0 {
            fault(format_args!("shared byte {} is no multiple of 128, for the TMA copy", to.address()), site);
        }
        if channel % 8 != 0 {
            fault(format_args!("column {channel} is no multiple of 8, for the TMA copy"), site);
        }
        // Checks the bounds.
        to.pointer::<TileRow>((self.box_rows - 1) * 64);
        let mut rows = Vec::with_capacity(self.box_rows as usize);
        for (index, pixel) in (0..self.box_rows).zip(pixels) {
            // Coordinates are signed.
            let (row, address) = (self.row(pixel, (channel as i32).into()), to.address() + index * ROW_BYTES);
            rows.push(std::array::from_fn(|i| {
                row[(swizzle(address + 16 * i as u32) - address) as usize / 16]
            }));
        }
        hooks()
            .hopper()
            .copy_box(BoxCopy { to: to.address(), rows: &rows, barrier: address_of(done), blocks }, site);
    }
}

#[track_caller]
pub(crate) fn load_box(
    map: &TensorMap,
    to: Shared<Half>,
    row: u32,
    column: u32,
    done: Barrier,
    blocks: Option<u16>,
) {
    let rows = (i64::from(row as i32)..).map(|row| [0, 0, row]);
    Tensor::decode(map, TILED).copy(rows, column, to, done, blocks);
}

/// The corner moves along a row of the image, then down, and then on to the next image.
#[track_caller]
pub(crate) fn load_taps(
    map: &TensorMap,
    to: Shared<Half>,
    corner: [i32; 3],
    tap: [u16; 2],
    channel: u32,
    done: Barrier,
) {
    let tensor = Tensor::decode(map, IM2COL);
    let Corners { first, last, stride } = tensor.corners.expect("the mode is im2col");
    let reach =
        |axis: usize| i64::from(first[axis])..i64::from(tensor.shape[2 - axis]) + i64::from(last[axis]);
    let (across, down, corner) = (reach(0), reach(1), corner.map(i64::from));
    if !down.contains(&corner[1]) || !across.contains(&corner[2]) {
        fault(format_args!("no window has its corner at {corner:?}, for the TMA copy"), Location::caller());
    }
    let corners = std::iter::successors(Some(corner), |&[image, y, x]| {
        Some(match (y + i64::from(stride[1]), x + i64::from(stride[0])) {
            (_, right) if right < across.end => [image, y, right],
            (below, _) if below < down.end => [image, below, across.start],
            _ => [image + 1, down.start, across.start],
        })
    });
    let pixels = corners.map(|[image, y, x]| [image, y + i64::from(tap[0]), x + i64::from(tap[1])]);
    tensor.copy(pixels, channel, to, done, None);
}
