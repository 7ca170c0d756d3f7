//! Typed, row-major tensors in a GPU's memory.

use super::Gpu;
use super::launch::keep_for_recording;
use super::memory::{Allocation, MemoryKind};
use crate::{Error, Result};
use gpu::element::{Half, Pixel};
use gpu::view::Global;
use half::f16;
use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

/// Kernels index with 32 bits. The top one is kept free, so that a tile past the end cannot wrap.
const MAX_LEN: usize = i32::MAX as usize;

mod sealed {
    pub trait Sealed {}
}

/// A type that a [`Tensor`] can hold: `f32`, [`f16`](struct@f16), `u32`, `i8`, or `u8` for pixels.
pub trait Value: bytemuck::Pod + Send + Sync + sealed::Sealed {
    /// The same bits, as the kernels know them.
    #[doc(hidden)]
    type Device: Copy;
}

/// A type that kernels compute on: `f32` or [`f16`](struct@f16). Sums are in f32 for both.
pub trait Float: Value<Device: gpu::element::Float> {
    /// Rounds to nearest.
    fn from_f32(value: f32) -> Self;
    /// The exact value.
    fn to_f32(self) -> f32;
}

macro_rules! values {
    ($($host:ty => $device:ty),*) => {$(
        impl sealed::Sealed for $host {}
        impl Value for $host {
            type Device = $device;
        }
    )*};
}
values!(f32 => f32, f16 => Half, u32 => u32, i8 => i8, u8 => Pixel);

impl Float for f32 {
    fn from_f32(value: f32) -> Self {
        value
    }

    fn to_f32(self) -> f32 {
        self
    }
}

impl Float for f16 {
    fn from_f32(value: f32) -> Self {
        f16::from_f32(value)
    }

    fn to_f32(self) -> f32 {
        f16::to_f32(self)
    }
}

/// A contiguous, row-major array in a GPU's memory, of fewer than 2³¹ elements.
pub struct Tensor<T: Value> {
    pub(super) allocation: Arc<Allocation>,
    capacity: usize,
    shape: Vec<usize>,
    /// How many leading elements the host knows to be `u32`s that never decrease, as it wrote them itself.
    ordered: usize,
    element: PhantomData<T>,
}

/// The elements in `shape`, if kernels can index them.
fn element_count(shape: &[usize]) -> Result<usize> {
    // Zeros aside, so that any product of an empty tensor's sizes is in range too.
    let span = shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size.max(1)));
    match span {
        Some(..=MAX_LEN) => Ok(shape.iter().product()),
        _ => Err(Error::Invalid(format!(
            "a tensor of shape {shape:?} is past the index range of {MAX_LEN} elements"
        ))),
    }
}

impl Gpu {
    /// A tensor of zeros.
    pub fn zeros<T: Value>(&self, shape: &[usize]) -> Result<Tensor<T>> {
        let capacity = element_count(shape)?;
        let allocation = Arc::new(Allocation::zeroed(self, MemoryKind::Device, capacity * size_of::<T>())?);
        Ok(Tensor { allocation, capacity, shape: shape.to_vec(), ordered: 0, element: PhantomData })
    }

    /// A tensor of these values, in row-major order.
    pub fn tensor<T: Value>(&self, shape: &[usize], values: &[T]) -> Result<Tensor<T>> {
        let mut tensor = self.zeros(shape)?;
        tensor.write(values)?;
        Ok(tensor)
    }

    /// A tensor as a kernel's argument, if it is this GPU's. A view does not borrow its tensor, so only
    /// launchers may have one.
    pub(crate) fn view<T: Value>(&self, tensor: &Tensor<T>) -> Result<Global<T::Device>> {
        if !self.shares_memory_with(tensor.gpu()) {
            return Err(Error::Invalid("a tensor belongs to another Gpu".into()));
        }
        // SAFETY: the tensor has that many elements, and views go nowhere but into launches.
        Ok(unsafe { Global::new(tensor.address(), tensor.len() as u32) })
    }

    /// Like [`Gpu::view`], for an argument that may be left out.
    pub(crate) fn optional_view<T: Value>(&self, tensor: Option<&Tensor<T>>) -> Result<Global<T::Device>> {
        tensor.map_or(Ok(Global::NONE), |tensor| self.view(tensor))
    }
}

impl<T: Value> Tensor<T> {
    /// Its size along each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The GPU that made it.
    pub fn gpu(&self) -> &Gpu {
        &self.allocation.gpu
    }

