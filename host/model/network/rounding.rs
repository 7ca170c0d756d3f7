//! Rounds a layer's weights to bytes, so that their errors cancel where its inputs are large.
//!
//! Rounding each weight to its nearest byte errs alike in every direction. But tokens lie mostly along a few, and
//! the layernorm before the layer gives those away: it has learnt to shrink the large channels, and to shift what
//! all tokens share. So no sample data is needed. Each weight is nudged, before it is rounded, to make up for the
//! error that those before it have left along these directions.

use gpu::quantise::LARGEST;
use half::f16;

use super::basis::Basis;
use crate::backend::Int8Layer;
use crate::vector::{add_multiple, dot, scale, vectorised};

/// The most directions that are guarded: the shift, and then channels.
const DIRECTIONS: usize = 32;
/// Each direction adds a little error to all the others, so a narrow stream has fewer.
const WIDTH_PER_CHANNEL: usize = 24;
/// How far a token is taken to reach along a guarded channel, where it reaches 1 along any other.
const CHANNEL_REACH: f32 = 4.0;
/// The same, along the shift.
const SHIFT_REACH: f32 = 16.0;

/// A value for each guarded direction.
type Along = [f32; DIRECTIONS];

/// How to round the layers that read one layernorm. Both lists have an entry for each input.
pub struct Rounding {
    /// What an error of 1 in that input's weight adds along each direction.
    effects: Vec<Along>,
    /// How far to nudge that weight for an error of 1 along each direction.
    nudges: Vec<Along>,
}

impl Rounding {
    /// For a layernorm `γx + β` of a stream that is in `basis`.
    pub fn after_norm(gamma: &[f32], beta: &[f32], basis: &Basis) -> Self {
        let mut effects = directions(gamma, beta);
        basis.rotate(effects.as_flattened_mut());
        Self { nudges: nudges(&effects), effects }
    }

    /// Rounds each output's row of `weight` by a scale of its own.
    pub fn layer(&self, weight: &[f32], bias: &[f32]) -> Int8Layer {
        let inputs = self.effects.len();
        let (mut bytes, mut scales_and_biases) = (vec![0; weight.len()], Vec::new());
        for ((row, bytes), &bias) in weight.chunks(inputs).zip(bytes.chunks_mut(inputs)).zip(bias) {
            let scale = scale_of(row, LARGEST);
            vectorised(
                #[inline(always)]
                || self.round_row(row, scale.to_f32().recip(), bytes),
            );
            scales_and_biases.push([scale, f16::from_f32(bias)]);
        }
        Int8Layer { inputs, weight: bytes, scales_and_biases }
    }

    #[inline(always)]
    fn round_row(&self, row: &[f32], factor: f32, bytes: &mut [i8]) {
        let mut errors = [0.0; DIRECTIONS];
        for (((weight, byte), effect), nudge) in row.iter().zip(bytes).zip(&self.effects).zip(&self.nudges) {
            let exact = weight * factor;
            let rounded = (exact - dot(nudge, &errors)).round_ties_even().clamp(-LARGEST, LARGEST);
            add_multiple(&mut errors, rounded - exact, effect);
            *byte = rounded as i8;
        }
    }
}

/// The guarded directions as columns, with a row for each channel. Each is as long as its reach.
fn directions(gamma: &[f32], beta: &[f32]) -> Vec<Along> {
    let mut rows = vec![[0.0; DIRECTIONS]; gamma.len()];
    let mut shift = Vec::from_iter(beta.iter().zip(gamma).map(|(beta, gamma)| beta * gamma.signum()));
    let mut channels = Vec::from_iter(0..gamma.len());
    channels.sort_by(|&a, &b| gamma[a].abs().total_cmp(&gamma[b].abs()));
    for (direction, &channel) in (1..DIRECTIONS).zip(&channels[..gamma.len() / WIDTH_PER_CHANNEL]) {
        rows[channel][direction] = CHANNEL_REACH;
        shift[channel] = 0.0;
    }
    let length = dot(&shift, &shift).sqrt();
    if length > 0.0 {
        scale(&mut shift, SHIFT_REACH / length);
    }
    rows.iter_mut().zip(shift).for_each(|(row, shift)| row[0] = shift);
    rows
}

