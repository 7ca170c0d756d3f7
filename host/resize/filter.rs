//! Pillow's resampling filters. The arithmetic keeps Pillow's order, so that the weights round alike.

use std::f64::consts::PI;
use std::ops::Range;

/// A resampling filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    /// The one nearest input.
    Nearest,
    /// A sinc of three lobes.
    Lanczos,
    /// A triangle.
    Bilinear,
    /// Keys' cubic, with a = -0.5.
    Bicubic,
    /// Equal weights.
    Box,
    /// A sinc of one lobe, under Hamming's window.
    Hamming,
}

/// The inputs that make one output, with weights that sum to 1.
pub(crate) struct Window {
    pub start: usize,
    pub weights: Vec<f64>,
}

impl Filter {
    /// The filter that a preprocessor config's `resample` names.
    pub fn from_pillow(code: u32) -> Option<Self> {
        let filters = [Self::Nearest, Self::Lanczos, Self::Bilinear, Self::Bicubic, Self::Box, Self::Hamming];
        filters.get(code as usize).copied()
    }

    /// The windows of `outputs`, when `length` inputs are scaled to `scaled`.
    pub(crate) fn windows(self, length: usize, scaled: usize, outputs: Range<usize>) -> Vec<Window> {
        let scale = length as f64 / scaled as f64;
        if self == Self::Nearest || length == scaled {
            // Pillow adds up the steps, which rounds otherwise than a product.
            let centres = std::iter::successors(Some(scale / 2.0), |centre| Some(centre + scale));
            let nearest = |centre| Window { start: (centre as usize).min(length - 1), weights: vec![1.0] };
            return centres.take(outputs.end).skip(outputs.start).map(nearest).collect();
        }

        // To shrink without aliasing, the filter is stretched over the inputs.
        let stretch = scale.max(1.0);
        let (reach, squeeze) = (self.reach() * stretch, 1.0 / stretch);
        let window = |output| {
            let centre = (output as f64 + 0.5) * scale;
            let inputs = (centre - reach + 0.5) as usize..((centre + reach + 0.5) as usize).min(length);
            let weight = |input| self.at((input as f64 - centre + 0.5) * squeeze);
            let mut weights: Vec<f64> = inputs.clone().map(weight).collect();
            let sum: f64 = weights.iter().sum();
            weights.iter_mut().for_each(|weight| *weight /= sum);
            Window { start: inputs.start, weights }
        };
        outputs.map(window).collect()
    }

    /// The distance past which the filter is zero.
    fn reach(self) -> f64 {
        match self {
            Self::Nearest | Self::Box => 0.5,
            Self::Bilinear | Self::Hamming => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn at(self, offset: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (x * PI).sin() / (x * PI) };
        let x = offset.abs();
        match self {
            Self::Nearest | Self::Box => f64::from(-0.5 < offset && offset <= 0.5),
            _ if x >= self.reach() => 0.0,
            _ if x == 0.0 => 1.0,
            Self::Bilinear => 1.0 - x,
            Self::Hamming => sinc(x) * (f64::from(0.54f32) + f64::from(0.46f32) * (x * PI).cos()),
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
            Self::Lanczos => sinc(x) * sinc(x / 3.0),
        }
    }
}
