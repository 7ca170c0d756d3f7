//! `ferroclip embed --out`, and the progress report that it shares with `index`.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use ferroclip::Engine;
use ferroclip::unstable::source::{Inputs, Shard};
use ferroclip::unstable::{Tally, Writer, collect, open_writer};
use indicatif::{HumanDuration, ProgressBar};

use crate::images;
use crate::options::Shared;
use crate::output::{self, Failure, Outcome};

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
/// A log file gets a line this often in place of a bar.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

pub fn run(inputs: &Inputs, out: &Path, shared: &Shared) -> Outcome {
    let engine = shared.load()?;
    let writer = open(out, &engine, inputs.shard())?;
    let tally = embed(writer, &engine, inputs, Tally::default())?;
    images::expect_some(inputs, total(&tally))?;
    conclude(&tally)
}

pub fn open(folder: &Path, engine: &Engine, shard: Shard) -> Outcome<Writer> {
    // SAFETY: ignoring a signal installs no handler. A write past `ulimit -f` then fails as on a full
    // disk, with a message, instead of killing the process.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    Ok(open_writer(folder, engine, shard)?)
}

/// Runs the job, counting on from `tally`.
pub fn embed(writer: Writer, engine: &Engine, inputs: &Inputs, tally: Tally) -> Outcome<Arc<Tally>> {
    let (tally, bar) = (Arc::new(tally), output::progress_bar());
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let (tally, bar) = (&tally, &bar);
        scope.spawn(move || show_progress(bar, tally, inputs, &ended));
        let _until_the_job_ends = running;
        collect(writer, engine, inputs, tally, |error| bar.suspend(|| output::error(error)))
    })?;
    images::note_left_out(inputs);
    Ok(tally)
}

/// Prints the closing count.
pub fn conclude(tally: &Tally) -> Outcome {
    let [done, skipped, failed] = counts(tally);
    output::note(format!("{done} done, {skipped} skipped, {failed} failed"));
    if failed == 0 { Ok(()) } else { Err(Failure::Reported) }
}

pub fn total(tally: &Tally) -> u64 {
    counts(tally).iter().sum()
}

fn counts(Tally { done, skipped, failed }: &Tally) -> [u64; 3] {
    [done, skipped, failed].map(|count| count.load(Relaxed))
}

/// The bar leaves out skipped images, which take no time and would spoil its rate.
fn show_progress(bar: &ProgressBar, tally: &Tally, inputs: &Inputs, ended: &mpsc::Receiver<()>) {
    let interval = if bar.is_hidden() { LOG_INTERVAL } else { REDRAW_INTERVAL };
    let (start, estimate) = (Instant::now(), Arc::new(OnceLock::new()));
    let mut counter = None;
    while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
        // Counting is a second walk, which a short job is spared and no job waits for.
        counter.get_or_insert_with(|| {
            let (inputs, estimate) = (inputs.clone(), Arc::clone(&estimate));
            thread::spawn(move || estimate.set(inputs.estimate()))
        });
        let [done, skipped, failed] = counts(tally);
        let left = estimate.get().map(|images| images.saturating_sub(done + skipped + failed));
        if bar.is_hidden() {
            let rate = (done + failed) as f64 / start.elapsed().as_secs_f64();
            let time = left.and_then(|left| Duration::try_from_secs_f64(left as f64 / rate).ok());
            let time = time.map_or(String::new(), |time| format!(", {} left", HumanDuration(time)));
            output::note(format!("{done} images so far, {rate:.1} a second{time}"));
        } else {
            left.inspect(|left| bar.set_length(done + failed + left));
            bar.set_position(done + failed);
        }
    }
    bar.finish_and_clear();
}
