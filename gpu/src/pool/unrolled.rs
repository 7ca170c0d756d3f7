//! The top rung, for windows of 2x2 and 3x3: the window's size is a constant, so a thread asks for
//! all its taps at once, 128 bits each. The overlap between windows is left to the L1 cache.
//!
//! With channels last, a vector is the channels of one pixel. In a plane it is a run of pixels: the
//! thread reduces the window's rows as vectors, and then slides the window along its own registers.

use super::{MaxOrNan, Pool};
use crate::arch::{abs, select};
use crate::element::Float;
use crate::reduce::{Reduction, Sum, Team, Thread};
use crate::registers::Registers;
use crate::vector::Vector;

/// A reduction of a fixed number of taps. One that falls in the padding holds the nearest pixel, because
/// a branch around its load would keep the loads apart.
trait Window: Reduction<Value = f32> {
    fn reduce<const TAPS: usize>(taps: Vector<TAPS>, inside: impl Fn(u32) -> bool) -> f32;
}

impl Window for Sum {
    #[inline(always)]
    fn reduce<const TAPS: usize>(taps: Vector<TAPS>, inside: impl Fn(u32) -> bool) -> f32 {
        Vector::<TAPS>::from_fn(|i| select(inside(i), taps.0[i], 0.0)).reduce(Sum::<f32>::combine)
    }
}

impl Window for MaxOrNan {
    /// The nearest pixel is in the window anyway. Comparisons run at half the rate of additions, so
    /// NaNs are found by a sum of magnitudes.
    #[inline(always)]
    fn reduce<const TAPS: usize>(taps: Vector<TAPS>, _: impl Fn(u32) -> bool) -> f32 {
        let magnitudes = taps.map(abs).reduce(Sum::<f32>::combine);
        select(magnitudes.is_nan(), magnitudes, taps.reduce(f32::max))
    }
}

/// The reduction of `tap(0..TAPS)`, each an index into the input and whether it is inside the image.
#[inline(always)]
fn reduce_taps<T: Float, R: Window, const N: usize, const TAPS: usize>(
    p: &Pool<T>,
    tap: impl Fn(u32) -> (u32, bool),
) -> Vector<N> {
    let mut taps = Registers::<_, TAPS>::splat((Vector::<N>::splat(0.0), true));
    unroll!(for i in 0..TAPS as u32 {
        let (index, inside) = tap(i);
        taps[i] = (Vector::load(p.input, index), inside);
    });
    let mut results = taps[0].0;
    unroll!(for element in 0..N as u32 {
        let values = Vector(taps.map(|(values, _)| values.0[element]));
        results.0[element] = R::reduce(values, |i| taps[i].1);
    });
    results
}

/// A thread for each vector of channels in the output. `TAPS` is `WINDOW` squared.
#[inline(always)]
fn pixel<T: Float, R: Window, const N: usize, const WINDOW: u32, const TAPS: usize>(p: &Pool<T>) {
    let index = Thread::index() * N as u32;
    if index < p.len {
        let output = p.coordinates(index);
        let result = reduce_taps::<T, R, N, TAPS>(p, |i| {
            let ((y, in_y), (x, in_x)) = (p.y.tap(output.y, i / WINDOW), p.x.tap(output.x, i % WINDOW));
            (p.input_index(output, y, x), in_y & in_x)
        });
        (result * p.scale).store(p.out, index);
    }
}

/// A thread for the `N / STRIDE` windows that start in a vector of a row. A window of 3 has a padding
/// of 1, and so reaches one pixel further at each end.
#[inline(always)]
fn run<T: Float, R: Window, const N: usize, const WINDOW: usize, const STRIDE: u32>(p: &Pool<T>) {
    let (len, count) = (N as u32, N as u32 / STRIDE);
    let index = Thread::index() * count;
    if index >= p.len {
        return;
    }
    let output = p.coordinates(index);
    let column = |x: u32, inside: bool| {
        move |i: u32| {
            let (y, in_y) = p.y.tap(output.y, i);
            (p.input_index(output, y, x), inside & in_y)
        }
    };
    let beside = |tap: u32| {
        let (x, inside) = p.x.tap(output.x, tap);
        reduce_taps::<T, R, 1, WINDOW>(p, column(x, inside)).0[0]
    };
    let middle = reduce_taps::<T, R, N, WINDOW>(p, column(output.x * STRIDE, true));

    // The compiler drops the loads for an end that no window reaches.
    let mut columns = Registers::<f32, 10>::splat(R::IDENTITY);
    let padding = WINDOW as u32 - 2;
    (columns[0], columns[len + padding]) = (beside(0), beside(len + 1));
    unroll!(for i in 0..N as u32 {
        columns[i + padding] = middle.0[i];
    });
    let mut results = middle;
    unroll!(for i in 0..N as u32 / STRIDE {
        results.0[i] =
            R::reduce(Vector::<WINDOW>::from_fn(|tap| columns[i * STRIDE + tap]), |_| true) * p.scale;
    });
    results.store_first(count, p.out, index);
}

kernel! {
    /// A square window of 2 or 3, over pixels whose channels are whole vectors.
    #[launch("basic", threads = 1024, minctasm = 1)]
    pub fn pool_unrolled_pixels<T: Float>(p: &Pool<T>) {
        by_reduction!(p, |R| vectorised!(T, |N| match p.x.window {
            2 => pixel::<T, R, N, 2, 4>(p),
            _ => pixel::<T, R, N, 3, 9>(p),
        }))
    }

    /// A square window over planes whose rows are whole vectors. Across, it is 2 with stride 2 and no
    /// padding, or 3 with stride 1 or 2 and a padding of 1.
    #[launch("basic", threads = 1024, minctasm = 1)]
    pub fn pool_unrolled_planes<T: Float>(p: &Pool<T>) {
        by_reduction!(p, |R| vectorised!(T, |N| match (p.x.window, p.x.stride) {
            (2, _) => run::<T, R, N, 2, 2>(p),
            (_, 2) => run::<T, R, N, 3, 2>(p),
            _ => run::<T, R, N, 3, 1>(p),
        }))
    }
}
