//! The maximum or the average of windows that slide over images, as a ladder: [`direct`], [`tiled`],
//! [`unrolled`]. [`global`] pools whole images and sequences.
//!
//! Images are channels-last. NCHW is the same thing with each plane as an image of one channel.

/// `by_reduction!(pool, |R| body)` runs `body` with the pool's [`Reduction`] as the type `R`.
macro_rules! by_reduction {
    ($pool:expr, |$R:ident| $body:expr) => {
        if $pool.average {
            type $R = $crate::reduce::Sum;
            $body
        } else {
            type $R = $crate::pool::MaxOrNan;
            $body
        }
    };
}

pub mod direct;
pub mod global;
pub mod tiled;
pub mod unrolled;

use crate::arch::select;
use crate::divisor::Divisor;
use crate::reduce::Reduction;
use crate::view::Global;

/// The maximum, or a NaN if there is one.
struct MaxOrNan;

impl Reduction for MaxOrNan {
    type Value = f32;
    const IDENTITY: f32 = f32::NEG_INFINITY;

    #[inline(always)]
    fn combine(a: f32, b: f32) -> f32 {
        select((b > a) | b.is_nan(), b, a)
    }
}

/// How the window moves along one axis.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Axis {
    /// The input's size.
    pub input: u32,
    /// The output's size.
    pub output: Divisor,
    /// The window's size.
    pub window: u32,
    /// Positions from one window to the next.
    pub stride: u32,
    /// Positions of padding at each end. They are fewer than the window's, so every window holds a value.
    pub padding: u32,
}

impl Axis {
    /// The input nearest to tap `tap` of window `output`, and whether that is the tap itself.
    #[inline(always)]
    fn tap(self, output: u32, tap: u32) -> (u32, bool) {
        let padded = output * self.stride + tap;
        let nearest = (padded.max(self.padding) - self.padding).min(self.input - 1);
        (nearest, nearest + self.padding == padded)
    }
}

/// The parameter of every rung.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pool<T> {
    /// `[images, y.input, x.input, channels]`
    pub input: Global<T>,
    /// The vertical axis.
    pub y: Axis,
    /// The horizontal axis.
    pub x: Axis,
    /// Channels in each pixel.
    pub channels: Divisor,
    /// Whether windows are added up, with padding as zeros. If not, their maximum is taken.
    pub average: bool,
    /// Multiplies each result: one over the window's area, or 1.
    pub scale: f32,
    /// `[images, y.output, x.output, channels]`
    pub out: Global<T>,
    /// The elements of the output.
    pub len: u32,
}

/// An element of a batch of images.
#[derive(Clone, Copy)]
struct Coordinates {
    image: u32,
    y: u32,
    x: u32,
    channel: u32,
}

impl Coordinates {
    /// Where element `index` is, among images of these sizes.
    #[inline(always)]
    fn of(index: u32, [rows, columns, channels]: [Divisor; 3]) -> Self {
        let (pixel, channel) = channels.div_rem(index);
        let (row, x) = columns.div_rem(pixel);
        let (image, y) = rows.div_rem(row);
        Self { image, y, x, channel }
    }
}

impl<T> Pool<T> {
    /// Where element `index` of the output is.
    #[inline(always)]
    fn coordinates(&self, index: u32) -> Coordinates {
        Coordinates::of(index, [self.y.output, self.x.output, self.channels])
    }

    /// The index of an input pixel, in the image and the channel of `element`.
    #[inline(always)]
    fn input_index(&self, element: Coordinates, y: u32, x: u32) -> u32 {
        ((element.image * self.y.input + y) * self.x.input + x) * self.channels.get() + element.channel
    }
}
