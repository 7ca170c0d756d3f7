//! Owned memory: on the device, and pinned on the host. The simulator's is all on the heap.

use super::Gpu;
use super::driver::check;
use crate::{Error, Result};
use cust::sys;
use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut};

/// What the driver aligns every allocation to.
const ALIGNMENT: usize = 256;

#[derive(Clone, Copy)]
pub(super) enum MemoryKind {
    Device,
    Pinned,
}

pub(super) struct Allocation {
    pub gpu: Gpu,
    pub address: u64,
    layout: Layout,
    kind: MemoryKind,
}

impl Allocation {
    /// `bytes` of zeros, which on the device are written by the GPU's queue.
    pub fn zeroed(gpu: &Gpu, kind: MemoryKind, bytes: usize) -> Result<Self> {
        // Even an empty tensor has an address, as a null one means an argument that was left out.
        let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).map_err(|_| Error::OutOfMemory)?;
        let own = |address| Self { gpu: gpu.clone(), address, layout, kind };
        let Some(stream) = &gpu.stream else {
            // SAFETY: the size is not zero.
            let pointer = unsafe { alloc::alloc_zeroed(layout) };
            return if pointer.is_null() { Err(Error::OutOfMemory) } else { Ok(own(pointer as u64)) };
        };
        stream.enter()?;
        // SAFETY: the context is current, and only what was just allocated is written.
        unsafe {
            match kind {
                MemoryKind::Device => {
                    let mut address = 0;
                    check("allocating", sys::cuMemAlloc_v2(&mut address, layout.size()))?;
                    let allocation = own(address);
                    stream.clear(address, bytes).map(|()| allocation)
                }
                MemoryKind::Pinned => {
                    let mut pointer = std::ptr::null_mut();
                    check("pinning memory", sys::cuMemAllocHost_v2(&mut pointer, layout.size()))?;
                    pointer.cast::<u8>().write_bytes(0, bytes);
                    Ok(own(pointer as u64))
                }
            }
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // The driver may wait for queued work before it frees memory, but does not promise to. If the wait
        // fails, the queue has stopped, and the next operation reports why.
        self.gpu.synchronize().ok();
        // SAFETY: the memory is ours, and its queue is done with it.
        unsafe {
            match (&self.gpu.stream, self.kind) {
                (None, _) => alloc::dealloc(self.address as *mut u8, self.layout),
                (Some(stream), _) if stream.enter().is_err() => {}
                (Some(_), MemoryKind::Device) => _ = sys::cuMemFree_v2(self.address),
                (Some(_), MemoryKind::Pinned) => _ = sys::cuMemFreeHost(self.address as *mut _),
            }
        }
    }
}

/// Bytes on the host that the GPU can copy while the CPU does something else.
pub struct Pinned {
    allocation: Allocation,
    len: usize,
}

impl Deref for Pinned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: that many initialised bytes are ours.
        unsafe { std::slice::from_raw_parts(self.allocation.address as *const u8, self.len) }
    }
}

impl DerefMut for Pinned {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: that many initialised bytes are ours.
        unsafe { std::slice::from_raw_parts_mut(self.allocation.address as *mut u8, self.len) }
    }
}

impl Gpu {
    /// `len` zeros in pinned memory.
    #[doc(hidden)]
    pub fn pinned(&self, len: usize) -> Result<Pinned> {
        Ok(Pinned { allocation: Allocation::zeroed(self, MemoryKind::Pinned, len)?, len })
    }

    /// Queues a copy between any two of host, pinned and device memory.
    ///
    /// # Safety
    /// Both ranges are allocated and apart. Pinned memory stays so, and untouched, until the copy has run.
    #[doc(hidden)]
    pub unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.stream {
                _ if bytes == 0 => {}
                Some(stream) => stream.copy(to, from, bytes)?,
                None => std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes),
            }
        }
        Ok(())
    }

    /// Queues the zeroing of device memory. Like a launch, it becomes part of a recording.
    ///
    /// # Safety
    /// The range is this GPU's memory, and stays allocated until it has been zeroed.
    pub(crate) unsafe fn clear(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise. The simulator's memory is on the host.
        self.enqueue(|stream| unsafe {
            match stream {
                _ if bytes == 0 => {}
                Some(stream) => stream.clear(address, bytes)?,
                None => (address as *mut u8).write_bytes(0, bytes),
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clearing_zeroes_its_range_alone() -> Result<()> {
        let gpu = Gpu::simulator();
        let tensor = gpu.tensor(&[5], &[1u8; 5])?;
        // SAFETY: the range is inside the tensor.
        unsafe { gpu.clear(tensor.address() + 1, 3) }?;
        assert_eq!(tensor.to_vec()?, [1, 0, 0, 0, 1]);
        Ok(())
    }
}
