//! The top rung, for windows of 2x2 and 3x3: the window's size is a constant, so a thread asks for
//! all its taps at once, 128 bits each. The overlap between windows is left to the L1 cache.
//!
//! With channels last, a vector is the channels of one pixel. In a plane it is a run of pixels: the
//! thread reduces the window's rows as vectors, and then slides the window along its own registers.

use super::Pool;
use crate::arch::select;
use crate::element::Float;
use crate::reduce::{Reduction, Team, Thread};
use crate::registers::Registers;
use crate::vector::Vector;

/// The reduction of `tap(0..TAPS)`, each an index into the input and whether it counts.
#[inline(always)]
fn reduce_taps<T: Float, R: Reduction, const N: usize, const TAPS: usize>(
    p: &Pool<T>,
    tap: impl Fn(u32) -> (u32, bool),
) -> Vector<N> {
    // Padding reads the nearest pixel and is then dropped. A branch would keep the loads apart.
    let mut result = Vector::<N>::splat(R::IDENTITY);
    unroll!(for i in 0..TAPS as u32 {
        let (index, counts) = tap(i);
        let values = Vector::load(p.input, index).map(|value| select(counts, value, R::IDENTITY));
        result = if i == 0 { values } else { result.zip(values, R::combine) };
    });
    result
}

/// A thread for each vector of channels in the output. `TAPS` is `WINDOW` squared.
#[inline(always)]
fn pixel<T: Float, R: Reduction, const N: usize, const WINDOW: u32, const TAPS: usize>(p: &Pool<T>) {
    let index = Thread::index() * N as u32;
    if index < p.len {
        let place = p.place(index);
        let result = reduce_taps::<T, R, N, TAPS>(p, #[inline(always)] |i| {
            let ((y, in_y), (x, in_x)) = (p.y.tap(place.y, i / WINDOW), p.x.tap(place.x, i % WINDOW));
            (p.input_index(place, y, x), in_y & in_x)
        });
        (result * p.scale).store(p.out, index);
    }
}

/// A thread for the `N / STRIDE` windows that start in a vector of a row. A window of 3 has a padding
/// of 1, and so reaches one pixel further at each end.
#[inline(always)]
fn run<T: Float, R: Reduction, const N: usize, const WINDOW: usize, const STRIDE: u32>(p: &Pool<T>) {
    let (len, count) = (N as u32, N as u32 / STRIDE);
    let index = Thread::index() * count;
    if index >= p.len {
        return;
    }
    let place = p.place(index);
    let column = |x: u32, inside: bool| {
        move |i: u32| {
            let (y, in_y) = p.y.tap(place.y, i);
            (p.input_index(place, y, x), inside & in_y)
        }
    };
    let beside = |tap: u32| {
        let (x, inside) = p.x.tap(place.x, tap);
        reduce_taps::<T, R, 1, WINDOW>(p, column(x, inside)).0[0]
    };
    let middle = reduce_taps::<T, R, N, WINDOW>(p, column(place.x * STRIDE, true));

    // The compiler drops the loads for an end that no window reaches.
    let mut columns = Registers::<f32, 10>::splat(R::IDENTITY);
    let padding = WINDOW as u32 - 2;
    (columns[0], columns[len + padding]) = (beside(0), beside(len + 1));
    unroll!(for i in 0..N as u32 {
        columns[i + padding] = middle.0[i];
    });
    let mut results = middle;
    unroll!(for i in 0..N as u32 / STRIDE {
        results.0[i] = Vector::<WINDOW>::from_fn(|tap| columns[i * STRIDE + tap]).reduce(R::combine) * p.scale;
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