/// The nudges that leave the least sum of squares, of the weights' errors and of the errors along the directions.
///
/// It works back from the last input. Errors `e` along the directions will cost `eᵀ C e` once the inputs still to
/// come have made up for what they can, and each further input lowers `C`, by Sherman and Morrison's formula.
fn nudges(effects: &[Along]) -> Vec<Along> {
    let mut cost: [Along; DIRECTIONS] =
        std::array::from_fn(|row| std::array::from_fn(|column| f32::from(row == column)));
    let mut nudges = effects.to_vec();
    for (nudge, effect) in nudges.iter_mut().zip(effects).rev() {
        let slope = cost.map(|row| dot(&row, effect));
        let curvature = 1.0 + dot(&slope, effect);
        *nudge = slope.map(|slope| slope / curvature);
        cost.iter_mut().zip(slope).for_each(|(row, slope)| add_multiple(row, -slope, nudge));
    }
    nudges
}

/// What 1 stands for, when `row` is rounded to a format that reaches `limit`.
pub fn scale_of(row: &[f32], limit: f32) -> f16 {
    // In this order of floats, a NaN is the largest, and so makes the output one too.
    let largest = row.iter().map(|value| value.abs()).max_by(f32::total_cmp).unwrap_or(0.0);
    // The next f16 up, so that no byte is too large, and none is divided by zero.
    let nearest = f16::from_f32(largest / limit);
    if nearest.is_finite() { f16::from_bits(nearest.to_bits() + 1) } else { nearest }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WIDTH: usize = 768;
    const OUTPUTS: usize = 200;

    fn noise(seed: u64, len: usize) -> Vec<f32> {
        let mut random = fastrand::Rng::with_seed(seed);
        Vec::from_iter((0..len).map(|_| random.f32() - 0.5))
    }

    /// The mean square of the outputs' errors for `token`, over what rounding to the nearest byte leaves on average.
    fn relative_error(gamma: &[f32], beta: &[f32], mut token: Vec<f32>) -> f64 {
        let (basis, weight) = (Basis::new(WIDTH), noise(1, OUTPUTS * WIDTH));
        let layer = Rounding::after_norm(gamma, beta, &basis).layer(&weight, &[0.0; OUTPUTS]);
        basis.rotate(&mut token);
        let rows = weight.chunks(WIDTH).zip(layer.weight.chunks(WIDTH)).zip(&layer.scales_and_biases);
        let squares = rows.map(|((row, bytes), [scale, _])| {
            let errors = row
                .iter()
                .zip(bytes)
                .map(|(&exact, &byte)| f64::from(byte) - f64::from(exact) / scale.to_f64());
            errors.zip(&token).map(|(error, &value)| error * f64::from(value)).sum::<f64>().powi(2)
        });
        squares.sum::<f64>() / OUTPUTS as f64 / (f64::from(dot(&token, &token)) / 12.0)
    }

    #[test]
    fn errors_cancel_along_shrunken_channels_and_the_shift_and_barely_grow_elsewhere() {
        let (mut gamma, beta) = (vec![1.0; WIDTH], noise(2, WIDTH));
        (gamma[500], gamma[700]) = (-0.1, 0.0);
        let channel = |large| Vec::from_iter((0..WIDTH).map(|index| f32::from(index == large)));
        for token in [channel(500), channel(700), beta.clone()] {
            let error = relative_error(&gamma, &beta, token);
            assert!(error < 0.1, "{error}");
        }
        for token in [channel(600), noise(3, WIDTH)] {
            let error = relative_error(&gamma, &beta, token);
            assert!((0.7..1.4).contains(&error), "{error}");
        }
    }

    #[test]
    fn a_layernorm_with_no_shift_or_no_gain_does_no_harm() {
        for gamma in [0.0, 1.0] {
            let error = relative_error(&[gamma; WIDTH], &[0.0; WIDTH], noise(3, WIDTH));
            assert!((0.7..1.4).contains(&error), "{error}");
        }
    }
}
