//! `ferroclip embed --out`, and the steps that it shares with `index`.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;

use ferroclip::Engine;
use ferroclip::unstable::source::Inputs;
use ferroclip::unstable::{
    Changed, Store, Tally, Writer, collect, count_changed, follow_moves, open_writer, share_rule,
};

use crate::images;
use crate::options::Shared;
use crate::output::{self, Failure, Outcome};
use crate::progress::{self, counts};

pub fn run(inputs: &Inputs, out: &Path, shared: &Shared) -> Outcome {
    let engine = match Store::find(out)? {
        Some(store) => shared.load_model_of(&store, Some(shared.model_name()))?,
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
        scope.spawn(move || progress::show(bar, tally, inputs, &ended));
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
