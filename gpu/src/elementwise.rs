//! Operations in which each result depends on the inputs at its own index alone.
//!
//! All that matters is to keep memory busy. A block takes one run of the tensor, and each thread asks
//! for [`DEPTH`] 128-bit vectors of it before it writes any. The last block, whose run may end
//! anywhere, goes element by element. An output may be one of the inputs.

use crate::activation::{activate, Activation};
use crate::arch::{block_index, block_size, exp2, sine, thread_index};
use crate::divisor::Divisor;
use crate::element::Float;
use crate::registers::Registers;
use crate::vector::Vector;
use crate::view::Global;
use core::f32::consts::TAU;

/// The vectors that a thread takes.
pub const DEPTH: u32 = 2;

/// An operation on tensors of `T`.
pub trait Operation<T> {
    /// The results from `index` on, but for [`Operation::finish`]. It must not branch, or the next
    /// vector's loads would wait for this one's.
    fn compute<const N: usize>(&self, index: u32) -> Vector<N>;

    /// The part of the operation that may branch, done once every load is on its way.
    #[inline(always)]
    fn finish<const N: usize>(&self, _results: &mut Vector<N>) {}
}

/// An operation, and where its results go.
#[repr(C)]
pub struct Map<T, Op> {
    /// The operation, which holds its inputs.
    pub operation: Op,
    /// `[len]`
    pub out: Global<T>,
    /// The elements of the output, and of each input.
    pub len: u32,
}

impl<T: Float, Op: Operation<T>> Map<T, Op> {
    #[inline(always)]
    fn run(&self) {
        vectorised!(T, |N| self.run_vectors::<N>())
    }

    #[inline(always)]
    fn run_vectors<const N: usize>(&self) {
        let step = block_size() * N as u32;
        let start = block_index() * DEPTH * step;
        if start + DEPTH * step <= self.len {
            let index = |turn: u32| start + turn * step + thread_index() * N as u32;
            let mut results = Registers::<_, { DEPTH as usize }>::splat(Vector::<N>::splat(0.0));
            unroll!(for turn in 0..DEPTH {
                results[turn] = self.operation.compute(index(turn));
            });
            unroll!(for turn in 0..DEPTH {
                self.write(results[turn], index(turn));
            });
        } else {
            let mut index = start + thread_index();
            while index < self.len {
                self.write(self.operation.compute::<1>(index), index);
                index += block_size();
            }
        }
    }

    #[inline(always)]
    fn write<const N: usize>(&self, mut results: Vector<N>, index: u32) {
        self.operation.finish(&mut results);
        results.store(self.out, index);
    }
}

/// `activation(x)`, as `(x, activation)`.
#[repr(C)]
pub struct Activate<T>(pub Global<T>, pub Activation);

impl<T: Float> Operation<T> for Activate<T> {
    #[inline(always)]
    fn compute<const N: usize>(&self, index: u32) -> Vector<N> {
        Vector::load(self.0, index)
    }

    #[inline(always)]
    fn finish<const N: usize>(&self, results: &mut Vector<N>) {
        activate::<T, _>(self.1, &mut results.0);
    }
}

/// `a + b`
#[repr(C)]
pub struct Add<T>(pub Global<T>, pub Global<T>);

impl<T: Float> Operation<T> for Add<T> {
    #[inline(always)]
    fn compute<const N: usize>(&self, index: u32) -> Vector<N> {
        Vector::load(self.0, index) + Vector::load(self.1, index)
    }
}

/// `x * factor`
#[repr(C)]
pub struct Scale<T>(pub Global<T>, pub f32);

impl<T: Float> Operation<T> for Scale<T> {
    #[inline(always)]
    fn compute<const N: usize>(&self, index: u32) -> Vector<N> {
        Vector::load(self.0, index) * self.1
    }
}

/// `x * scale + bias`
#[repr(C)]
pub struct ScaleBias<T>(pub Global<T>, pub Global<T>, pub Global<T>);

impl<T: Float> Operation<T> for ScaleBias<T> {
    #[inline(always)]
    fn compute<const N: usize>(&self, index: u32) -> Vector<N> {
        Vector::load(self.0, index) * Vector::load(self.1, index) + Vector::load(self.2, index)
    }
}

/// `x[.., p, d]` plus the sine (even `d`) or cosine (odd `d`) of `p / 10000^(2 floor(d / 2) / width)`.
#[repr(C)]
pub struct AddSinusoids<T> {
    /// `[.., tokens, width]`
    pub x: Global<T>,
    /// Tokens in each sequence.
    pub tokens: Divisor,
    /// Values in each token.
    pub width: Divisor,
    /// `-log2(10000) / width`
    pub decay: f32,
}

impl<T: Float> Operation<T> for AddSinusoids<T> {
    #[inline(always)]
    fn compute<const N: usize>(&self, index: u32) -> Vector<N> {
        let wave = |i: u32| {
            let (row, d) = self.width.div_rem(index + i);
            let turns = self.tokens.div_rem(row).1 as f32 * exp2((d & !1) as f32 * self.decay) * (1.0 / TAU);
            // The instruction is precise only near zero. A cosine is a sine a quarter of a turn on.
            sine(TAU * (turns - (turns + 0.5) as u32 as f32 + 0.25 * (d % 2) as f32))
        };
        Vector::load(self.x, index) + Vector::from_fn(wave)
    }
}

kernel! {
    /// Applies an activation.
    #[launch("basic", threads = 1024)]
    pub fn activate_each<T: Float>(p: &Map<T, Activate<T>>) {
        p.run()
    }

    /// Adds two tensors.
    #[launch("basic", threads = 1024)]
    pub fn add<T: Float>(p: &Map<T, Add<T>>) {
        p.run()
    }

    /// Multiplies by one number.
    #[launch("basic", threads = 1024)]
    pub fn scale<T: Float>(p: &Map<T, Scale<T>>) {
        p.run()
    }

    /// Multiplies by one tensor and adds another.
    #[launch("basic", threads = 1024)]
    pub fn scale_bias<T: Float>(p: &Map<T, ScaleBias<T>>) {
        p.run()
    }

    /// Adds sinusoidal position encodings.
    #[launch("basic", threads = 1024)]
    pub fn add_sinusoids<T: Float>(p: &Map<T, AddSinusoids<T>>) {
        p.run()
    }
}
