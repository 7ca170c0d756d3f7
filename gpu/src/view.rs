//! Views of global and shared memory: bounds-checked in the simulator, bare pointers on the GPU.
//!
//! So a kernel's body needs no `unsafe`, yet can overrun on a GPU. The promise that it stays in bounds
//! and has no race is made once, by the `unsafe` launch in its launcher, and the simulator tests it.

use crate::arch;
#[cfg(not(target_os = "cuda"))]
use crate::arch::simulated::{self, Access};
use core::mem::size_of;

/// A run of `T` in one memory space.
#[derive(Debug)]
#[repr(C)]
pub struct View<T, Space> {
    pointer: *mut T,
    len: u32,
    space: Space,
}

/// A view of global memory. The host makes these and puts them in a kernel's parameter.
pub type Global<T> = View<T, GlobalSpace>;
/// A view of the block's shared memory. See [`shared!`](crate::shared) and [`Shared::dynamic`].
pub type Shared<T> = View<T, SharedSpace>;

/// Marks a [`Global`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct GlobalSpace;

/// Marks a [`Shared`], and holds the 32-bit address by which PTX instructions name it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct SharedSpace(u32);

/// A memory space.
pub trait Space: Copy {
    /// What the simulator's reports call this space.
    const NAME: &'static str;
    /// The same space, `bytes` further on.
    fn advance(self, bytes: u32) -> Self;
    /// The address, if this is shared memory.
    fn shared_address(self) -> Option<u32>;
}

impl Space for GlobalSpace {
    const NAME: &'static str = "global";

    #[inline(always)]
    fn advance(self, _: u32) -> Self {
        self
    }

    #[inline(always)]
    fn shared_address(self) -> Option<u32> {
        None
    }
}

impl Space for SharedSpace {
    const NAME: &'static str = "shared";

    #[inline(always)]
    fn advance(self, bytes: u32) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    #[inline(always)]
    fn shared_address(self) -> Option<u32> {
        Some(self.0)
    }
}

impl<T, S: Copy> Clone for View<T, S> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, S: Copy> Copy for View<T, S> {}

impl<T: Copy, S: Space> View<T, S> {
    /// Reads element `index`.
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    pub fn get(self, index: u32) -> T {
        self.load(index)
    }

    /// Writes element `index`.
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    pub fn set(self, index: u32, value: T) {
        self.store(index, value);
    }

    /// Reads a whole `V`, such as a `Vec4`, that starts at element `index` and is aligned as a `V`.
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    pub fn load<V: Copy>(self, index: u32) -> V {
        let pointer = self.pointer::<V>(index);
        #[cfg(not(target_os = "cuda"))]
        simulated::check_race(Access::Read, pointer, self.at(index).space);
        // SAFETY: the launch promised that accesses are in bounds and aligned.
        unsafe { pointer.read() }
    }

    /// Writes a whole `V` that starts at element `index` and is aligned as a `V`.
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    pub fn store<V: Copy>(self, index: u32, value: V) {
        let pointer = self.pointer::<V>(index);
        #[cfg(not(target_os = "cuda"))]
        simulated::check_race(Access::Write, pointer, self.at(index).space);
        // SAFETY: the launch promised that accesses are in bounds, aligned and free of races.
        unsafe { pointer.write(value) }
    }

    /// The view from element `offset` on. It is empty if that is past the end.
    #[inline(always)]
    pub fn at(self, offset: u32) -> Self {
        Self {
            pointer: self.pointer.wrapping_add(offset as usize),
            len: self.len.saturating_sub(offset),
            space: self.space.advance(offset.wrapping_mul(size_of::<T>() as u32)),
        }
    }

    /// The `len` elements from `offset` on. It costs nothing, and tightens the simulator's check.
    #[inline(always)]
    pub fn slice(self, offset: u32, len: u32) -> Self {
        let rest = self.at(offset);
        Self { len: rest.len.min(len), ..rest }
    }

