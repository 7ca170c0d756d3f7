//! Consecutive elements that a thread moves in one access, widened to f32.
//!
//! A memory-bound kernel is written once over `Vector<N>`. [`vectorised!`](crate::vectorised) runs it with 128-bit
//! accesses where the sizes allow, and with `N` = 1 where they don't.

use crate::arch::pack_halves;
use crate::element::Float;
use crate::registers::Registers;
use crate::view::{Global, Space, View};
use core::mem::size_of;
use glam::Vec4;

/// The elements of `T` in 128 bits.
pub const fn full_len<T>() -> u32 {
    (16 / size_of::<T>()) as u32
}

/// The `N` that [`vectorised!`](crate::vectorised) picks for rows of `width` elements.
#[inline(always)]
pub const fn len_for<T>(width: u32) -> u32 {
    if width % full_len::<T>() == 0 {
        full_len::<T>()
    } else {
        1
    }
}

/// `vectorised!(T, width, |N| body)` runs `body` with a constant `N` of [`len_for::<T>(width)`](len_for).
#[macro_export]
macro_rules! vectorised {
    ($T:ty, $width:expr, |$N:ident| $body:expr) => {
        match $crate::vector::len_for::<$T>($width) {
            1 => {
                const $N: usize = 1;
                $body
            }
            _ => $crate::vectorised!($T, |$N| $body),
        }
    };
    ($T:ty, |$N:ident| $body:expr) => {
        if $crate::vector::full_len::<$T>() == 4 {
            const $N: usize = 4;
            $body
        } else {
            const $N: usize = 8;
            $body
        }
    };
}

/// `N` values in registers.
#[derive(Clone, Copy)]
pub struct Vector<const N: usize>(pub Registers<f32, N>);

impl<const N: usize> Vector<N> {
    /// `N`, as kernels count.
    pub const LEN: u32 = N as u32;

    /// `N` copies of `value`.
    #[inline(always)]
    pub fn splat(value: f32) -> Self {
        Self(Registers::splat(value))
    }

    /// `value(0)`, `value(1)` and so on.
    #[inline(always)]
    pub fn from_fn(mut value: impl FnMut(u32) -> f32) -> Self {
        let mut values = Self::splat(0.0);
        unroll!(for i in 0..Self::LEN {
            values.0[i] = value(i);
        });
        values
    }

    /// Reads elements `index..index + N`: one, or an aligned 128 bits or more.
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    pub fn load<T: Float>(view: View<T, impl Space>, index: u32) -> Self {
        let four = |values: [f32; 4]| Self::from_fn(|i| values[i as usize % 4]);
        match (N, size_of::<T>()) {
            (1, _) => Self::splat(view.get(index).to_f32()),
            (4, 4) => four(view.load::<Vec4>(index).to_array()),
            (8, _) => {
                let chunk = T::load_chunk(view, index);
                Self::from_fn(|i| chunk[i])
            }
            _ => unreachable!("no kernel reads less than 128 bits of a vector"),
        }
    }

    /// Writes elements `index..index + N`. `index` is a multiple of `N`.
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    pub fn store<T: Float>(self, view: Global<T>, index: u32) {
        self.store_first(Self::LEN, view, index);
    }

    /// Writes the first `count` values, which is a constant: 1, or what fills 64 bits or more.
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    pub fn store_first<T: Float>(self, count: u32, view: Global<T>, index: u32) {
        let at = |i: u32| self.0[i % Self::LEN];
        let join = |low: u32, high: u32| low as u64 | (high as u64) << 32;
        match (count, size_of::<T>()) {
            (1, _) => view.set(index, T::from_f32(at(0))),
            (2, 4) => view.store(index, join(at(0).to_bits(), at(1).to_bits())),
            (4, 2) => view.store(index, join(pack_halves(at(0), at(1)), pack_halves(at(2), at(3)))),
            (4, _) => view.store(index, Vec4::new(at(0), at(1), at(2), at(3))),
            _ => T::store_chunk(view, index, Vector::<8>::from_fn(at).0),
        }
    }

    /// `f` of each value.
    #[inline(always)]
    pub fn map(self, f: impl Fn(f32) -> f32) -> Self {
        Self::from_fn(|i| f(self.0[i]))
    }

    /// `f` of each value and its partner in `other`.
    #[inline(always)]
    pub fn zip(self, other: Self, f: impl Fn(f32, f32) -> f32) -> Self {
        Self::from_fn(|i| f(self.0[i], other.0[i]))
    }

    /// All values, combined by `f`.
    #[inline(always)]
    pub fn reduce(self, f: impl Fn(f32, f32) -> f32) -> f32 {
        let mut result = self.0[0];
        unroll!(for i in 0..Self::LEN - 1 {
            result = f(result, self.0[i + 1]);
        });
        result
    }
}

macro_rules! operators {
    ($($Trait:ident::$method:ident),*) => {$(
        impl<const N: usize> core::ops::$Trait for Vector<N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.zip(other, f32::$method)
            }
        }

        impl<const N: usize> core::ops::$Trait<f32> for Vector<N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                self.$method(Self::splat(other))
            }
        }
    )*};
}
operators!(Add::add, Sub::sub, Mul::mul);
