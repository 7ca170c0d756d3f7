//! Copies to and from the GPU that hold up neither it nor the thread that queues its work.
//!
//! Only pinned memory can be copied in the background, and pinning is slow. So both directions go through
//! a few pinned buffers that are used again and again.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex};

use rayon::prelude::*;

use super::{Event, Gpu, Pinned};
use crate::Result;
use crate::backend::Later;

const STAGING_BUFFERS: usize = 8;
const STAGING_BYTES: usize = 8 << 20;
/// One core cannot fill pinned memory as fast as the bus empties it, so each takes this much at a time.
const BYTES_A_TASK: usize = 512 << 10;
const NO_PANIC: &str = "nothing panics under the lock";

/// Bytes to upload, of which a struct's padding has no value.
pub(super) struct Part<'a> {
    /// From the start of the upload.
    pub offset: usize,
    pub bytes: Cow<'a, [MaybeUninit<u8>]>,
}

impl<'a> Part<'a> {
    pub fn new<T: Copy>(offset: usize, values: &'a [T]) -> Self {
        // SAFETY: any memory is valid as bytes that may have no value.
        let bytes = unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) };
        Self { offset, bytes: Cow::Borrowed(bytes) }
    }

    pub fn into_owned(self) -> Part<'static> {
        Part { offset: self.offset, bytes: Cow::Owned(self.bytes.into_owned()) }
    }

    fn end(&self) -> usize {
        self.offset + self.bytes.len()
    }
}

/// Pinned memory that a queued copy may still be using.
struct InUse {
    pinned: Option<Pinned>,
    copied: Event,
}

impl InUse {
    fn wait(mut self) -> Result<Pinned> {
        self.copied.synchronize()?;
        Ok(self.pinned.take().expect("it is taken once"))
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        if self.pinned.is_some() {
            self.copied.synchronize().ok();
        }
    }
}

/// Few sizes, so that a buffer is seldom too small for its next use.
fn pin(gpu: &Gpu, bytes: usize) -> Result<Pinned> {
    gpu.pinned(bytes.next_power_of_two().max(64 << 10))
}

/// The way to the GPU.
#[derive(Default)]
pub(super) struct Uploads {
    /// Oldest first.
    buffers: VecDeque<InUse>,
}

impl Uploads {
    /// Queues a copy of `parts`, which ascend, to `address`. What lies between them gets any value.
    ///
    /// # Safety
    /// The memory from `address` to the end of the last part is allocated until the copy has run.
    pub unsafe fn start(&mut self, queue: &Gpu, address: u64, parts: &[Part]) -> Result<()> {
        let end = parts.last().map_or(0, Part::end);
        for start in (0..end).step_by(STAGING_BYTES) {
            let bytes = STAGING_BYTES.min(end - start);
            let mut pinned = self.vacant_buffer(queue, bytes)?;
            let tasks = pinned[..bytes].par_chunks_mut(BYTES_A_TASK).enumerate();
            tasks.for_each(|(task, to)| gather(parts, start + task * BYTES_A_TASK, to));
            // SAFETY: the caller's promise, and the pinned bytes next change after the event.
            unsafe { queue.copy(address + start as u64, pinned.as_ptr() as u64, bytes) }?;
            self.buffers.push_back(InUse { copied: queue.mark()?, pinned: Some(pinned) });
        }
        Ok(())
    }

    fn vacant_buffer(&mut self, gpu: &Gpu, bytes: usize) -> Result<Pinned> {
        let all_made = self.buffers.len() == STAGING_BUFFERS;
        let oldest = all_made.then(|| self.buffers.pop_front()).flatten().map(InUse::wait).transpose()?;
        oldest.filter(|pinned| pinned.len() >= bytes).map_or_else(|| pin(gpu, bytes), Ok)
    }
}

/// Fills `to` with what `parts` hold from offset `start` on.
fn gather(parts: &[Part], start: usize, to: &mut [u8]) {
    let end = start + to.len();
    let first = parts.partition_point(|part| part.end() <= start);
    for part in parts[first..].iter().take_while(|part| part.offset < end) {
        let overlap = part.offset.max(start)..part.end().min(end);
        let from = &part.bytes[overlap.start - part.offset..overlap.end - part.offset];
        let to = &mut to[overlap.start - start..overlap.end - start];
        // SAFETY: they are equally long and apart. Only the GPU reads `to`, so padding does no harm.
        unsafe { std::ptr::copy_nonoverlapping(from.as_ptr().cast(), to.as_mut_ptr(), to.len()) };
    }
}

/// The way back.
#[derive(Default)]
pub(super) struct Downloads {
    vacant: Arc<Mutex<Vec<Pinned>>>,
}

impl Downloads {
    /// Queues a copy of the `len` values at `address`.
    ///
    /// # Safety
    /// They are allocated until the copy has run.
    pub unsafe fn start<T: bytemuck::Pod>(
        &self,
        queue: &Gpu,
        address: u64,
        len: usize,
    ) -> Result<Later<Vec<T>>> {
        let (bytes, vacant) = (len * size_of::<T>(), self.vacant.clone());
        let reused = vacant.lock().expect(NO_PANIC).extract_if(.., |pinned| pinned.len() >= bytes).next();
        let mut pinned = reused.map_or_else(|| pin(queue, bytes), Ok)?;
        // SAFETY: the caller's promise, and the pinned bytes are next read after the event.
        unsafe { queue.copy(pinned.as_mut_ptr() as u64, address, bytes) }?;
        let buffer = InUse { copied: queue.mark()?, pinned: Some(pinned) };
        Ok(Box::new(move || {
            let pinned = buffer.wait()?;
            let values = bytemuck::cast_slice(&pinned[..bytes]).to_vec();
            vacant.lock().expect(NO_PANIC).push(pinned);
            Ok(values)
        }))
    }
}
