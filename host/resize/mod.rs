//! Resizes and crops an image to a model's input, with the same bytes as Pillow and transformers give.
//!
//! A resize is two passes, one for each axis, rounded to bytes in between. A [`Plan`] holds both passes'
//! fixed-point weights, for the pixels that survive the crop only. The CPU and the GPU run the same plan.

mod filter;
mod passes;
#[cfg(test)]
mod tests;

use std::ops::Range;

use gpu::resize::PRECISION;
use image::RgbImage;

pub use filter::Filter;

/// The size that an image is scaled to, before any crop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// The short side gets this length, and the long side keeps the aspect ratio, rounded down.
    ShortSide(u32),
    /// This size, whatever the aspect ratio.
    Exact {
        /// In pixels.
        width: u32,
        /// In pixels.
        height: u32,
    },
}

/// How a model wants its images.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resize {
    /// What they are scaled to.
    pub size: Size,
    /// The width and height of the centre that is kept. What lies outside the image is black.
    pub crop: Option<(u32, u32)>,
    /// What scales them.
    pub filter: Filter,
}

impl Resize {
    /// The width and height of every result. With no crop, [`Size::ShortSide`] keeps the central square.
    pub fn output(&self) -> (u32, u32) {
        self.crop.unwrap_or(match self.size {
            Size::ShortSide(side) => (side, side),
            Size::Exact { width, height } => (width, height),
        })
    }

    /// The resized image, as rows of RGB bytes.
    pub fn apply(&self, image: &RgbImage) -> Vec<u8> {
        self.plan(image.dimensions()).apply(image)
    }

    /// How to resize any image of this width and height.
    pub(crate) fn plan(&self, (width, height): (u32, u32)) -> Plan {
        let (w, h) = (i64::from(width), i64::from(height));
        let (scaled_w, scaled_h) = match self.size {
            Size::ShortSide(side) => (i64::from(side) * w / w.min(h), i64::from(side) * h / w.min(h)),
            Size::Exact { width, height } => (width.into(), height.into()),
        };
        let (out_width, out_height) = self.output();
        Plan {
            horizontal: Axis::new(self.filter, width as usize, scaled_w, out_width.into()),
            vertical: Axis::new(self.filter, height as usize, scaled_h, out_height.into()),
            // The rule of Pillow 13. The order shows in the result, through the rounding in between.
            vertical_first: h > scaled_h && h - scaled_h > 2 * (w - scaled_w),
        }
    }
}

/// A resize for images of one size.
pub(crate) struct Plan {
    pub horizontal: Axis,
    pub vertical: Axis,
    pub vertical_first: bool,
}

impl Plan {
    /// The result's width and height.
    pub fn output(&self) -> (usize, usize) {
        (self.horizontal.starts.len(), self.vertical.starts.len())
    }

    /// The width and height between the two passes.
    pub fn between(&self) -> (usize, usize) {
        let (width, height) = self.output();
        if self.vertical_first {
            (self.horizontal.used.len(), height)
        } else {
            (width, self.vertical.used.len())
        }
    }
}

/// One pass: each output is a weighted sum of `taps` neighbouring inputs.
pub(crate) struct Axis {
    /// The image's length along this axis.
    pub length: usize,
    /// The inputs that any output reads.
    pub used: Range<usize>,
    pub taps: usize,
    /// Each output's first input, counted from `used.start`.
    pub starts: Vec<usize>,
    /// Each output's `taps` weights.
    pub weights: Vec<i32>,
}

impl Axis {
    /// Scales `length` inputs to `scaled`, and keeps the `kept` in the middle.
    fn new(filter: Filter, length: usize, scaled: i64, kept: i64) -> Self {
        let offset = (scaled - kept).div_euclid(2);
        let inside = offset.max(0) as usize..(offset + kept).min(scaled) as usize;
        let windows = filter.windows(length, scaled as usize, inside);

        let taps = windows.iter().map(|window| window.weights.len()).max().unwrap_or(1);
        let end = windows.iter().map(|window| window.start + window.weights.len()).max().unwrap_or(taps);
        let used = windows.first().map_or(0, |window| window.start).min(end - taps)..end;

        // Zeros fill the short windows at the edges, and the whole of an output outside the image.
        let (mut starts, mut weights) = (vec![0; kept as usize], vec![0; kept as usize * taps]);
        for (output, window) in ((-offset).max(0) as usize..).zip(windows) {
            let start = window.start.min(end - taps);
            starts[output] = start - used.start;
            let slots = &mut weights[output * taps + window.start - start..];
            for (slot, weight) in slots.iter_mut().zip(window.weights) {
                *slot = (weight * f64::from(1 << PRECISION) + 0.5f64.copysign(weight)) as i32;
            }
        }
        Self { length, used, taps, starts, weights }
    }

    /// Each output's first input and weights.
    pub fn windows(&self) -> impl Iterator<Item = (usize, &[i32])> {
        self.starts.iter().copied().zip(self.weights.chunks_exact(self.taps))
    }
}
