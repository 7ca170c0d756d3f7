//! An engine and its jobs. Every wait here is without the GIL, and ends on Ctrl-C.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use ferroclip::{Answers, Feed, Input, Options};
use pyo3::prelude::*;

use crate::fork::{self, ParentOnly};
use crate::{Error, Floats, exception, from_floats, to_floats};

/// How often a wait gives Python's signal handlers a turn.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// Calls `poll` without the GIL until it gives something, or a signal handler raises an exception.
fn wait<T: Send>(py: Python, mut poll: impl FnMut() -> Option<T> + Send) -> PyResult<T> {
    loop {
        if let Some(outcome) = py.detach(&mut poll) {
            return Ok(outcome);
        }
        py.check_signals()?;
    }
}

#[pyclass(frozen, module = "ferroclip._native")]
pub struct Engine {
    pub engine: ParentOnly<ferroclip::Engine>,
    #[pyo3(get)]
    dimension: usize,
    #[pyo3(get)]
    device: String,
    #[pyo3(get)]
    device_name: String,
    #[pyo3(get)]
    fallback_reason: Option<String>,
}

#[pymethods]
impl Engine {
    #[new]
    fn new(
        py: Python,
        model: PathBuf,
        device: &str,
        batch_size: Option<usize>,
        revision: Option<String>,
        patches: Option<u32>,
        precision: &str,
    ) -> PyResult<Self> {
        let mut options = Options::default();
        options.device = device.parse().map_err(exception)?;
        options.batch_size = batch_size;
        options.revision = revision;
        options.patches = patches;
        options.precision = precision.parse().map_err(exception)?;

        fork::check()?;
        // A download can take minutes and cannot be polled, so it gets a thread that Ctrl-C leaves behind.
        let (sender, loaded) = channel();
        let load = move || _ = sender.send(ferroclip::Engine::load_with(model, &options));
        std::thread::Builder::new().spawn(load)?;
        let outcome = wait(py, move || match loaded.recv_timeout(SIGNAL_INTERVAL) {
            Err(RecvTimeoutError::Timeout) => None,
            ended => Some(ended),
        })?;
        let engine = outcome.map_err(|_| Error::new_err("loading the model panicked"))?.map_err(exception)?;
        Ok(Self {
            dimension: engine.dimension(),
            device: engine.device().to_string(),
            device_name: engine.device_name(),
            fallback_reason: engine.fallback_reason().map(String::from),
            engine: ParentOnly::new(engine),
        })
    }

    #[getter]
    fn batch_size(&self) -> PyResult<usize> {
        Ok(self.engine.get()?.batch_size())
    }

    fn job(&self) -> PyResult<Job> {
        let (feed, answers) = self.engine.get()?.job();
        Ok(Job {
            ends: ParentOnly::new(Mutex::new(Some(Ends { answers, feed: Some(feed) }))),
            dimension: self.dimension,
        })
    }

    fn probabilities<'py>(&self, py: Python<'py>, cosines: &[u8], labels: usize) -> PyResult<Floats<'py>> {
        let engine = self.engine.get()?;
        let all =
            || from_floats(cosines).chunks(labels.max(1)).flat_map(|row| engine.probabilities(row)).collect();
        Ok(to_floats(py, &py.detach::<Vec<f32>, _>(all)))
    }
}

/// Dropped in this order, so that a job that is called off does not start its last inputs.
struct Ends {
    answers: Answers,
    feed: Option<Feed>,
}

#[pyclass(module = "ferroclip._native")]
pub struct Job {
    /// `None` once it is cancelled. The mutex is never locked: it makes the job `Sync`, as a Python class must be.
    ends: ParentOnly<Mutex<Option<Ends>>>,
    dimension: usize,
}

/// The row of a bad input among those that were taken with it, and what is wrong with it.
type Failure = (usize, String);

impl Job {
    fn ends(&mut self) -> PyResult<&mut Ends> {
        let ends = self.ends.get_mut()?.get_mut().expect("it is never locked");
        ends.as_mut().ok_or_else(|| Error::new_err("the job was cancelled"))
    }

    /// Never waits, since only the caller could make room.
    fn push(&mut self, input: Input) -> PyResult<()> {
        let pushed = self.ends()?.feed.as_mut().is_some_and(|feed| feed.has_room() && feed.push(input));
        if pushed { Ok(()) } else { Err(Error::new_err("the job has no room for an input")) }
    }
}

#[pymethods]
impl Job {
    fn push_file(&mut self, path: PathBuf) -> PyResult<()> {
        self.push(Input::file(path))
    }

    fn push_bytes(&mut self, content: &[u8]) -> PyResult<()> {
        self.push(Input::bytes(content))
    }

    fn push_pixels(&mut self, width: u32, height: u32, rgb: &[u8]) -> PyResult<()> {
        self.push(Input::pixels(width, height, rgb))
    }

    fn push_text(&mut self, text: String) -> PyResult<()> {
        self.push(Input::text(text))
    }

    fn has_room(&mut self) -> PyResult<bool> {
        Ok(self.ends()?.feed.as_mut().is_some_and(Feed::has_room))
    }

    fn end_input(&mut self) -> PyResult<()> {
        self.ends()?.feed = None;
        Ok(())
    }

    /// Calls off whatever has not started.
    fn cancel(&mut self) {
        self.ends = ParentOnly::new(Mutex::default());
    }

    /// Waits for an answer, and returns all that are ready. A bad input's row is NaN.
    fn take<'py>(&mut self, py: Python<'py>) -> PyResult<(Floats<'py>, Vec<Failure>)> {
        let (dimension, answers) = (self.dimension, &mut self.ends()?.answers);
        let taken =
            wait(py, || answers.is_ready_within(SIGNAL_INTERVAL).then(|| take_ready(answers, dimension)))?;
        let (values, failures) = taken.map_err(|error| Error::new_err(error.to_string()))?;
        Ok((to_floats(py, &values), failures))
    }
}

fn take_ready(answers: &mut Answers, dimension: usize) -> ferroclip::Result<(Vec<f32>, Vec<Failure>)> {
    let (mut values, mut failures) = (Vec::new(), Vec::new());
    while answers.is_ready_within(Duration::ZERO)
        && let Some(answer) = answers.next()
    {
        let embedding = answer?.unwrap_or_else(|error| {
            let cause = match error {
                // Python names the input.
                ferroclip::Error::File { cause, .. } => cause,
                other => other.to_string(),
            };
            failures.push((values.len() / dimension, cause));
            vec![f32::NAN; dimension]
        });
        values.extend(embedding);
    }
    Ok((values, failures))
}
