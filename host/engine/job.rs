//! A job: any number of inputs, answered in their order.
//!
//! Inputs are handed to the engine in *spans* of up to one batch of images and one of texts. Where a span
//! ends depends on the inputs alone, never on timing. Only a few spans are under way at once.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, TryRecvError, channel};
use std::time::{Duration, Instant};
use std::vec;

use super::{Answer, Engine, Input, Request};
use crate::Result;

/// A span also ends once its inputs hold this much memory.
const SPAN_BYTES: usize = 64 << 20;
/// Enough for the device to go on with later spans while a slow file holds up an earlier one.
const MOST_SPANS: usize = 8;
/// The spans under way hold about one part in this many of the process's memory, at most.
const MEMORY_PARTS: usize = 8;

/// A span that is under way, and how many it counts as.
type Started = (Request, isize);

/// The end of a [job](Engine::job) that takes its inputs. Dropping it says that there are no more.
#[derive(Debug)]
pub struct Feed {
    engine: Engine,
    /// The span that is being filled.
    inputs: Vec<Input>,
    /// Its inputs of each modality.
    counts: [usize; 2],
    bytes: usize,
    /// The inputs before it.
    position: usize,
    /// How many more spans may start. One with outsized inputs counts as several.
    room: isize,
    started: Sender<Started>,
    ended: Receiver<isize>,
}

/// The end of a [job](Engine::job) that gives its answers, in the order of the inputs. They end after the
/// last input's, or after an error of the engine's own. Dropping it calls off the rest of the job.
#[derive(Debug)]
pub struct Answers {
    ready: vec::IntoIter<Answer>,
    awaited: Option<Started>,
    /// `None` once the job has failed.
    channels: Option<(Receiver<Started>, Sender<isize>)>,
}

pub(super) fn start(engine: &Engine) -> (Feed, Answers) {
    let ((started, to_await), (to_end, ended)) = (channel(), channel());
    let room = (engine.0.memory / MEMORY_PARTS / SPAN_BYTES).clamp(2, MOST_SPANS) as isize;
    let engine = engine.clone();
    (
        Feed { engine, inputs: Vec::new(), counts: [0; 2], bytes: 0, position: 0, room, started, ended },
        Answers { ready: Vec::new().into_iter(), awaited: None, channels: Some((to_await, to_end)) },
    )
}

impl Feed {
    /// Adds an input, and first waits until there [is room](Feed::has_room). Its answer comes only after a
    /// batch's worth of further inputs, a [flush](Feed::flush), or the feed's end.
    ///
    /// Returns false if nobody reads the answers any more.
    pub fn push(&mut self, input: Input) -> bool {
        while self.room <= 0 {
            let Ok(freed) = self.ended.recv() else { return false };
            self.room += freed;
        }
        let modality = input.modality() as usize;
        let is_full =
            self.counts[modality] >= self.engine.batch_sizes()[modality] || self.bytes >= SPAN_BYTES;
        if is_full && !self.start_span() {
            return false;
        }
        self.counts[modality] += 1;
        self.bytes += input.held_bytes();
        self.inputs.push(input);
        true
    }

    /// Whether [`Feed::push`] would return at once. If not, there are answers to be read.
    pub fn has_room(&mut self) -> bool {
        loop {
            match self.ended.try_recv() {
                Ok(freed) => self.room += freed,
                Err(error) => return self.room > 0 || error == TryRecvError::Disconnected,
            }
        }
    }

    /// Starts on the inputs so far, though they do not fill a batch.
    pub fn flush(&mut self) {
        if !self.inputs.is_empty() {
            self.start_span();
        }
    }

    /// Returns whether anybody waits for it.
    fn start_span(&mut self) -> bool {
        let size = (self.bytes / SPAN_BYTES).max(1) as isize;
        let (request, tickets) = Request::new(&self.engine, std::mem::take(&mut self.inputs), self.position);
        (self.counts, self.bytes) = ([0; 2], 0);
        (self.position, self.room) = (self.position + tickets.len(), self.room - size);
        self.started.send((request, size)).is_ok_and(|()| {
            self.engine.0.queue.add_span(tickets);
            true
        })
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.flush();
    }
}

impl Answers {
    /// Blocks for at most `time`, and says whether `next` would now return at once.
    pub fn is_ready_within(&mut self, time: Duration) -> bool {
        let start = Instant::now();
        let Some((started, _)) = self.channels.as_ref().filter(|_| self.ready.len() == 0) else {
            return true;
        };
        let (request, _) = match &mut self.awaited {
            Some(awaited) => awaited,
            none => match started.recv_timeout(time) {
                Ok(span) => none.insert(span),
                Err(error) => return error == RecvTimeoutError::Disconnected,
            },
        };
        request.is_ready_within(time.saturating_sub(start.elapsed()))
    }
}

impl Iterator for Answers {
    type Item = Result<Answer>;

    fn next(&mut self) -> Option<Result<Answer>> {
        if self.ready.len() == 0 {
            let (started, ended) = self.channels.as_ref()?;
            let (request, size) = self.awaited.take().or_else(|| started.recv().ok())?;
            match request.wait() {
                Ok(answers) => self.ready = answers.into_iter(),
                Err(error) => {
                    self.channels = None;
                    return Some(Err(error));
                }
            }
            ended.send(size).ok();
        }
        self.ready.next().map(Ok)
    }
}
