//! How the rows of a matrix divide into sequences, and into the cells of images.

use super::Backend;

/// A batch of RGB images, to be cut into square patches. Pixels past the last whole patch are unused.
#[derive(Clone, Copy)]
pub struct Patches {
    /// Images in the batch.
    pub images: usize,
    /// Pixels down an image.
    pub height: usize,
    /// Pixels across an image.
    pub width: usize,
    /// Pixels along a patch's side.
    pub patch: usize,
}

/// How a matrix's rows divide into sequences, which lie back to back.
pub enum Sequences<'a, B: Backend> {
    /// Every sequence has this many tokens.
    Equal(usize),
    /// Sequence `i` is rows `starts[i]..starts[i + 1]`. The starts must never decrease, or a GPU's blocks
    /// would race, so only this crate can make one, from the lengths of its inputs.
    #[non_exhaustive]
    Ragged {
        /// One more than there are sequences.
        starts: &'a B::Indices,
        /// The most tokens in any of them.
        longest: usize,
    },
}

/// A matrix whose rows are the cells of images, in reading order. Each image has its own grid of cells.
///
/// A GPU's kernels trust that these fields agree, so only this crate can make one.
#[non_exhaustive]
pub struct Grids<'a, B: Backend> {
    pub(crate) images: usize,
    /// Each image's first row, then the end of the last.
    pub(crate) starts: &'a B::Indices,
    /// The cells across each image.
    pub(crate) across: &'a B::Indices,
    /// The cells of all images, and of the largest.
    pub(crate) cells: usize,
    pub(crate) most_cells: usize,
}

/// A square of pixels that moves over an image, from one cell to the next.
#[derive(Clone, Copy)]
pub struct Window {
    pub side: usize,
    /// The side of a cell.
    pub stride: usize,
    /// How far the window starts above its cell, and to the left. Outside the image, values are zero.
    pub padding: usize,
    /// For each channel, a value is `byte * scale + shift`.
    pub scale: [f32; 3],
    pub shift: [f32; 3],
}

impl Window {
    /// Its values, and zeros up to a multiple of 8.
    pub fn padded_len(&self) -> usize {
        (3 * self.side * self.side).next_multiple_of(8)
    }
}

/// The size of feature maps, which lie back to back with a row of channels for each pixel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MapSize {
    pub height: usize,
    pub width: usize,
}

impl MapSize {
    pub fn square(side: usize) -> Self {
        Self { height: side, width: side }
    }

    pub fn pixels(self) -> usize {
        self.height * self.width
    }

    /// How many whole `window`s fit along each axis.
    pub fn over(self, window: Self) -> Self {
        Self { height: self.height / window.height, width: self.width / window.width }
    }
}
