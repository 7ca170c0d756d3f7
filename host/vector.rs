//! Arithmetic on rows, written without branches or library calls so that the compiler vectorises it.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use crate::Activation;

/// Partial results in a reduction: one AVX-512 register, and the same sums on any machine.
const LANES: usize = 16;

/// Runs `work` compiled for this CPU's widest vectors. That reaches only what is inlined into it.
#[inline(always)]
pub fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}

#[inline(always)]
pub fn add(values: &mut [f32], other: &[f32]) {
    values.iter_mut().zip(other).for_each(|(value, other)| *value += other);
}

#[inline(always)]
pub fn add_multiple(sums: &mut [f32], factor: f32, terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

#[inline(always)]
pub fn scale(values: &mut [f32], factor: f32) {
    map(values, |value| value * factor);
}

pub fn mean(values: &[f32]) -> f32 {
    reduce(values, 0.0, |sum, value| sum + value) / values.len() as f32
}

/// The dot product, which for two embeddings is their cosine.
#[inline]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        sums.iter_mut().zip(a).zip(b).for_each(|((sum, a), b)| *sum += a * b);
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}

pub fn softmax(values: &mut [f32]) {
    vectorised(
        #[inline(always)]
        || {
            let largest = reduce(values, f32::NEG_INFINITY, |a, b| if a > b { a } else { b });
            map(values, |value| exp(value - largest));
            scale(values, reduce(values, 0.0, |sum, value| sum + value).recip());
        },
    );
}

#[inline(always)]
pub fn activate(values: &mut [f32], activation: Activation) {
    // 0.5 (1 + tanh u) is the sigmoid of 2u, and here u = √(2/π) (x + 0.044715 x³).
    const GELU_TANH: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    match activation {
        Activation::Identity => {}
        Activation::Relu => map(values, |x| if x < 0.0 { 0.0 } else { x }),
        Activation::Sigmoid => map(values, sigmoid),
        Activation::Tanh => map(values, |x| 2.0 * sigmoid(2.0 * x) - 1.0),
        Activation::Gelu => map(values, |x| 0.5 * x * (1.0 + erf(x * FRAC_1_SQRT_2))),
        Activation::GeluTanh => map(values, |x| x * sigmoid(GELU_TANH * (x + 0.044715 * x * x * x))),
        Activation::QuickGelu => map(values, |x| x * sigmoid(1.702 * x)),
        Activation::Swish => map(values, |x| x * sigmoid(x)),
        _ => unreachable!("the CPU back end lacks {activation:?}"),
    }
}

#[inline(always)]
fn map(values: &mut [f32], function: impl Fn(f32) -> f32) {
    for value in values {
        *value = function(*value);
    }
}

#[inline(always)]
fn reduce(values: &[f32], identity: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let (chunks, rest) = values.as_chunks::<LANES>();
    let mut lanes = [identity; LANES];
    for chunk in chunks {
        lanes.iter_mut().zip(chunk).for_each(|(lane, &value)| *lane = combine(*lane, value));
    }
    lanes.iter().chain(rest).copied().fold(identity, combine)
}

#[inline(always)]
fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// `eˣ = 2ⁿ · eʳ`, with `n` the integer nearest to `x / ln 2`, and `eʳ` by its series.
#[inline(always)]
fn exp(x: f32) -> f32 {
    /// Past this, results no longer matter, and their products would be subnormal, which is slow.
    const LIMIT: f32 = 50.0;
    /// Adding this rounds to an integer and leaves it, plus the exponent's bias, in the low bits.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    /// ln 2 in two parts, the first of so few bits that its product with `n` is exact.
    const LN_2: (f32, f32) = (355.0 / 512.0, -2.121_944_4e-4);
    let x = x.clamp(-LIMIT, LIMIT);
    let rounded = x * LOG2_E + ROUNDER;
    let n = rounded - ROUNDER;
    let r = x - n * LN_2.0 - n * LN_2.1;
    let series = polynomial(r, [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]);
    series * f32::from_bits(rounded.to_bits() << 23)
}

/// Formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
fn erf(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.327_591_1 * x.abs());
    let series = polynomial(t, [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6]);
    (1.0 - t * series * exp(-x * x)).copysign(x)
}

/// The highest power's coefficient comes first.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    coefficients[1..].iter().fold(coefficients[0], |sum, coefficient| sum * x + coefficient)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The normal distribution's cumulative function, by the midpoint rule.
    fn normal_cdf(x: f64) -> f64 {
        const STEPS: u32 = 20_000;
        let step = x.clamp(-9.0, 9.0) / f64::from(STEPS);
        let density = |index| (-0.5 * ((f64::from(index) + 0.5) * step).powi(2)).exp();
        0.5 + (0..STEPS).map(density).sum::<f64>() * step / std::f64::consts::TAU.sqrt()
    }

    #[test]
    fn activations_match_their_definitions() {
        type Definition = fn(f64) -> f64;
        let definitions: [(Activation, Definition); 7] = [
            (Activation::Relu, |x| x.max(0.0)),
            (Activation::Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
            (Activation::Tanh, f64::tanh),
            (Activation::Gelu, |x| x * normal_cdf(x)),
            (Activation::GeluTanh, |x| {
                0.5 * x * (1.0 + (std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh())
            }),
            (Activation::QuickGelu, |x| x / (1.0 + (-1.702 * x).exp())),
            (Activation::Swish, |x| x / (1.0 + (-x).exp())),
        ];
        let inputs: Vec<f32> =
            (-100..=100).map(|step| step as f32 * 0.07).chain([-1e4, -90.0, 90.0, 1e4]).collect();
        for (activation, definition) in definitions {
            let mut outputs = [&inputs[..], &[f32::NAN]].concat();
            activate(&mut outputs, activation);
            assert!(outputs[inputs.len()].is_nan(), "{activation:?} hides a NaN");
            for (&x, &y) in inputs.iter().zip(&outputs) {
                let expected = definition(x.into());
                assert!(
                    (f64::from(y) - expected).abs() < 1e-6 * expected.abs().max(1.0),
                    "{activation:?}({x}) = {y}"
                );
            }
        }
    }

    #[test]
    fn softmax_is_stable_for_large_values() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in [1, 15, 16, 17, 197] {
            let inputs: Vec<f32> = (0..length).map(|_| 1000.0 + 30.0 * random.f32()).collect();
            let powers: Vec<f64> = inputs.iter().map(|&x| f64::from(x - 1000.0).exp()).collect();
            let mut outputs = inputs;
            softmax(&mut outputs);
            for (&output, power) in outputs.iter().zip(&powers) {
                assert!((f64::from(output) * powers.iter().sum::<f64>() / power - 1.0).abs() < 1e-5);
            }
        }
    }
}
