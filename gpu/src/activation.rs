//! Activation functions, each on one or two of the GPU's special-function instructions.

use crate::arch::{self, exp2, fast_tanh, multiply_add_halves, multiply_halves, reciprocal, select};
use crate::element::{Float, Packet};
use crate::registers::Registers;
use core::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

/// A function applied to each result of a matmul or a convolution.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
pub enum Activation {
    /// `x`
    #[default]
    Identity,
    /// `max(x, 0)`
    Relu,
    /// `1 / (1 + exp(-x))`
    Sigmoid,
    /// `tanh(x)`
    Tanh,
    /// `x Φ(x)`, where `Φ` is the standard normal distribution function.
    Gelu,
    /// `x (1 + tanh(sqrt(2 / π) (x + 0.044715 x³))) / 2`
    GeluTanh,
    /// `x sigmoid(1.702 x)`
    QuickGelu,
    /// `x sigmoid(x)`
    Swish,
}

impl Activation {
    /// Every activation.
    pub const ALL: &'static [Self] = &[
        Self::Identity,
        Self::Relu,
        Self::Sigmoid,
        Self::Tanh,
        Self::Gelu,
        Self::GeluTanh,
        Self::QuickGelu,
        Self::Swish,
    ];

    /// Whether it is a case of [`gated`].
    pub fn is_gated(self) -> bool {
        matches!(self, Self::GeluTanh | Self::QuickGelu | Self::Swish)
    }

    /// The coefficients of [`gated`], for an activation that is a case of it.
    #[inline(always)]
    pub(crate) fn gate(self) -> (f32, f32) {
        let tanh_form = self == Self::GeluTanh;
        let sigmoid_slope = select(self == Self::QuickGelu, 0.851, 0.5);
        (select(tanh_form, 0.797_884_6, sigmoid_slope), select(tanh_form, 0.035_677_41, 0.0))
    }
}

/// One f32, or [`Registers`] of them at any depth.
pub trait Values {
    /// Replaces each `x` by `function(x)`.
    fn apply(&mut self, function: impl Fn(f32) -> f32 + Copy);
}

impl Values for f32 {
    #[inline(always)]
    fn apply(&mut self, function: impl Fn(f32) -> f32 + Copy) {
        *self = function(*self);
    }
}

impl<V: Values, const N: usize> Values for Registers<V, N> {
    #[inline(always)]
    fn apply(&mut self, function: impl Fn(f32) -> f32 + Copy) {
        unroll!(for i in 0..N as u32 {
            self[i].apply(function);
        });
    }
}

/// Applies `activation` to each value, as precisely as a `T` can hold it.
///
/// All threads take the same branch, so one kernel serves every activation at next to no cost.
#[inline(always)]
pub fn activate<T: Float, V: Values>(activation: Activation, values: &mut V) {
    macro_rules! each {
        (|$x:ident| $result:expr) => {
            values.apply(
                #[inline(always)]
                |$x| $result,
            )
        };
    }
    match activation {
        Activation::Identity => {}
        // Not `max`, which would turn a NaN into a plausible zero.
        Activation::Relu => each!(|x| if x < 0.0 { 0.0 } else { x }),
        Activation::Sigmoid => each!(|x| sigmoid(x)),
        Activation::Tanh => each!(|x| if T::COARSE { fast_tanh(x) } else { 2.0 * sigmoid(2.0 * x) - 1.0 }),
        Activation::Gelu => each!(|x| if T::COARSE { coarse_gelu(x) } else { x * normal_cdf(x) }),
        Activation::GeluTanh | Activation::QuickGelu | Activation::Swish => {
            gated::<T, V>(activation.gate(), values)
        }
    }
}

#[inline(always)]
fn sigmoid(x: f32) -> f32 {
    reciprocal(1.0 + exp2(-LOG2_E * x))
}

/// Applies `x sigmoid(2 y)`, where `y = a x + b x³`. That is also `x (1 + tanh(y)) / 2`, which needs
/// one special function and not two.
#[inline(always)]
pub fn gated<T: Float, V: Values>((a, b): (f32, f32), values: &mut V) {
    values.apply(|x| {
        let y = x * (a + b * (x * x));
        if T::COARSE {
            0.5 * x * fast_tanh(y) + 0.5 * x
        } else {
            x * sigmoid(2.0 * y)
        }
    });
}

/// [`gated`] times `scale`, mostly in f16 and two values at a time. That saves a quarter of the work, and is precise
/// enough beside numbers of eight bits.
#[inline(always)]
pub fn gated_halves<const N: usize>(
    (a, b): (f32, f32),
    scale: f32,
    packets: Registers<Packet, N>,
) -> Registers<Packet, N> {
    let twice = |value: f32| arch::pack_halves(value, value);
    let gate = |x: u32| {
        // With `b` first, an `x²` that overflows never meets a `b` of zero.
        let y = multiply_halves(x, multiply_add_halves(multiply_halves(twice(b), x), x, twice(a)));
        // Not in f16, which has too few values near a tanh of -1.
        let ((low, high), half) = (arch::unpack_halves(y), 0.5 * scale);
        multiply_halves(x, arch::pack_halves(half * fast_tanh(low) + half, half * fast_tanh(high) + half))
    };
    packets.map(
        #[inline(always)]
        |Packet(pairs)| Packet(Registers(pairs).map(gate).0),
    )
}

/// The exact GELU to within 3e-5, far inside the error of `fast_tanh`, at half the cost of an erf. The
/// polynomial is a minimax fit, held at its value for |x| = 7, where tanh has long been 1.
#[inline(always)]
fn coarse_gelu(x: f32) -> f32 {
    let square = (x * x).min(49.0);
    0.5 * x * fast_tanh(x * (0.797_507_9 + square * (0.037_005_65 - 0.000_351_517 * square))) + 0.5 * x
}

/// Formula 7.1.26 of Abramowitz and Stegun's handbook, whose error in erf is below 1.5e-7.
#[inline(always)]
fn normal_cdf(x: f32) -> f32 {
    let t = reciprocal(1.0 + 0.327_591_1 * FRAC_1_SQRT_2 * x.max(-x));
    let series =
        t * (0.254_829_6 + t * (-0.284_496_72 + t * (1.421_413_8 + t * (-1.453_152_1 + t * 1.061_405_4))));
    let tail = series * exp2(-0.5 * LOG2_E * x * x - 1.0);
    if x < 0.0 {
        tail
    } else {
        1.0 - tail
    }
}
