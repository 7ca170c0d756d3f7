//! Reads samples ahead of their consumer, on several threads, and hands them over in order.
//!
//! One thread decides what comes next, and queues it in batches. A pool does each batch's reading.
//! The queue is bounded in bytes: the consumer hands a batch's weight back when it is through with it.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use super::Found;
use super::archive::Packed;
use super::loose::Loose;

/// A batch is closed once it has this many samples or bytes.
const BATCH_SAMPLES: usize = 128;
const BATCH_BYTES: u64 = 2 << 20;
/// What all batches may weigh together. A heavier one goes alone.
const QUEUE_BYTES: u64 = 32 << 20;
/// Batches that are already read gain nothing from a long queue, so only a few fit.
const FINISHED_BATCH_WEIGHT: u64 = QUEUE_BYTES / 3;
/// They wait for the disk as much as they compute, so even a small machine gets several.
const MIN_THREADS: usize = 4;
const MAX_THREADS: usize = 8;

/// What is left to do for a sample.
pub(super) enum Pending {
    Done(Found),
    Loose(Loose),
    Packed(Packed),
}

impl Pending {
    /// The bytes that it is known to bring. How long a loose image's sidecars are shows only later.
    fn bytes(&self) -> u64 {
        match self {
            Self::Done(Ok(sample)) => [&sample.bytes, &sample.caption, &sample.json]
                .into_iter()
                .flatten()
                .map(|part| part.len() as u64)
                .sum(),
            Self::Packed(packed) => packed.bytes(),
            Self::Done(Err(_)) | Self::Loose(_) => 0,
        }
    }

    /// Does the sample, unless it would bring more than `room` bytes beyond the known ones.
    fn run_within(self, room: &mut u64) -> Self {
        match self {
            Self::Loose(image) => image.describe(room).map_or(Self::Loose(image), Self::Done),
            other => Self::Done(other.finish()),
        }
    }

    pub fn finish(self) -> Found {
        match self {
            Self::Done(found) => found,
            Self::Loose(image) => image.describe(&mut { u64::MAX }).expect("anything fits"),
            Self::Packed(packed) => packed.read(),
        }
    }
}

pub(super) struct Queue {
    samples: Vec<Pending>,
    bytes: u64,
    /// The weight of the batches that the consumer has not handed back.
    queued: u64,
    pool: rayon::ThreadPool,
    /// Takes, in order, each batch's weight and the channel on which it will arrive.
    batches: Sender<(u64, Receiver<Vec<Pending>>)>,
    handed_back: Receiver<u64>,
}

impl Queue {
    /// Breaks once nobody listens.
    pub fn push(&mut self, sample: Pending) -> ControlFlow<()> {
        self.bytes += sample.bytes();
        self.samples.push(sample);
        if self.samples.len() < BATCH_SAMPLES && self.bytes < BATCH_BYTES {
            Continue(())
        } else {
            self.flush()
        }
    }

    /// Closes the batch in hand, and waits until the queue has room for it.
    pub fn flush(&mut self) -> ControlFlow<()> {
        if self.samples.is_empty() {
            return Continue(());
        }
        let (samples, bytes) = (std::mem::take(&mut self.samples), std::mem::take(&mut self.bytes));
        let is_finished = samples.iter().all(|sample| matches!(sample, Pending::Done(_)));
        let weight = bytes.max(if is_finished { FINISHED_BATCH_WEIGHT } else { BATCH_BYTES });
        while self.queued > 0 && self.queued + weight > QUEUE_BYTES {
            let Ok(weight) = self.handed_back.recv() else { return Break(()) };
            self.queued -= weight;
        }
        self.queued += weight;

        let (done, arrival) = channel();
        self.pool.spawn(move || {
            let mut room = weight - bytes;
            done.send(samples.into_iter().map(|sample| sample.run_within(&mut room)).collect()).ok();
        });
        self.batches.send((weight, arrival)).map_or(Break(()), Continue)
    }
}

/// The results of the samples that `produce` queues, on a thread of its own.
pub(super) fn read_ahead(
    produce: impl FnOnce(&mut Queue) -> ControlFlow<()> + Send + 'static,
) -> impl Iterator<Item = Found> + Send {
    let ((batches, in_order), (hand_back, handed_back)) = (channel(), channel());
    let threads = rayon::current_num_threads().clamp(MIN_THREADS, MAX_THREADS);
    // A batch that panics never arrives, and the consumer says so.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).panic_handler(drop).build();
    let pool = pool.expect("threads can start");
    let mut queue = Queue { samples: Vec::new(), bytes: 0, queued: 0, pool, batches, handed_back };
    let mut producer = Some(thread::spawn(move || {
        produce(&mut queue)?;
        queue.flush()
    }));

    let mut in_hand = 0;
    let next_batch = move || {
        hand_back.send(std::mem::take(&mut in_hand)).ok();
        let Ok((weight, arrival)) = in_order.recv() else {
            // A producer that died must not pass for one that reached the end.
            return producer.take()?.join().err().map(|panic| std::panic::resume_unwind(panic));
        };
        in_hand = weight;
        Some(arrival.recv().expect("reading a batch does not panic"))
    };
    // The few samples that their batch had no room for are done as they are asked for.
    std::iter::from_fn(next_batch).flatten().map(Pending::finish)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    use super::*;
    use crate::input::source::{Origin, Sample};

    fn origin(path: &std::path::Path) -> Origin {
        Origin { given: path.into(), file: path.into(), member: None }
    }

    #[test]
    fn the_producer_stays_within_its_bytes_however_they_are_divided() {
        for size in [1 << 16, BATCH_BYTES, QUEUE_BYTES + 1] {
            let (count, produced) = (4 * QUEUE_BYTES / size, Arc::new(AtomicU64::new(0)));
            let counter = Arc::clone(&produced);
            let samples = read_ahead(move |queue| {
                (0..count).try_for_each(|number| {
                    counter.fetch_add(size, SeqCst);
                    let (origin, json) = (origin("".as_ref()), Some(vec![0; size as usize]));
                    let sample =
                        Sample { origin, bytes: None, caption: None, json, stamp: number.to_string() };
                    queue.push(Pending::Done(Ok(sample)))
                })
            });
            let mut taken = 0;
            for sample in samples {
                assert_eq!(sample.unwrap().stamp, taken.to_string());
                if taken == 0 {
                    thread::sleep(std::time::Duration::from_millis(100));
                }
                taken += 1;
                assert!(produced.load(SeqCst) - taken * size <= QUEUE_BYTES + size.max(BATCH_BYTES));
            }
            assert_eq!(taken, count);
        }
    }

    #[test]
    fn sidecars_that_a_batch_has_no_room_for_are_read_later() {
        let json = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&json, [b' '; 1000]).unwrap();
        let sidecars = [None, Some(json.path().into()), None];
        let sample = || {
            Pending::Loose(Loose { origin: origin(json.path()), sidecars: sidecars.clone(), record: None })
        };
        let mut room = 2500;
        let samples = [(); 3].map(|()| sample().run_within(&mut room));
        assert!(matches!(samples, [Pending::Done(_), Pending::Done(_), Pending::Loose(_)]));
        assert!(samples.into_iter().all(|sample| sample.finish().unwrap().json.unwrap().len() == 1000));
    }
}
