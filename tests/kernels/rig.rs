//! What every case works with: a device, seeded inputs, poisoned outputs, and a comparison.

use ferroclip::cuda::{Float, Gpu, Tensor};
use ferroclip::{Error, Result};
use std::fmt::Debug;
use std::ops::{Deref, RangeInclusive};

/// One test, for both devices.
pub struct Case {
    pub name: String,
    pub run: fn(&mut Rig) -> Result<()>,
}

/// `cases![plain, generic<T>]` lists functions of this file. A generic one runs for f32 and for f16.
macro_rules! cases {
    ($($name:ident $(<$T:ident>)?),* $(,)?) => {
        [$(cases!(@each $name $($T)?)),*].into_iter().flatten().collect()
    };
    (@each $name:ident) => {
        vec![cases!(@one $name "" $name)]
    };
    (@each $name:ident $T:ident) => {
        vec![cases!(@one $name "_f32" $name::<f32>), cases!(@one $name "_f16" $name::<ferroclip::cuda::f16>)]
    };
    (@one $name:ident $suffix:literal $run:expr) => {
        $crate::rig::Case {
            name: concat!(module_path!(), "::", stringify!($name), $suffix).replacen("kernels::", "", 1),
            run: $run,
        }
    };
}

/// A tensor, and the exact values in it.
pub struct Input<T: Float> {
    pub tensor: Tensor<T>,
    pub values: Vec<f64>,
}

impl<T: Float> Deref for Input<T> {
    type Target = Tensor<T>;

    fn deref(&self) -> &Tensor<T> {
        &self.tensor
    }
}

pub struct Rig {
    pub gpu: Gpu,
    /// Whether to try the larger shapes that only a real GPU can afford.
    pub large: bool,
    pub random: fastrand::Rng,
}

impl Rig {
    pub fn new(gpu: Gpu, large: bool, seed: u64) -> Self {
        Self { gpu, large, random: fastrand::Rng::with_seed(seed) }
    }

    /// A size in `range`, half of the time at or beside a multiple of 8, where the edge cases are.
    pub fn size(&mut self, range: RangeInclusive<usize>) -> usize {
        let size = self.random.usize(range.clone());
        let edge = (size.next_multiple_of(8) + [0, 1, 1, 2][self.random.usize(..4)]).saturating_sub(1);
        if self.random.bool() && range.contains(&edge) { edge } else { size }
    }

    /// A tensor of `value(index)`, rounded to `T`.
    pub fn filled<T: Float>(&self, shape: &[usize], value: impl FnMut(usize) -> f32) -> Result<Input<T>> {
        let rounded: Vec<T> = (0..shape.iter().product()).map(value).map(T::from_f32).collect();
        Ok(Input { tensor: self.gpu.tensor(shape, &rounded)?, values: widen(&rounded) })
    }

    /// A tensor of values spread evenly over `range`.
    pub fn uniform<T: Float>(&mut self, shape: &[usize], range: RangeInclusive<f32>) -> Result<Input<T>> {
        let mut random = self.random.fork();
        self.filled(shape, |_| range.start() + random.f32() * (range.end() - range.start()))
    }

    /// A tensor of values from -1 to 1.
    pub fn input<T: Float>(&mut self, shape: &[usize]) -> Result<Input<T>> {
        self.uniform(shape, -1.0..=1.0)
    }

    /// A tensor of NaNs, so that an element that is never written fails the comparison.
    pub fn output<T: Float>(&self, shape: &[usize]) -> Result<Tensor<T>> {
        self.gpu.tensor(shape, &vec![T::from_f32(f32::NAN); shape.iter().product()])
    }
}

pub fn widen<T: Float>(values: &[T]) -> Vec<f64> {
    values.iter().map(|value| value.to_f32().into()).collect()
}

/// The error that arithmetic in f32 and one rounding to `T` may leave.
pub fn tolerance<T: Float>() -> f64 {
    if size_of::<T>() == 2 { 5e-4 } else { 5e-6 }
}

/// [`assert_within`] the [`tolerance`] of `T`.
#[track_caller]
pub fn assert_close<T: Float>(actual: &Tensor<T>, expected: &[f64], context: impl Debug) {
    assert_within(tolerance::<T>(), actual, expected, context);
}

/// Checks each element's error, relative to its own size plus the root mean square of all. An
/// infinity or a NaN must be just where one is expected.
#[track_caller]
pub fn assert_within<T: Float>(tolerance: f64, actual: &Tensor<T>, expected: &[f64], context: impl Debug) {
    let values = widen(&actual.to_vec().expect("the result can be read"));
    assert_eq!(values.len(), expected.len(), "{context:?}: {actual:?}");
    let squares: f64 = expected.iter().filter(|value| value.is_finite()).map(|value| value * value).sum();
    let typical = (squares / expected.len() as f64).sqrt();
    for (index, (&value, &wanted)) in values.iter().zip(expected).enumerate() {
        let close = wanted.is_finite() && (value - wanted).abs() <= tolerance * (wanted.abs() + typical);
        let same = value == wanted || (value.is_nan() && wanted.is_nan());
        assert!(close || same, "{context:?}: element {index} of {actual:?} is {value}, not {wanted}");
    }
}

/// Checks that a launcher turned its arguments down, in words that include `naming`.
#[track_caller]
pub fn assert_refused(result: Result<()>, naming: &str) {
    assert!(
        matches!(&result, Err(Error::Invalid(why)) if why.contains(naming)),
        "{result:?} lacks {naming:?}"
    );
}
