//! Convolution of any rank, as an implicit matmul.
//!
//! Take a row for each output position, holding everything under its window, and a convolution is
//! that matrix times the weights. [`Windows`] is that matrix without the memory: it works out where in
//! the input each entry is, as a matmul kernel asks for it. So there are no kernels in this file, and
//! convolution gets the matmul's tensor cores and its fused epilogue.
//!
//! Tensors are channels-last. A row is (image, output position), and a column (tap, channel).

use crate::divisor::Divisor;
use crate::element::Element;
use crate::matmul::Operand;
use crate::registers::Registers;
use crate::view::Global;

/// The most spatial axes that a convolution may have.
pub const MAX_RANK: usize = 6;

/// One spatial axis.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Axis {
    /// Positions in the input.
    pub input: u32,
    /// Positions in the output.
    pub output: Divisor,
    /// Positions in the window.
    pub taps: Divisor,
    /// Positions from one window to the next.
    pub stride: u32,
    /// Zeros before the input's first position.
    pub padding: u32,
    /// Positions from one tap to the next.
    pub dilation: u32,
    /// Elements from one input position to the next.
    pub pitch: u32,
}

impl Axis {
    /// Where in the input the window for this output position starts. In the padding, it wraps.
    #[inline(always)]
    pub fn corner(&self, output: u32) -> u32 {
        (output * self.stride).wrapping_sub(self.padding)
    }
}

/// The windows of an input, as a matrix. It serves any rank up to `AXES`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Windows<T, const AXES: usize> {
    /// `[images, positions.., groups * channels]`
    pub input: Global<T>,
    /// The spatial axes, innermost first. Those past the rank have one position and one tap.
    pub axes: Registers<Axis, AXES>,
    /// Input channels in each group.
    pub channels: Divisor,
    /// Elements from one image to the next.
    pub image_pitch: u32,
    /// Rows in the matrix: images times output positions.
    pub rows: u32,
    /// Columns in the matrix: taps times channels.
    pub columns: u32,
    /// How many entries one load can take: see [`Operand::run`].
    pub run: u32,
}

/// A window's corner in the input, or a tap's distance from that corner.
///
/// A corner in the padding has a negative position. The arithmetic wraps, so such a position is a
/// huge unsigned one, and a single comparison tests both ends of an axis.
#[derive(Clone, Copy)]
pub struct WindowOffset<const AXES: usize> {
    position: Registers<u32, AXES>,
    /// A corner's index in the input, or the elements from a corner to a tap.
    pub index: u32,
}

impl<T: Element, const AXES: usize> Operand for Windows<T, AXES> {
    type Element = T;
    type Row = WindowOffset<AXES>;
    type Column = (WindowOffset<AXES>, bool);

    #[inline(always)]
    fn data(&self) -> Global<T> {
        self.input
    }

    #[inline(always)]
    fn rows(&self) -> u32 {
        self.rows
    }

    #[inline(always)]
    fn row(&self, row: u32, group: u32) -> WindowOffset<AXES> {
        let mut corner = WindowOffset { position: Registers::splat(0), index: group * self.channels.get() };
        let mut rest = row.min(self.rows - 1);
        unroll!(for i in 0..AXES as u32 {
            let axis = &self.axes[i];
            let (outer, output) = axis.output.div_rem(rest);
            corner.position[i] = axis.corner(output);
            corner.index = corner.index.wrapping_add(corner.position[i].wrapping_mul(axis.pitch));
            rest = outer;
        });
        WindowOffset { index: corner.index.wrapping_add(rest * self.image_pitch), ..corner }
    }

    #[inline(always)]
    fn column(&self, column: u32) -> (WindowOffset<AXES>, bool) {
        let (mut rest, channel) = self.channels.div_rem(column);
        let mut tap = WindowOffset { position: Registers::splat(0), index: channel };
        unroll!(for i in 0..AXES as u32 {
            let axis = &self.axes[i];
            let (outer, step) = axis.taps.div_rem(rest);
            tap.position[i] = step * axis.dilation;
            tap.index = tap.index.wrapping_add(tap.position[i].wrapping_mul(axis.pitch));
            rest = outer;
        });
        (tap, column < self.columns)
    }

    #[inline(always)]
    fn locate(
        &self,
        corner: &WindowOffset<AXES>,
        &(tap, mut inside): &(WindowOffset<AXES>, bool),
    ) -> (u32, bool) {
        unroll!(for i in 0..AXES as u32 {
            inside &= corner.position[i].wrapping_add(tap.position[i]) < self.axes[i].input;
        });
        (corner.index.wrapping_add(tap.index), inside)
    }

    #[inline(always)]
    fn run(&self) -> u32 {
        self.run
    }
}
