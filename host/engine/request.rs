//! How answers find their way back to whoever waits for them.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::{Answer, Engine, Input, lock};
use crate::{Error, Result};

/// Inputs that an [`Engine`] is working on. Await it, or call [`Request::wait`], for their answers in their
/// order. Dropping it calls off what has not started.
pub struct Request {
    tray: Arc<Tray>,
    /// Keeps the threads alive that will answer.
    _engine: Engine,
}

/// Where a request's answers gather.
struct Tray {
    contents: Mutex<Contents>,
    completed: Condvar,
}

struct Contents {
    answers: Vec<Option<Answer>>,
    missing: usize,
    failure: Option<Error>,
    waker: Option<Waker>,
}

impl Contents {
    fn is_complete(&self) -> bool {
        self.missing == 0 || self.failure.is_some()
    }

    fn take(&mut self) -> Result<Vec<Answer>> {
        self.failure.clone().map_or_else(|| Ok(self.answers.drain(..).flatten().collect()), Err)
    }
}

impl Request {
    /// With a ticket for each input, of which the first is number `first_position` of its job.
    pub(super) fn new(engine: &Engine, inputs: Vec<Input>, first_position: usize) -> (Self, Vec<Ticket>) {
        let contents =
            Contents { answers: vec![None; inputs.len()], missing: inputs.len(), failure: None, waker: None };
        let tray = Arc::new(Tray { contents: Mutex::new(contents), completed: Condvar::new() });
        let ticket = |(index, input)| Ticket {
            input,
            declined: false,
            tray: Arc::downgrade(&tray),
            index,
            position: first_position + index,
        };
        let tickets = inputs.into_iter().enumerate().map(ticket).collect();
        (Self { tray, _engine: engine.clone() }, tickets)
    }

    /// Blocks until every input is answered.
    pub fn wait(self) -> Result<Vec<Answer>> {
        let waited = self.tray.completed.wait_while(lock(&self.tray.contents), |tray| !tray.is_complete());
        waited.unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Blocks for at most `time`, and says whether [`Request::wait`] would now return at once.
    pub fn is_ready_within(&self, time: Duration) -> bool {
        let waited = self
            .tray
            .completed
            .wait_timeout_while(lock(&self.tray.contents), time, |tray| !tray.is_complete());
        waited.unwrap_or_else(PoisonError::into_inner).0.is_complete()
    }
}

impl Future for Request {
    type Output = Result<Vec<Answer>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut contents = lock(&self.tray.contents);
        if contents.is_complete() {
            return Poll::Ready(contents.take());
        }
        contents.waker = Some(context.waker().clone());
        Poll::Pending
    }
}

impl std::fmt::Debug for Request {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Request({} unanswered)", lock(&self.tray.contents).missing)
    }
}

/// An input on its way through the engine, and where its answer goes.
pub struct Ticket {
    pub input: Input,
    /// The device has declined it once, so the cores must decode and resize it.
    pub declined: bool,
    tray: Weak<Tray>,
    index: usize,
    position: usize,
}

impl Ticket {
    /// What an error calls the input.
    pub fn name(&self) -> PathBuf {
        self.input.name(self.position)
    }

    /// Whether nobody waits for the answer any more.
    pub fn is_abandoned(&self) -> bool {
        self.tray.strong_count() == 0
    }

    /// Gives the input's answer, or fails its whole request.
    pub fn answer(self, outcome: Result<Answer>) {
        let Some(tray) = self.tray.upgrade() else { return };
        let mut contents = lock(&tray.contents);
        match outcome {
            Ok(answer) => {
                (contents.answers[self.index], contents.missing) = (Some(answer), contents.missing - 1)
            }
            Err(error) => _ = contents.failure.get_or_insert(error),
        }
        if contents.is_complete() {
            let waker = contents.waker.take();
            drop(contents);
            tray.completed.notify_all();
            waker.into_iter().for_each(Waker::wake);
        }
    }
}
