//! The job behind `embed --out` and `index`: embeds the inputs that a store does not have yet.
//!
//! ```text
//! inputs -> engine -> sink ----------> describer ----------> storer ---------------> committer
//!                     gathers chunks   parses the JSON,      lists failures, writes  syncs and renames
//!                                      rounds to float16     the part in hand        the part before
//! ```
//!
//! A GPU leaves some 20 microseconds for a row, so each step has a thread, and rows travel in chunks.

pub(super) mod describe;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use self::describe::{Described, Pending};
use super::digests::DigestSet;
use super::files::is_missing;
use super::location;
use super::samples::{self, Embeddings};
use crate::input::source::{Failure, Inputs};
use crate::path::path_text;
use crate::store::{Detail, FailureList, Location, Writer};
use crate::{Engine, Error, Result};

/// A chunk goes on once it has this many rows, this many bytes of captions and JSON, or this age.
const CHUNK_ROWS: usize = 256;
const CHUNK_BYTES: usize = 2 << 20;
const CHUNK_AGE: Duration = Duration::from_millis(50);
/// The chunks that may wait while a disk is busy. Parsed JSON is large, so few wait in that form.
const EMBEDDED_CHUNKS: usize = 16;
const DESCRIBED_CHUNKS: usize = 4;

/// How far a job has come. Any thread may watch it.
#[derive(Debug, Default)]
pub struct Tally {
    /// Images embedded by this run.
    pub done: AtomicU64,
    /// Images that the store had already.
    pub skipped: AtomicU64,
    /// Files that are in the list of failures.
    pub failed: AtomicU64,
}

type Embedded = (Pending, Result<Embeddings>);

/// Adds `inputs` to the store, each once. A bad input is listed and told to `report`, and the job
/// goes on; an error means that the device or the store itself has failed.
pub fn collect(
    mut writer: Writer,
    engine: &Engine,
    inputs: &Inputs,
    tally: &Arc<Tally>,
    report: impl FnMut(Error) + Send,
) -> Result<()> {
    let stored =
        writer.snapshot()?.rows(Detail::Names).map(|row| Ok(row?.location)).collect::<Result<DigestSet>>()?;
    let roots = inputs.roots();
    let failures = FailureList::open(&writer, |location: &Location, embedded| {
        let file = location.file();
        if embedded {
            !stored.contains(location)
        } else {
            roots.cover(&file) || file.parent().is_some_and(is_missing)
        }
    })?;

    let skips = Arc::clone(tally);
    let samples = inputs.samples(move |origin| {
        let known = !stored.is_empty() && stored.contains(location(origin));
        skips.skipped.fetch_add(known.into(), Relaxed);
        !known
    });
    let items = samples.map(Pending::item);

    let outcome =
        store_rows(&mut writer, failures, tally, report, |sink| samples::embed(engine, items, sink));
    // What was embedded before a device failed is as good as any.
    let finished = writer.finish();
    outcome.and(finished)
}

/// Runs `embed`, and writes all that it hands to its sink.
fn store_rows(
    writer: &mut Writer,
    failures: FailureList,
    tally: &Tally,
    report: impl FnMut(Error) + Send,
    embed: impl FnOnce(&mut dyn FnMut(Pending, Result<Embeddings>) -> Result<()>) -> Result<()>,
) -> Result<()> {
    let (to_describer, embedded) = sync_channel::<Vec<Embedded>>(EMBEDDED_CHUNKS);
    let (to_storer, described) = sync_channel(DESCRIBED_CHUNKS);
    thread::scope(|scope| {
        scope.spawn(move || {
            let describe = |(pending, embeddings): Embedded| pending.describe(embeddings);
            // One core cannot parse JSON that fast, and a few are enough.
            let describe_all =
                |chunk: Vec<_>| chunk.into_par_iter().with_min_len(CHUNK_ROWS / 4).map(describe).collect();
            embedded.into_iter().try_for_each(|chunk| to_storer.send(describe_all(chunk)).ok())
        });
        let storer = scope.spawn(|| write(described, writer, failures, tally, report));

        let mut chunk = Chunk { rows: Vec::new(), bytes: 0, sent: Instant::now(), to_describer };
        let embedded = embed(&mut |pending, embeddings| chunk.push(pending, embeddings));
        let sent = chunk.send();
        drop(chunk);
        // The storer's error comes first, as it is the cause of the others.
        storer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(embedded).and(sent)
    })
}

fn write(
    chunks: Receiver<Vec<Described>>,
    writer: &mut Writer,
    mut failures: FailureList,
    tally: &Tally,
    mut report: impl FnMut(Error),
) -> Result<()> {
    for chunk in chunks {
        for Described { faults, record } in chunk {
            // Listed before the row is stored, as no later run looks at that image again.
            for failure in faults {
                let Failure { origin, cause } = &failure;
                failures.add(path_text(&origin.name()), location(origin), cause.clone(), record.is_some())?;
                tally.failed.fetch_add(1, Relaxed);
                report(failure.into());
            }
            if let Some(record) = record {
                writer.push(record.row, record.fields, &record.image, record.text.as_deref())?;
                tally.done.fetch_add(1, Relaxed);
            }
        }
    }
    Ok(())
}

/// The rows that the sink has gathered. Waking another thread for each would cost a system call a row.
struct Chunk {
    rows: Vec<Embedded>,
    bytes: usize,
    sent: Instant,
    to_describer: SyncSender<Vec<Embedded>>,
}

impl Chunk {
    fn push(&mut self, pending: Pending, embeddings: Result<Embeddings>) -> Result<()> {
        // A failure is told at once.
        let urgent = embeddings.is_err() || self.sent.elapsed() >= CHUNK_AGE;
        self.bytes += pending.text_bytes();
        self.rows.push((pending, embeddings));
        if urgent || self.rows.len() >= CHUNK_ROWS || self.bytes >= CHUNK_BYTES {
            self.send()
        } else {
            Ok(())
        }
    }

    fn send(&mut self) -> Result<()> {
        (self.bytes, self.sent) = (0, Instant::now());
        let sent = self.to_describer.send(std::mem::take(&mut self.rows));
        sent.map_err(|_| Error::Invalid("the store takes no more rows".into()))
    }
}
