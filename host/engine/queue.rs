//! Where the engine's threads meet: tasks that wait for a worker, and batches that wait for the device.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::batcher::{Batch, Ready, Span};
use super::lock;
use super::request::Ticket;

/// One batch runs, one has been uploaded, and one is being uploaded.
const MOST_IN_FLIGHT: usize = 3;
/// A batch that requests can still join goes only if the device would soon be idle without it.
const MOST_AHEAD_OF_AN_OPEN_BATCH: usize = 1;
/// Inputs that are ready hold about one part in this many of the process's memory, up to [`MOST_READY_BYTES`].
const MEMORY_PARTS: usize = 8;
const MOST_READY_BYTES: usize = 1 << 30;

/// Where an input goes once it is ready.
pub enum Route {
    /// To its place in a span of a job.
    Span(Arc<Mutex<Span>>, usize),
    /// To any batch of requests, which takes up to so many.
    Shared(usize),
}

pub struct Queue {
    state: Mutex<State>,
    for_workers: Condvar,
    for_launcher: Condvar,
    most_ready_bytes: usize,
}

#[derive(Default)]
struct State {
    /// Those that somebody is held up by: requests, and second tries.
    urgent_tasks: VecDeque<(Ticket, Route)>,
    tasks: VecDeque<(Ticket, Route)>,
    /// Tasks that workers have in hand.
    working: usize,
    /// Bytes held by inputs from the end of their task to the end of their batch.
    ready_bytes: usize,
    /// The urgent ones come first.
    batches: VecDeque<Batch>,
    in_flight: usize,
    stopped: bool,
}

impl Queue {
    /// For a process that may use so many bytes of `memory`.
    pub fn new(memory: usize) -> Self {
        let most_ready_bytes = (memory / MEMORY_PARTS).min(MOST_READY_BYTES);
        Self {
            state: Mutex::default(),
            for_workers: Condvar::new(),
            for_launcher: Condvar::new(),
            most_ready_bytes,
        }
    }

    /// Adds inputs that share batches with each other alone.
    pub fn add_span(&self, tickets: Vec<Ticket>) {
        let span = Arc::new(Mutex::new(Span::new(tickets.len())));
        let urgent = tickets.iter().all(|ticket| ticket.declined);
        let task = |(index, ticket)| (ticket, Route::Span(span.clone(), index));
        self.add(urgent, tickets.into_iter().enumerate().map(task));
    }

    /// Adds inputs that share batches with other requests, up to the `batch_sizes` of each modality.
    pub fn add_request(&self, tickets: Vec<Ticket>, batch_sizes: [usize; 2]) {
        let task = |ticket: Ticket| {
            let route = Route::Shared(batch_sizes[ticket.input.modality() as usize]);
            (ticket, route)
        };
        self.add(true, tickets.into_iter().map(task));
    }

    fn add(&self, urgent: bool, tasks: impl ExactSizeIterator<Item = (Ticket, Route)>) {
        let (count, mut state) = (tasks.len(), lock(&self.state));
        if urgent { &mut state.urgent_tasks } else { &mut state.tasks }.extend(tasks);
        drop(state);
        match count {
            0 => {}
            1 => self.for_workers.notify_one(),
            _ => self.for_workers.notify_all(),
        }
    }

    /// Waits for a task, and for memory to keep its result in. Each must be [finished](Self::finish_task).
    pub fn next_task(&self) -> Option<(Ticket, Route)> {
        let mut state = self.wait(&self.for_workers, |state| {
            // Batches that are not yet full may hold it all, and then only more inputs can free it.
            let stuck = state.working == 0 && state.batches.is_empty() && state.in_flight == 0;
            state.has_tasks() && (state.ready_bytes < self.most_ready_bytes || stuck)
        })?;
        state.working += 1;
        state.urgent_tasks.pop_front().or_else(|| state.tasks.pop_front())
    }

    /// Takes what a task has made, which is nothing if its input has been answered already.
    pub fn finish_task(&self, route: Route, ready: Option<Ready>) {
        let bytes = ready.as_ref().map_or(0, |(_, input)| input.bytes());
        let mut state = lock(&self.state);
        state.working -= 1;
        state.ready_bytes += bytes;
        let waiting = state.batches.len();
        match (route, ready) {
            (Route::Span(span, index), ready) => state.batches.extend(lock(&span).finish(index, ready)),
            (Route::Shared(batch_size), Some(ready)) => state.share_a_batch(ready, batch_size),
            (Route::Shared(_), None) => {}
        }
        if state.batches.len() > waiting {
            drop(state);
            self.for_launcher.notify_one();
        }
    }

    /// Waits for a batch, and for the device to want one. Each must be [finished](Self::finish_batch).
    pub fn next_batch(&self) -> Option<Batch> {
        let mut state = self.wait(&self.for_launcher, |state| match state.batches.front() {
            Some(batch) if batch.vacancies > 0 => state.in_flight <= MOST_AHEAD_OF_AN_OPEN_BATCH,
            Some(_) => state.in_flight < MOST_IN_FLIGHT,
            None => false,
        })?;
        state.in_flight += 1;
        state.batches.pop_front()
    }

    /// Notes that a batch which held so many `bytes` has ended.
    pub fn finish_batch(&self, bytes: usize) {
        let mut state = lock(&self.state);
        state.in_flight -= 1;
        state.ready_bytes -= bytes;
        let (has_tasks, has_batches) = (state.has_tasks(), !state.batches.is_empty());
        drop(state);
        if has_batches {
            self.for_launcher.notify_one();
        }
        if has_tasks {
            self.for_workers.notify_all();
        }
    }

    /// From now on there are no more tasks and no more batches.
    pub fn stop(&self) {
        lock(&self.state).stopped = true;
        self.for_workers.notify_all();
        self.for_launcher.notify_all();
    }

    fn wait(&self, signal: &Condvar, until: impl Fn(&State) -> bool) -> Option<MutexGuard<'_, State>> {
        let state = signal.wait_while(lock(&self.state), |state| !state.stopped && !until(state));
        Some(state.unwrap_or_else(PoisonError::into_inner)).filter(|state| !state.stopped)
    }
}

impl State {
    fn has_tasks(&self) -> bool {
        !self.urgent_tasks.is_empty() || !self.tasks.is_empty()
    }

    fn share_a_batch(&mut self, ready: Ready, batch_size: usize) {
        let is_open = |batch: &Batch| batch.vacancies > 0 && batch.inputs[0].modality() == ready.1.modality();
        let index = self.batches.iter().position(is_open).unwrap_or_else(|| {
            let index = self.batches.partition_point(|batch| batch.is_urgent);
            self.batches.insert(index, Batch { is_urgent: true, vacancies: batch_size, ..Batch::default() });
            index
        });
        self.batches[index].push(ready);
    }
}
