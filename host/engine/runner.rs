//! Fits batches into the device's memory, which the two towers share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::tower::{Embedded, Prepared, Tower};
use crate::backend::Later;
use crate::{Error, Result};

/// A shortage of memory may pass, so after this long the full batch sizes are worth another try.
pub const RECOVERY_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Modality {
    Image,
    Text,
}

impl Modality {
    pub const ALL: [Self; 2] = [Self::Image, Self::Text];
}

/// The most inputs of each modality that run at once. Any thread may read them.
pub struct BatchSizes([AtomicUsize; 2]);

impl BatchSizes {
    pub fn get(&self, modality: Modality) -> usize {
        self.0[modality as usize].load(Relaxed)
    }
}

pub struct Runner {
    /// By [`Modality`], as are the sizes.
    pub towers: [Box<dyn Tower>; 2],
    pub batch_sizes: Arc<BatchSizes>,
    /// The batch sizes while memory is not short.
    full_sizes: [usize; 2],
    /// When a batch was last halved, unless the sizes have been restored since.
    halved: Option<Instant>,
}

impl Runner {
    pub fn new(towers: [Box<dyn Tower>; 2], batch_sizes: [usize; 2]) -> Self {
        let full_sizes = [0, 1].map(|index| towers[index].largest_batch().min(batch_sizes[index]));
        Self {
            towers,
            batch_sizes: Arc::new(BatchSizes(full_sizes.map(AtomicUsize::new))),
            full_sizes,
            halved: None,
        }
    }

    /// See [`Backend::most_pixels`](crate::backend::Backend::most_pixels).
    pub fn most_pixels(&self) -> usize {
        self.towers[Modality::Image as usize].most_pixels()
    }

    /// Queues inputs of one modality, in as many passes as memory needs.
    pub fn launch(&mut self, mut inputs: &[Prepared]) -> Result<Vec<Later<Embedded>>> {
        let mut passes = Vec::new();
        while let Some(modality) = inputs.first().map(Prepared::modality) {
            let count = self.reserve(modality, inputs.len())?;
            match self.towers[modality as usize].launch(&inputs[..count]) {
                Ok(pass) => {
                    passes.push(pass);
                    inputs = &inputs[count..];
                }
                // Images need memory until they are resized, and the driver for a kernel's first launch.
                Err(error) => self.free_memory(modality, count, error)?,
            }
        }
        Ok(passes)
    }

    /// Goes back to the full batch sizes if memory has not been short for a while.
    pub fn recover(&mut self, now: Instant) {
        if self.halved.take_if(|&mut halved| now >= halved + RECOVERY_TIME).is_some() {
            self.batch_sizes.0.iter().zip(self.full_sizes).for_each(|(size, full)| size.store(full, Relaxed));
        }
    }

    /// Makes room for as many of `count` inputs as fit in one batch, and returns how many that is.
    pub fn reserve(&mut self, modality: Modality, count: usize) -> Result<usize> {
        loop {
            // A workspace that grows loses its recordings, so it grows seldom.
            let capacity = count.next_power_of_two().min(self.batch_sizes.get(modality));
            let tower = &mut self.towers[modality as usize];
            if let Err(error) = tower.load() {
                self.free_memory(modality, 1, error)?;
            } else if let Err(error) = tower.reserve(capacity) {
                self.free_memory(modality, capacity, error)?;
            } else {
                return Ok(count.min(capacity));
            }
        }
    }

    /// After a batch of `size` ran out of memory, takes back the other tower's workspace, or else halves the
    /// batch, or else takes back the other tower's weights. Returns the error if it is another one, or if
    /// there is nothing left to give up.
    fn free_memory(&mut self, modality: Modality, size: usize, error: Error) -> Result<()> {
        let (this, other) = (modality as usize, 1 - modality as usize);
        if !matches!(error, Error::OutOfMemory) {
            return Err(error);
        }
        self.towers[this].release();
        if self.towers[other].release() {
            return Ok(());
        }
        if size > 1 {
            self.batch_sizes.0[this].store(size / 2, Relaxed);
            self.halved = Some(Instant::now());
            return Ok(());
        }
        // No size has fitted, so whatever comes next starts afresh.
        self.batch_sizes.0[this].store(self.full_sizes[this], Relaxed);
        if self.towers[other].unload() { Ok(()) } else { Err(error) }
    }
}
