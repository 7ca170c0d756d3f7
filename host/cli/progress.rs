//! How far a job on a store has come: a bar on a terminal, and a line now and then in a log.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use ferroclip::unstable::Tally;
use ferroclip::unstable::source::Inputs;
use indicatif::{HumanDuration, ProgressBar};

use crate::output;

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
/// A log file gets a line this often in place of a bar.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

pub fn counts(Tally { done, skipped, failed }: &Tally) -> [u64; 3] {
    [done, skipped, failed].map(|count| count.load(Relaxed))
}

/// Reports until the job has `ended`. The bar leaves out skipped images, which take no time and would spoil its rate.
pub fn show(bar: &ProgressBar, tally: &Tally, inputs: &Inputs, ended: &mpsc::Receiver<()>) {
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
