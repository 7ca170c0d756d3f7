//! Inference batch norm: a scale and a bias for each channel.
//!
//! The tensor is seen as rows in which the channels repeat: pixels for channels-last, whole images
//! for NCHW. A channel's four statistics outweigh the value that they act on, so a thread keeps to
//! one place in the row and uses them for [`DEPTH`] rows.

use crate::arch::rsqrt;
use crate::divisor::Divisor;
use crate::element::Float;
use crate::reduce::{Team, Thread};
use crate::registers::Registers;
use crate::vector::Vector;
use crate::view::Global;

/// The rows that a thread takes.
pub const DEPTH: u32 = 4;

/// `out = (x - mean) / sqrt(variance + epsilon) * gamma + beta`
#[repr(C)]
pub struct BatchNorm<T> {
    /// `[rows, channels, plane]`
    pub x: Global<T>,
    /// Rows in `x`.
    pub rows: u32,
    /// `channels * plane`
    pub width: Divisor,
    /// How many neighbours share a channel: 1 for channels-last.
    pub plane: Divisor,
    /// `[channels]`
    pub mean: Global<f32>,
    /// `[channels]`
    pub variance: Global<f32>,
    /// `[channels]`
    pub gamma: Global<f32>,
    /// `[channels]`
    pub beta: Global<f32>,
    /// Added to the variance.
    pub epsilon: f32,
    /// `[rows, channels, plane]`
    pub out: Global<T>,
}

impl<T: Float> BatchNorm<T> {
    /// The mean, the scale and the bias of the vector at `column`.
    #[inline(always)]
    fn coefficients<const N: usize>(&self, column: u32) -> [Vector<N>; 3] {
        let channel = |i: u32| self.plane.div_rem(column + i).0;
        if self.plane.get() == 1 {
            self.combine(|statistic| Vector::load(statistic, column))
        } else if channel(0) == channel(N as u32 - 1) {
            self.combine(|statistic| Vector::splat(statistic.get(channel(0))))
        } else {
            self.combine(|statistic| Vector::from_fn(|i| statistic.get(channel(i))))
        }
    }

    #[inline(always)]
    fn combine<const N: usize>(&self, read: impl Fn(Global<f32>) -> Vector<N>) -> [Vector<N>; 3] {
        [read(self.mean), read(self.gamma) * (read(self.variance) + self.epsilon).map(rsqrt), read(self.beta)]
    }

    #[inline(always)]
    fn run<const N: usize>(&self) {
        let (group, column) = self.width.div_rem(Thread::index() * N as u32);
        let first = group * DEPTH;
        if first >= self.rows {
            return;
        }
        // Past the end it reads the last row again. A branch would keep the loads apart.
        let index = |i: u32| (first + i).min(self.rows - 1) * self.width.get() + column;
        let mut x = Registers::<_, { DEPTH as usize }>::splat(Vector::<N>::splat(0.0));
        unroll!(for i in 0..DEPTH {
            x[i] = Vector::load(self.x, index(i));
        });
        let [mean, scale, bias] = self.coefficients(column);
        unroll!(for i in 0..DEPTH {
            if first + i < self.rows {
                ((x[i] - mean) * scale + bias).store(self.out, index(i));
            }
        });
    }
}

kernel! {
    /// Batch norm with given statistics.
    #[launch("basic", threads = 256)]
    pub fn batch_norm<T: Float>(p: &BatchNorm<T>) {
        vectorised!(T, p.width.get(), |N| p.run::<N>())
    }
}
