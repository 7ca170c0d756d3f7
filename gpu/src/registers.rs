//! Arrays that stay in registers.
//!
//! A GPU cannot index its registers, so an array stays in them only if every index is a constant.
//! One index that is not moves the whole array to the stack, which is in global memory.

use core::ops::{Index, IndexMut};

/// CUDA's `#pragma unroll`: `unroll!(for i in 0..N { ... })`, for a constant `N`.
///
/// libnvvm unrolls only small loops by itself. This writes out the first 32 steps, and leaves any more to
/// a loop, so nest two to unroll more. The body becomes a closure, so it cannot `break`.
#[macro_export]
macro_rules! unroll {
    (for $i:ident in 0..$($rest:tt)+) => {
        $crate::unroll!(@count $i [] $($rest)+)
    };
    (@count $i:ident [$($count:tt)+] { $($body:tt)* }) => {
        $crate::registers::repeat($($count)+, #[inline(always)] |$i: u32| { $($body)* })
    };
    (@count $i:ident [$($count:tt)*] $next:tt $($rest:tt)+) => {
        $crate::unroll!(@count $i [$($count)* $next] $($rest)+)
    };
}

#[doc(hidden)]
#[cfg_attr(target_os = "cuda", inline(always))]
#[cfg_attr(not(target_os = "cuda"), inline)]
pub fn repeat(count: u32, body: impl FnMut(u32)) {
    #[cfg(target_os = "cuda")]
    written_out(count, body);
    // The CPU gains nothing from the copies, and would take long to compile them.
    #[cfg(not(target_os = "cuda"))]
    (0..count).for_each(body);
}

#[cfg(any(target_os = "cuda", test))]
#[inline(always)]
fn written_out(count: u32, mut body: impl FnMut(u32)) {
    macro_rules! each {
        ($($i:literal)*) => { $(if $i >= count { return } body($i);)* };
    }
    each!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
    let mut i = 32;
    while i < count {
        body(i);
        i += 1;
    }
}

/// An array indexed by `u32`, the GPU's own integer and the type of [`unroll!`]'s counter.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Registers<T, const N: usize>(pub [T; N]);

impl<T: Copy, const N: usize> Registers<T, N> {
    /// `N` copies of `value`.
    #[inline(always)]
    pub fn splat(value: T) -> Self {
        // `[value; N]` would be a loop, with an index that is no constant.
        let mut all = core::mem::MaybeUninit::<Self>::uninit();
        let first = all.as_mut_ptr().cast::<T>();
        unroll!(for high in 0..(N as u32 + 15) / 16 {
            unroll!(for low in 0..16 {
                let i = (high * 16 + low) as usize;
                if i < N {
                    // SAFETY: `i` is inside the array.
                    unsafe { first.add(i).write(value) };
                }
            });
        });
        // SAFETY: every element was written.
        unsafe { all.assume_init() }
    }

    /// `function` of each element.
    #[inline(always)]
    pub fn map<U: Copy>(self, function: impl Fn(T) -> U) -> Registers<U, N> {
        let mut results = Registers::splat(function(self[0]));
        unroll!(for i in 0..N as u32 - 1 {
            results[i + 1] = function(self[i + 1]);
        });
        results
    }
}

impl<T, const N: usize> Index<u32> for Registers<T, N> {
    type Output = T;

    #[inline(always)]
    fn index(&self, i: u32) -> &T {
        &self.0[i as usize]
    }
}

impl<T, const N: usize> IndexMut<u32> for Registers<T, N> {
    #[inline(always)]
    fn index_mut(&mut self, i: u32) -> &mut T {
        &mut self.0[i as usize]
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_gpus_unrolling_takes_every_step() {
        for count in [0, 1, 31, 32, 33, 100] {
            let mut steps = Vec::new();
            super::written_out(count, |i| steps.push(i));
            assert!(steps.into_iter().eq(0..count), "{count}");
        }
    }
}