    /// Gives it another shape, of at most as many elements as it was made with. Nothing is moved.
    pub fn reshape(&mut self, shape: &[usize]) -> Result<()> {
        if element_count(shape)? > self.capacity {
            return Err(Error::Invalid(format!(
                "shape {shape:?} does not fit in {} elements",
                self.capacity
            )));
        }
        self.shape.clear();
        self.shape.extend(shape);
        Ok(())
    }

    /// The same memory in another shape, to be read only.
    pub(super) fn alias(&self, shape: &[usize]) -> Result<Self> {
        let mut alias = Self { allocation: self.allocation.clone(), shape: Vec::new(), ..*self };
        alias.reshape(shape).map(|()| alias)
    }

    /// Replaces all its elements, after the work that is queued, and waits until they have arrived.
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        if values.len() != self.len() {
            return Err(Error::Invalid(format!(
                "{} values do not make shape {:?}",
                values.len(),
                self.shape
            )));
        }
        self.forget_order();
        // SAFETY: both are that long, and `values` stays borrowed until the copy has run. If they lie in
        // pinned memory, that may be long after the driver has returned.
        unsafe { self.gpu().copy(self.address(), values.as_ptr() as u64, self.bytes()) }?;
        self.gpu().synchronize()?;
        if TypeId::of::<T>() == TypeId::of::<u32>() && bytemuck::cast_slice::<T, u32>(values).is_sorted() {
            self.ordered = values.len();
        }
        Ok(())
    }

    /// Queues a copy of another tensor of the same shape.
    pub fn copy_from(&mut self, other: &Self) -> Result<()> {
        other.expect_shape("copy: the source", &self.shape)?;
        self.gpu().view(other)?;
        // SAFETY: they are two allocations of that length on this GPU.
        unsafe { self.gpu().copy(self.address(), other.address(), self.bytes()) }?;
        self.ordered = other.ordered.min(other.len());
        Ok(())
    }

    /// Waits for the work that is queued, and copies the elements to the host.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); self.len()];
        self.gpu().synchronize()?;
        // SAFETY: both are that long, and `values` is next used after the wait.
        unsafe { self.gpu().copy(values.as_mut_ptr() as u64, self.address(), size_of_val(&*values)) }?;
        self.gpu().synchronize().map(|()| values)
    }

    /// Its device address, which is a multiple of 256.
    #[doc(hidden)]
    pub fn address(&self) -> u64 {
        keep_for_recording(&self.allocation);
        self.allocation.address
    }

    /// To be called before a kernel writes a tensor of `u32` that came from outside the crate.
    pub(crate) fn forget_order(&mut self) {
        self.ordered = 0;
    }

    pub(crate) fn bytes(&self) -> usize {
        self.len() * size_of::<T>()
    }

    /// Its sizes, if it has `N` axes. `role` names it in the error, as in "matmul: a".
    pub(crate) fn sizes<const N: usize>(&self, role: impl fmt::Display) -> Result<[usize; N]> {
        let wrong = |_| Error::Invalid(format!("{role} has shape {:?}, but needs {N} axes", self.shape));
        self.shape().try_into().map_err(wrong)
    }

    /// Its leading sizes and its last `N`, if it has so many axes. `role` names it in the error.
    pub(crate) fn last_sizes<const N: usize>(&self, role: &str) -> Result<(&[usize], [usize; N])> {
        let wrong =
            || Error::Invalid(format!("{role} has shape {:?}, but needs {N} or more axes", self.shape));
        self.shape.split_last_chunk().map(|(leading, last)| (leading, *last)).ok_or_else(wrong)
    }

    /// An error unless it has this shape. `role` names it there, as in "matmul: out".
    pub(crate) fn expect_shape(&self, role: impl fmt::Display, shape: &[usize]) -> Result<()> {
        if self.shape == shape {
            return Ok(());
        }
        Err(Error::Invalid(format!("{role} has shape {:?}, but needs {shape:?}", self.shape)))
    }
}

impl Tensor<u32> {
    /// Whether no element is less than the one before. Unless the host wrote them, it waits to read them.
    pub(super) fn never_decreases(&self) -> Result<bool> {
        Ok(self.len() <= self.ordered || self.to_vec()?.is_sorted())
    }
}

impl<T: Value> fmt::Debug for Tensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Tensor<{}>{:?}", std::any::type_name::<T>(), self.shape)
    }
}
