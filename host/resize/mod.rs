//! Resizes and crops an image to a model's input, with the same bytes as Pillow and transformers give.
//!
//! A resize is two passes, one for each axis, rounded to bytes in between. A [`Plan`] holds both passes'
//! fixed-point weights, for the pixels that survive the crop only. The CPU and the GPU run the same plan.

mod filter;
mod passes;
mod size;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::{Arc, Mutex};

use gpu::resize::{FourWeights, PRECISION};
use image::RgbImage;

pub use filter::Filter;
pub use size::Size;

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
    /// The width and height of every result, or the largest square where each has its own. With no crop,
    /// [`Size::ShortSide`] keeps the central square.
    pub fn output(&self) -> (u32, u32) {
        match self.size {
            Size::Patches { side, most } => (side * most.isqrt(), side * most.isqrt()),
            _ => self.output_of((1, 1)),
        }
    }

    fn output_of(&self, image: (u32, u32)) -> (u32, u32) {
        self.crop.unwrap_or_else(|| self.size.kept(image))
    }

    /// The grey of what lies outside the image. Only the cores can make it anything but black.
    pub(crate) fn fill(&self) -> u8 {
        if let Size::Contain { fill, .. } = self.size { fill } else { 0 }
    }

    /// The resized image, as rows of RGB bytes.
    pub fn apply(&self, image: &RgbImage) -> Vec<u8> {
        self.plan(image.dimensions()).apply(image)
    }

    /// How to resize any image of this width and height.
    pub(crate) fn plan(&self, (width, height): (u32, u32)) -> Plan {
        let (w, h) = (i64::from(width), i64::from(height));
        let (scaled_w, scaled_h) = self.size.scaled((width, height));
        let (out_width, out_height) = self.output_of((width, height));
        let axis = |length: u32, scaled, kept: u32| {
            let offset = self.size.offset(scaled - i64::from(kept));
            Axis::new(self.filter, length as usize, scaled, offset..offset + i64::from(kept))
        };
        Plan {
            horizontal: axis(width, scaled_w, out_width),
            vertical: axis(height, scaled_h, out_height),
            fill: self.fill(),
            // The rule of Pillow 13. The order shows in the result, through the rounding in between.
            vertical_first: h > scaled_h && h - scaled_h > 2 * (w - scaled_w),
        }
    }
}

/// Makes the plans of one [`Resize`]. In many collections all images have one size, so it keeps the last.
pub struct Planner {
    resize: Resize,
    last: Mutex<Option<Arc<Plan>>>,
}

impl Planner {
    pub fn new(resize: Resize) -> Self {
        Self { resize, last: Mutex::default() }
    }

    /// For images that have been resized already, and stay as they are.
    pub fn unchanged() -> Self {
        Self::new(Resize { size: Size::Same, crop: None, filter: Filter::Nearest })
    }

    pub fn plan(&self, size: (u32, u32)) -> Arc<Plan> {
        let last = || self.last.lock().expect("nothing panics under the lock");
        let fits = |plan: &Arc<Plan>| (plan.horizontal.length as u32, plan.vertical.length as u32) == size;
        let known = last().clone().filter(fits);
        known.unwrap_or_else(|| {
            let plan = Arc::new(self.resize.plan(size));
            last().insert(plan).clone()
        })
    }
}

/// A resize for images of one size.
pub struct Plan {
    pub horizontal: Axis,
    pub vertical: Axis,
    pub vertical_first: bool,
    fill: u8,
}

impl Plan {
    /// The result's width and height.
    pub fn output(&self) -> (usize, usize) {
        (self.horizontal.starts.len(), self.vertical.starts.len())
    }

    /// The length of its weights, in either of their two layouts.
    pub fn table_bytes(&self) -> usize {
        size_of_val(&*self.horizontal.interleaved) + size_of_val(&*self.vertical.interleaved)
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
pub struct Axis {
    /// The image's length along this axis.
    pub length: usize,
    /// The inputs that any output reads.
    pub used: Range<usize>,
    /// The outputs that lie inside the image.
    inside: Range<usize>,
    pub taps: usize,
    /// Each output's first input, counted from `used.start`.
    pub starts: Vec<u32>,
    /// Each output's `taps` weights.
    pub weights: Vec<i32>,
    /// The same as a GPU reads them: every output's first four, then every output's next four.
    pub interleaved: Vec<FourWeights>,
}

impl Axis {
    /// Scales `length` inputs to `scaled`, and keeps a range of them, which may reach past both ends.
    fn new(filter: Filter, length: usize, scaled: i64, kept: Range<i64>) -> Self {
        let (offset, kept) = (kept.start, kept.end - kept.start);
        let computed = offset.max(0) as usize..(offset + kept).min(scaled) as usize;
        let windows = filter.windows(length, scaled as usize, computed);

        let taps = windows.iter().map(|window| window.weights.len()).max().unwrap_or(1);
        let end = windows.iter().map(|window| window.start + window.weights.len()).max().unwrap_or(taps);
        let used = windows.first().map_or(0, |window| window.start).min(end - taps)..end;

        // Zeros fill the short windows at the edges, and the whole of an output outside the image.
        let (mut starts, mut weights) = (vec![0; kept as usize], vec![0; kept as usize * taps]);
        let first = (-offset).max(0) as usize;
        let inside = first..first + windows.len();
        for (output, window) in inside.clone().zip(windows) {
            let start = window.start.min(end - taps);
            starts[output] = (start - used.start) as u32;
            let slots = &mut weights[output * taps + window.start - start..];
            for (slot, weight) in slots.iter_mut().zip(window.weights) {
                *slot = (weight * f64::from(1 << PRECISION) + 0.5f64.copysign(weight)) as i32;
            }
        }
        let mut interleaved = vec![FourWeights::default(); taps.div_ceil(4) * starts.len()];
        for (output, weights) in weights.chunks(taps).enumerate() {
            for (step, four) in weights.chunks(4).enumerate() {
                interleaved[step * starts.len() + output].0[..four.len()].copy_from_slice(four);
            }
        }
        Self { length, used, inside, taps, starts, weights, interleaved }
    }

    /// Each output's first input and weights.
    pub fn windows(&self) -> impl Iterator<Item = (usize, &[i32])> {
        self.starts.iter().map(|&start| start as usize).zip(self.weights.chunks_exact(self.taps))
    }
}