    /// The same bytes as elements of another type.
    #[inline(always)]
    pub fn cast<U>(self) -> View<U, S> {
        let len = (self.len as usize * size_of::<T>() / size_of::<U>()) as u32;
        View { pointer: self.pointer.cast(), len, space: self.space }
    }

    /// Where the `V` at element `index` is. The simulator checks its bounds and alignment.
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    pub(crate) fn pointer<V>(self, index: u32) -> *mut V {
        let pointer = self.pointer.wrapping_add(index as usize).cast::<V>();
        #[cfg(not(target_os = "cuda"))]
        simulated::check_bounds::<T, V, S>(pointer, index, self.len);
        pointer
    }
}

impl<T> Global<T> {
    /// An optional argument that was left out.
    pub const NONE: Self = Self { pointer: core::ptr::null_mut(), len: 0, space: GlobalSpace };

    /// A view of `len` elements at a device address.
    ///
    /// # Safety
    /// It goes only into launches, and only while the memory is allocated.
    pub unsafe fn new(address: u64, len: u32) -> Self {
        Self { pointer: address as *mut T, len, space: GlobalSpace }
    }

    /// The device address of the first element.
    pub fn address(self) -> u64 {
        self.pointer as u64
    }

    /// How many elements it has, which only the simulator may rely on.
    #[cfg(not(target_os = "cuda"))]
    pub(crate) fn len(self) -> u32 {
        self.len
    }

    /// Whether this is anything but [`Global::NONE`].
    #[inline(always)]
    pub fn is_some(self) -> bool {
        !self.pointer.is_null()
    }
}

impl Global<u32> {
    /// Sets `bits` in element `index`. Any threads may do so at once, and in any order the result is the
    /// same. A plain read or write of that element meanwhile is still a race.
    #[inline(always)]
    #[cfg_attr(not(target_os = "cuda"), track_caller)]
    pub fn atomic_or(self, index: u32, bits: u32) {
        let pointer = self.pointer::<u32>(index);
        #[cfg(not(target_os = "cuda"))]
        simulated::check_race(Access::Atomic, pointer, self.space);
        // SAFETY: the launch promised that accesses are in bounds, aligned and free of races.
        unsafe { arch::atomic_or(pointer, bits) }
    }
}

impl<T> Shared<T> {
    /// The shared memory that the launch asked for: CUDA's `extern __shared__`.
    #[inline(always)]
    pub fn dynamic() -> Self {
        let (pointer, bytes) = arch::dynamic_shared();
        // SAFETY: that memory is the block's for as long as it runs.
        unsafe { Self::new(pointer.cast(), bytes / size_of::<T>() as u32) }
    }

    /// # Safety
    /// `pointer` is the start of `len` elements of this block's shared memory.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(pointer: *mut T, len: u32) -> Self {
        Self { pointer, len, space: SharedSpace(arch::shared_address(pointer.cast())) }
    }

    /// Where the view starts, in the shared state space.
    #[inline(always)]
    pub(crate) fn address(self) -> u32 {
        self.space.0
    }
}

/// Gives a `T` the alignment of a 128-bit access.
#[doc(hidden)]
#[repr(C, align(16))]
pub struct Aligned<T>(T);

/// CUDA's `__shared__ T name[LEN]`, as a [`Shared`] aligned to 16 bytes: `shared![f32; 32]`.
///
/// It cannot name a generic parameter, but for the `T` of a [`kernel!`]. Declare it there, and hand
/// it to the generic body.
#[macro_export]
macro_rules! shared {
    [$T:ty; $len:expr] => {{
        #[cfg(target_os = "cuda")]
        let pointer = cuda_std::shared_array![$crate::view::Aligned<[$T; ($len) as usize]>; 1];
        #[cfg(not(target_os = "cuda"))]
        let pointer = {
            static DECLARATION: u8 = 0;
            $crate::arch::static_shared(&DECLARATION, ($len) as usize * core::mem::size_of::<$T>())
        };
        // SAFETY: it was just declared with that length.
        unsafe { $crate::view::Shared::<$T>::new(pointer.cast(), ($len) as u32) }
    }};
}
