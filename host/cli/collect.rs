//! `ferroclip embed --out`, and the progress report that it shares with `index`.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use ferroclip::Engine;
use ferroclip::unstable::source::Inputs;
use ferroclip::unstable::{
    Changed, Store, Tally, Writer, check_model, collect, count_changed, follow_moves, open_writer,
    precision_of, revision_of, share_rule,
};
use indicatif::{HumanDuration, ProgressBar};

use crate::images;
use crate::options::Shared;
use crate::output::{self, Failure, Outcome};

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
/// A log file gets a line this often in place of a bar.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

pub fn run(inputs: &Inputs, out: &Path, shared: &Shared) -> Outcome {
    let engine = match Store::find(out)? {
        Some(store) => load_model_of(&store, Some(shared.model_name()), shared)?,
        None => shared.load()?,
    };
    let (writer, inputs) = open(out, &engine, inputs.clone())?;
    let Changed { files, pipes } = count_changed(&writer, &inputs)?;
    if files > 0 {
        output::warning(format!(
            "{files} changed since they were embedded, and keep their old rows (see `index`)"
        ));
    }
    if pipes > 0 {
        output::warning(
            "a named pipe has rows already, so its images of the same names are skipped: pipe to `-` to compare their bytes",
        );
    }
    let tally = embed(writer, &engine, &inputs, Tally::default())?;
    images::expect_some(&inputs, total(&tally))?;
    conclude(&tally)
}

/// Loads the model that made `store`. A `name` can say where it is now, but cannot swap it.
pub fn load_model_of(store: &Store, name: Option<&Path>, shared: &Shared) -> Outcome<Engine> {
    let name = name.unwrap_or(store.model().name.as_ref());
    let (patches, precision) =
        (shared.patches.or(store.model().patches), shared.precision.or(Some(precision_of(store))));
    let shared = &Shared { patches, precision, ..shared.clone() };
    let engine = match shared.revision.is_none().then(|| revision_of(store, name)).flatten() {
        None => shared.load_named(name)?,
        // If that commit is out of reach, the latest may well be the same model.
        revision => Shared { revision, ..shared.clone() }
            .load_named(name)
            .or_else(|error| shared.load_named(name).map_err(|_| error))?,
    };
    check_model(store, &engine)?;
    Ok(engine)
}

/// Opens the store in `folder`, in which the rows of moved files follow them to `inputs`. Those come back
/// with the store's own rule for shares.
pub fn open(folder: &Path, engine: &Engine, inputs: Inputs) -> Outcome<(Writer, Inputs)> {
    // SAFETY: ignoring a signal installs no handler. A write past `ulimit -f` then fails as on a full
    // disk, with a message, instead of killing the process.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    let writer = open_writer(folder, engine, inputs.shard())?;
    writer.warnings().iter().for_each(output::warning);
    let inputs = inputs.with_share_rule(share_rule(writer.store()));
    let moved = follow_moves(&writer, engine, &inputs)?;
    if moved > 0 {
        output::note(format!("followed {moved} moved or renamed"));
    }
    Ok((writer, inputs))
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
