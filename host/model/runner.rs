//! Cuts inputs into batches that fit in memory, and times them.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::Embedding;
use super::tower::{Batch, Pass, Tower};
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub enum Modality {
    Image,
    Text,
}

/// Where the time on the device went, by the host's clock. Loading weights is no part of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timings {
    /// Copying pixels and token ids to the device.
    pub host_to_device: Duration,
    /// Forward passes.
    pub kernels: Duration,
    /// Copying embeddings back.
    pub device_to_host: Duration,
}

pub struct Runner {
    /// By [`Modality`], as is `batch_sizes`.
    towers: [Box<dyn Tower>; 2],
    batch_sizes: [usize; 2],
    pub timings: Timings,
}

impl Runner {
    /// Takes each tower with its batch size.
    pub fn new(image: (Box<dyn Tower>, usize), text: (Box<dyn Tower>, usize)) -> Self {
        let batch_sizes = [&image, &text].map(|(tower, size)| tower.largest_batch().min(*size));
        Self { towers: [image.0, text.0], batch_sizes, timings: Timings::default() }
    }

    pub fn batch_size(&self, modality: Modality) -> usize {
        self.batch_sizes[modality as usize]
    }

    /// Embeds `count` inputs, of which `batch` gives any range.
    pub fn embed<'a>(
        &mut self,
        modality: Modality,
        count: usize,
        batch: impl Fn(Range<usize>) -> Batch<'a>,
    ) -> Result<Vec<Embedding>> {
        let mut embeddings = Vec::with_capacity(count);
        self.in_batches(modality, count, |tower, timings, range| {
            timed(&mut timings.host_to_device, || tower.stage(batch(range)).and_then(|()| tower.wait()))?;
            timed(&mut timings.kernels, || tower.enqueue(true).and_then(|()| tower.wait()))?;
            embeddings.extend(timed(&mut timings.device_to_host, || tower.read())?);
            Ok(())
        })?;
        Ok(embeddings)
    }

    /// Has `run` do `count` inputs, in ranges for which the tower has room.
    pub fn in_batches(
        &mut self,
        modality: Modality,
        count: usize,
        mut run: impl FnMut(&mut dyn Tower, &mut Timings, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        while done < count {
            let size = self.reserve(modality, count - done)?;
            match run(&mut *self.towers[modality as usize], &mut self.timings, done..done + size) {
                Ok(()) => done += size,
                // The driver needs memory of its own for a kernel's first launch and for a recording.
                Err(error) => self.free_memory(modality, size, error)?,
            }
        }
        Ok(())
    }

    /// Makes room for as many of `count` inputs as fit in one batch, and returns how many that is.
    pub fn reserve(&mut self, modality: Modality, count: usize) -> Result<usize> {
        loop {
            let size = count.clamp(1, self.batch_size(modality));
            match self.towers[modality as usize].reserve(size) {
                Ok(()) => return Ok(size),
                Err(error) => self.free_memory(modality, size, error)?,
            }
        }
    }

    /// Uploads `count` inputs as one batch, or fails.
    pub fn stage(&mut self, modality: Modality, count: usize, batch: Batch) -> Result<&mut dyn Pass> {
        let most = self.batch_size(modality);
        if !(1..=most).contains(&count) {
            return Err(Error::Invalid(format!("a batch has 1 to {most} inputs, not {count}")));
        }
        if self.reserve(modality, count)? < count {
            return Err(Error::OutOfMemory);
        }
        let tower = &mut *self.towers[modality as usize];
        tower.stage(batch)?;
        Ok(tower)
    }

    /// After a batch of `size` ran out of memory, takes back the other tower's workspace, or else
    /// halves the batch. Returns the error if it is another one, or if there is nothing left to give up.
    fn free_memory(&mut self, modality: Modality, size: usize, error: Error) -> Result<()> {
        let (this, other) = (modality as usize, 1 - modality as usize);
        if !matches!(error, Error::OutOfMemory) {
            return Err(error);
        }
        self.towers[this].release();
        if self.towers[other].release() {
            return Ok(());
        }
        if size == 1 {
            return Err(error);
        }
        self.batch_sizes[this] = size / 2;
        Ok(())
    }
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    *total += start.elapsed();
    result
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    /// Takes a unit of the free memory for each input, and `launch` more while it runs. A pixel's
    /// embedding is its value.
    struct Cramped {
        free: Arc<AtomicUsize>,
        launch: usize,
        held: usize,
        staged: Vec<u8>,
    }

    impl Tower for Cramped {
        fn largest_batch(&self) -> usize {
            64
        }

        fn reserve(&mut self, inputs: usize) -> Result<()> {
            self.release();
            self.free.store(self.free.load(Relaxed).checked_sub(inputs).ok_or(Error::OutOfMemory)?, Relaxed);
            self.held = inputs;
            Ok(())
        }

        fn release(&mut self) -> bool {
            self.free.fetch_add(self.held, Relaxed);
            std::mem::take(&mut self.held) > 0
        }

        fn stage(&mut self, batch: Batch) -> Result<()> {
            let Batch::Pixels(pixels) = batch else { unreachable!() };
            assert!(pixels.len() <= self.held);
            self.staged = pixels.to_vec();
            Ok(())
        }

        fn output(&mut self) -> Result<(&mut dyn std::any::Any, usize)> {
            Ok((&mut self.staged, 1))
        }
    }

    impl Pass for Cramped {
        fn enqueue(&mut self, _: bool) -> Result<()> {
            if self.free.load(Relaxed) < self.launch { Err(Error::OutOfMemory) } else { Ok(()) }
        }

        fn wait(&self) -> Result<()> {
            Ok(())
        }

        fn read(&self) -> Result<Vec<Embedding>> {
            Ok(self.staged.iter().map(|&pixel| vec![pixel.into()]).collect())
        }
    }

    fn runner(memory: usize, launch: usize) -> Runner {
        let free = Arc::new(AtomicUsize::new(memory));
        let tower = || Box::new(Cramped { free: free.clone(), launch, held: 0, staged: Vec::new() });
        Runner::new((tower(), 256), (tower(), 256))
    }

    /// Embeds a hundred inputs, and returns the batch size that it ended with.
    fn embed(runner: &mut Runner, modality: Modality) -> Result<usize> {
        let pixels: Vec<u8> = (0..100).collect();
        let embeddings = runner.embed(modality, pixels.len(), |range| Batch::Pixels(&pixels[range]))?;
        assert_eq!(embeddings.concat(), pixels.into_iter().map(f32::from).collect::<Vec<_>>());
        Ok(runner.batch_size(modality))
    }

    #[test]
    fn the_batch_halves_until_it_fits() {
        for (memory, launch, expected) in [(1000, 0, 64), (63, 0, 32), (20, 0, 16), (20, 5, 8), (1, 0, 1)] {
            assert_eq!(embed(&mut runner(memory, launch), Modality::Image).unwrap(), expected);
        }
        assert!(matches!(embed(&mut runner(1, 1), Modality::Image), Err(Error::OutOfMemory)));
    }

    #[test]
    fn the_idle_tower_gives_up_its_workspace_first() {
        let mut runner = runner(64, 0);
        for modality in [Modality::Image, Modality::Text, Modality::Image] {
            assert_eq!(embed(&mut runner, modality).unwrap(), 64);
        }
    }
}
