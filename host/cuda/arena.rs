//! GPU memory for work whose sizes change from batch to batch, such as decoding images.
//!
//! Allocating would stall the GPU, so each *wave* of work is laid out in buffers that are kept. What a wave
//! needs from the host travels as one upload on a queue of its own, beside the kernels of the wave before.

use std::ops::Range;

use gpu::batch::Batch;
use gpu::view::Global;

use super::transfer::{Part, Uploads};
use super::{Event, Gpu, Tensor};
use crate::{Error, Result};

/// A wave takes at most one part in this many of the GPU's memory, and never more than [`MOST_BYTES`].
const MEMORY_PARTS: usize = 8;
const MOST_BYTES: usize = 4 << 30;
/// If even this much cannot be had, smaller waves are no cure.
const LEAST_BYTES: usize = 16 << 20;
/// Enough for any load, and for rows of 128 bytes to fill a cache line each.
const ALIGNMENT: usize = 128;

pub(super) struct Arena {
    gpu: Gpu,
    /// The most bytes for a wave. It shrinks when memory is short.
    budget: usize,
    scratch: Buffer,
    /// They take turns, each with the end of the last wave that read it.
    uploaded: [(Buffer, Option<Event>); 2],
    upload_queue: Gpu,
    uploads: Uploads,
}

