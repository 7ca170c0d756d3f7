//! Images that each have their own grid of cells, as the rows of one matrix.
//!
//! A cell is a patch, or a place of a convolution's window. The cells of all images lie back to back, in
//! reading order, with no padding. Both kernels give a thread one vector of one cell's row. Every image
//! gets the blocks that the largest needs, so a block knows its image without a search.

use crate::arch::{block_index, block_size, reciprocal, select, thread_index};
use crate::divisor::Divisor;
use crate::element::Half;
use crate::vector::Vector;
use crate::view::Global;

/// Red, green and blue.
const CHANNELS: u32 = 3;

/// The grids of a batch, and how threads are dealt over them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Grids {
    /// Each image's first row, then the end of the last.
    pub starts: Global<u32>,
    /// The cells across each image.
    pub across: Global<u32>,
    /// Blocks for each image.
    pub blocks: Divisor,
    /// Vectors in a row.
    pub vectors: Divisor,
}

/// A thread's cell, and its place in that cell's row.
#[derive(Clone, Copy)]
struct Cell {
    y: u32,
    x: u32,
    /// The size of the image's grid.
    down: u32,
    across: u32,
    /// The row of the image's first cell, and of this one.
    first_row: u32,
    row: u32,
    vector: u32,
}

impl Grids {
    /// This thread's cell. In an image with fewer cells than the largest, `y` may be past `down`.
    #[inline(always)]
    fn cell(&self) -> Cell {
        let (image, block) = self.blocks.div_rem(block_index());
        let (index, vector) = self.vectors.div_rem(block * block_size() + thread_index());
        let (first_row, across) = (self.starts.get(image), self.across.get(image).max(1));
        let down = (self.starts.get(image + 1) - first_row) / across;
        Cell { y: index / across, x: index % across, down, across, first_row, row: first_row + index, vector }
    }
}

/// `out[cell]` = the pixels of the cell's window in (y, x, channel) order, each as `byte * scale + shift`.
#[repr(C)]
pub struct Unroll {
    /// Which rows are which image's.
    pub grids: Grids,
    /// The images back to back, as rows of RGB bytes. Each is `stride` times as large as its grid.
    pub pixels: Global<u8>,
    /// The rows in a window.
    pub side: u32,
    /// The bytes across a window.
    pub line: Divisor,
    /// The pixels from one window to the next.
    pub stride: u32,
    /// How far the first window starts outside the image, where values are zero.
    pub padding: u32,
    /// For each channel.
    pub scale: [f32; 3],
    /// For each channel.
    pub shift: [f32; 3],
    /// `[cells, 8 * vectors]`. Rows end in zeros.
    pub out: Global<Half>,
}

impl Unroll {
    #[inline(always)]
    fn value(&self, cell: Cell, column: u32) -> f32 {
        let (dy, rest) = self.line.div_rem(column);
        let (dx, channel) = (rest / CHANNELS, rest % CHANNELS);
        // In the padding these wrap, so one comparison tests both ends of an axis.
        let y = (cell.y * self.stride + dy).wrapping_sub(self.padding);
        let x = (cell.x * self.stride + dx).wrapping_sub(self.padding);
        let (height, width) = (cell.down * self.stride, cell.across * self.stride);
        if !((dy < self.side) & (y < height) & (x < width)) {
            return 0.0;
        }
        let pixel = cell.first_row * self.stride * self.stride + y * width + x;
        let of_channel =
            |[red, green, blue]: [f32; 3]| select(channel == 0, red, select(channel == 1, green, blue));
        self.pixels.get(pixel * CHANNELS + channel) as f32 * of_channel(self.scale) + of_channel(self.shift)
    }
}

/// `x[cell] +=` a square table of positions, resized to the image's grid.
#[repr(C)]
pub struct ResizedPositions {
    /// Which rows are which image's.
    pub grids: Grids,
    /// `[side, side, width]`
    pub table: Global<Half>,
    /// The positions along each side of the table.
    pub side: u32,
    /// Elements in a row.
    pub width: u32,
    /// `[cells, width]`
    pub x: Global<Half>,
}

/// Bilinear resizing along one axis: an output is the mean of the inputs under a tent. To shrink without
/// aliasing, the tent is stretched over as many inputs as make one output.
struct Tent {
    centre: f32,
    /// One over the distance at which the weight has fallen to zero.
    slope: f32,
    /// The inputs under it.
    first: u32,
    end: u32,
}

impl Tent {
    #[inline(always)]
    fn new(output: u32, outputs: u32, inputs: u32) -> Self {
        let scale = inputs as f32 * reciprocal(outputs as f32);
        let (centre, reach) = ((output as f32 + 0.5) * scale - 0.5, scale.max(1.0));
        let (first, end) = ((centre - reach + 1.0) as u32, ((centre + reach) as u32 + 1).min(inputs));
        Self { centre, slope: reciprocal(reach), first, end }
    }

    #[inline(always)]
    fn weight(&self, input: u32) -> f32 {
        let offset = input as f32 - self.centre;
        (1.0 - offset.max(-offset) * self.slope).max(0.0)
    }
}

impl ResizedPositions {
    #[inline(always)]
    fn add<const N: usize>(&self, cell: Cell) {
        let (rows, columns) =
            (Tent::new(cell.y, cell.down, self.side), Tent::new(cell.x, cell.across, self.side));
        let column = cell.vector * N as u32;
        let (mut sum, mut weights) = (Vector::<N>::splat(0.0), 0.0);
        for y in rows.first..rows.end {
            for x in columns.first..columns.end {
                let weight = rows.weight(y) * columns.weight(x);
                sum = sum + Vector::load(self.table, (y * self.side + x) * self.width + column) * weight;
                weights += weight;
            }
        }
        let at = cell.row * self.width + column;
        (Vector::load(self.x, at) + sum * reciprocal(weights)).store(self.x, at);
    }
}

kernel! {
    /// Lays each window of pixels out as a row, for a matmul to take.
    #[launch("basic", threads = 256)]
    pub fn unroll_pixels(p: &Unroll) {
        let cell = p.grids.cell();
        if cell.y < cell.down {
            let values = Vector::<8>::from_fn(
                #[inline(always)]
                |i| p.value(cell, 8 * cell.vector + i),
            );
            values.store(p.out, 8 * (cell.row * p.grids.vectors.get() + cell.vector));
        }
    }

    /// Adds each patch's position.
    #[launch("basic", threads = 256)]
    pub fn add_resized_positions(p: &ResizedPositions) {
        let cell = p.grids.cell();
        if cell.y < cell.down {
            vectorised!(Half, p.width, |N| p.add::<N>(cell))
        }
    }
}