impl Arena {
    /// The most bytes that a wave may take on this GPU.
    pub fn budget(gpu: &Gpu) -> usize {
        (gpu.info().total_memory / MEMORY_PARTS).min(MOST_BYTES)
    }

    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self {
            gpu: gpu.clone(),
            budget: Self::budget(gpu),
            scratch: Buffer::default(),
            uploaded: Default::default(),
            upload_queue: gpu.fork()?,
            uploads: Uploads::default(),
        })
    }

    /// Has `run` do items of about so many `bytes` each, in ranges that fit. It is never given an item
    /// that does not fit even alone.
    pub fn in_waves(
        &mut self,
        bytes: &[usize],
        mut run: impl FnMut(&mut Self, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            let totals = bytes[done..].iter().scan(0, |total, bytes| {
                *total += bytes;
                Some(*total)
            });
            let Some((total, count)) = totals.take_while(|&total| total <= self.budget).zip(1..).last()
            else {
                done += 1;
                continue;
            };
            match run(self, done..done + count) {
                Ok(()) => done += count,
                Err(Error::OutOfMemory) if total > LEAST_BYTES => self.budget = LEAST_BYTES.max(total / 2),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Queues one wave: the upload that `describe` lays out, and then whatever `launch` queues on its views.
    /// Also returns the point at which the upload has arrived.
    pub fn run<'a, Work, Outcome>(
        &mut self,
        describe: impl Fn(&mut Wave<'a>) -> Work,
        launch: impl FnOnce(Work) -> Result<Outcome>,
    ) -> Result<(Outcome, Event)> {
        self.uploaded.swap(0, 1);
        let Self { gpu, budget, scratch, uploaded: [(uploaded, last_read), _], upload_queue, uploads } = self;
        if let Some(event) = last_read {
            upload_queue.wait_for(event)?;
        }
        // Addresses are part of what is uploaded, so a wave that moves a buffer is laid out again.
        let (wave, work) = loop {
            let mut wave = Wave::new(uploaded, scratch);
            let work = describe(&mut wave);
            let upload_moved = uploaded.make_room(upload_queue, wave.upload_bytes, *budget)?;
            let scratch_moved = scratch.make_room(gpu, wave.zeroed_bytes + wave.scratch_bytes, *budget)?;
            if !upload_moved && !scratch_moved {
                break (wave, work);
            }
        };
        // SAFETY: both buffers have room for the wave, and are freed only once the GPU is done with them.
        unsafe {
            uploads.start(upload_queue, wave.upload_start, &wave.parts)?;
            gpu.clear(wave.scratch.start, wave.zeroed_bytes)?;
        }
        gpu.wait_for(&upload_queue.mark()?)?;
        let (arrived, outcome) = (gpu.mark()?, launch(work));
        *last_read = Some(gpu.mark()?);
        Ok((outcome?, arrived))
    }
}

/// Bytes on the GPU, as words because a tensor has fewer than 2³¹ elements.
#[derive(Default)]
struct Buffer(Option<Tensor<u32>>);

impl Buffer {
    fn addresses(&self) -> Range<u64> {
        self.0.as_ref().map_or(0..0, |words| words.address()..words.address() + words.bytes() as u64)
    }

    /// Returns whether it had to move, which loses its contents.
    fn make_room(&mut self, queue: &Gpu, bytes: usize, budget: usize) -> Result<bool> {
        if self.0.as_ref().is_some_and(|words| words.bytes() >= bytes) {
            return Ok(false);
        }
        self.0 = None;
        let generous = (bytes + bytes / 4).min(budget).max(bytes).next_multiple_of(ALIGNMENT);
        self.0 = Some(queue.zeros(&[generous / size_of::<u32>()])?);
        Ok(true)
    }
}

/// Hands out the memory of one wave. Its views are for the launches of [`Arena::run`] alone.
pub(super) struct Wave<'a> {
    parts: Vec<Part<'a>>,
    upload_start: u64,
    upload_bytes: usize,
    /// Zeroed memory is taken from its start, and the rest from its end.
    scratch: Range<u64>,
    zeroed_bytes: usize,
    scratch_bytes: usize,
}

impl<'a> Wave<'a> {
    fn new(uploaded: &Buffer, scratch: &Buffer) -> Self {
        let (upload_start, scratch) = (uploaded.addresses().start, scratch.addresses());
        Self { parts: Vec::new(), upload_start, upload_bytes: 0, scratch, zeroed_bytes: 0, scratch_bytes: 0 }
    }

    /// `values` on the GPU, followed by `spare` elements of any value.
    pub fn upload<T: Copy>(&mut self, values: &'a [T], spare: u32) -> Global<T> {
        self.parts.push(Part::new(self.upload_bytes, values));
        self.next_upload(values.len() + spare as usize)
    }

    /// `values` on the GPU, from a copy that is taken now.
    pub fn upload_copy<T: Copy>(&mut self, values: &[T]) -> Global<T> {
        self.parts.push(Part::new(self.upload_bytes, values).into_owned());
        self.next_upload(values.len())
    }

    fn next_upload<T>(&mut self, len: usize) -> Global<T> {
        view(self.upload_start + take::<T>(&mut self.upload_bytes, len), len)
    }

    /// `len` zeros.
    pub fn zeroed<T>(&mut self, len: usize) -> Global<T> {
        view(self.scratch.start + take::<T>(&mut self.zeroed_bytes, len), len)
    }

    /// `len` elements of any value.
    pub fn scratch<T>(&mut self, len: usize) -> Global<T> {
        take::<T>(&mut self.scratch_bytes, len);
        view(self.scratch.end.wrapping_sub(self.scratch_bytes as u64), len)
    }
}

/// Adds `len` elements to the bytes that are `used`, and returns their offset.
fn take<T>(used: &mut usize, len: usize) -> u64 {
    std::mem::replace(used, *used + (len * size_of::<T>()).next_multiple_of(ALIGNMENT)) as u64
}

fn view<T>(address: u64, len: usize) -> Global<T> {
    // SAFETY: `Arena::run` launches only with the views of a wave that fits its buffers.
    unsafe { Global::new(address, len.try_into().expect("an image has fewer than 2³² samples")) }
}

/// A [`Batch`] being put together.
pub(super) struct Items<T> {
    items: Vec<T>,
    first_blocks: Vec<u32>,
    blocks: u32,
}

impl<T> Default for Items<T> {
    fn default() -> Self {
        Self { items: Vec::new(), first_blocks: Vec::new(), blocks: 0 }
    }
}

impl<T: Copy> Items<T> {
    pub fn push(&mut self, item: T, blocks: u32) {
        self.items.push(item);
        self.first_blocks.push(self.blocks);
        self.blocks += blocks;
    }

    /// The batch, and the blocks of its launch.
    pub fn upload(&self, wave: &mut Wave) -> (Batch<T>, u32) {
        let (items, first_blocks) = (wave.upload_copy(&self.items), wave.upload_copy(&self.first_blocks));
        (Batch { items, first_blocks, count: self.items.len() as u32 }, self.blocks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waves_fit_the_budget_and_shrink_to_the_memory_that_there_is() {
        const MIB: usize = 1 << 20;
        let waves = |free: usize| {
            let (bytes, mut waves) = ([60, 30, 20, 500, 10, 10].map(|size| size * MIB), Vec::new());
            let mut arena = Arena { budget: 100 * MIB, ..Arena::new(&Gpu::simulator()).unwrap() };
            let outcome = arena.in_waves(&bytes, |_, range| {
                let fits = bytes[range.clone()].iter().sum::<usize>() <= free * MIB;
                fits.then(|| waves.push(range)).ok_or(Error::OutOfMemory)
            });
            outcome.ok().map(|()| waves)
        };
        assert_eq!(waves(100), Some(vec![0..2, 2..3, 4..6]));
        assert_eq!(waves(40), Some(vec![1..2, 2..3, 4..6]));
        assert_eq!(waves(5), None);
    }
}
