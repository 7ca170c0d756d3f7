//! Adds parts to one shard of a store, under its lock.

use std::fs::{self, File, TryLockError};
use std::ops::Range;
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use half::f16;

use super::draft::Draft;
use super::fields::{Fields, Schema};
use super::manifest::{Manifest, ModelRecord};
use super::part::{FILES, PartFile, parts_of_shard};
use super::recovery::{Recovered, recover};
use super::rewriting::union;
use super::row::Row;
use super::staging::Staging;
use super::{At, PRIVATE_FOLDER, Snapshot, Store};
use crate::{Error, Result};

/// A part closes at this much text however few its rows, so that rewriting it stays quick.
pub(super) const MAX_PART_BYTES: usize = 256 << 20;
pub(super) const MAX_PART_ROWS: usize = 1 << 16;

/// When a run closes a part, by how many it has closed. The first are small, so that a job that is
/// killed early has still got somewhere; later ones are large, so that there are few files.
fn part_limits(closed: u32) -> (usize, Duration) {
    (MAX_PART_ROWS >> 8u32.saturating_sub(closed), Duration::from_secs(5 << closed.min(6)))
}

/// The one writer of a shard. Dropping it without `finish` loses only the part in hand.
pub struct Writer {
    pub(super) store: Store,
    pub(super) staging: Staging,
    pub(super) shard: u32,
    /// The numbers not yet used.
    free: Range<u64>,
    pub(super) schema: Schema,
    pub(super) with_texts: bool,
    warnings: Vec<Error>,
    draft: Option<(Draft, Instant)>,
    closed: u32,
    /// The previous part, which goes to disk while the next is filled.
    committing: Option<JoinHandle<Result<()>>>,
    _shard_lock: File,
    /// Shared by all writers of the store.
    store_lock: File,
}

impl Writer {
    /// Opens or creates the store in `folder`, and clears away what a crash left of `shard`,
    /// which is one of `shards`.
    pub fn open(folder: &Path, model: ModelRecord, shard: u32, shards: u32) -> Result<Self> {
        // Looked at before the manifest, which a shard starting beside us writes before any part.
        let has_files = |file: &PartFile| {
            file.folder(folder).read_dir().is_ok_and(|mut entries| entries.next().is_some())
        };
        let used = FILES.iter().find(|file| has_files(file));
        let existing = Store::find(folder)?;
        match (&existing, used) {
            (Some(store), _) => check(store, &model, shard, shards)?,
            (None, Some(file)) => {
                return Err(Error::file(file.folder(folder), "holds files that ferroclip did not write"));
            }
            (None, None) => {}
        }

        let private = folder.join(PRIVATE_FOLDER);
        fs::create_dir_all(&private).at(folder)?;
        let (shard_lock, store_lock) = lock(folder, shard, shards)?;
        let staging = Staging::new(private.join(format!("staging_{:05}", shard)))?;
        if existing.is_none() {
            Manifest::new(model.clone(), shards).write_unless_present(folder, &staging)?;
        }
        let store = Store::open(folder)?;
        check(&store, &model, shard, shards)?;

        let Recovered { parts, free, warnings } = recover(&store, parts_of_shard(shard))?;
        let (schema, with_texts) = union(&parts);
        Ok(Self {
            store,
            staging,
            shard,
            free,
            schema,
            with_texts,
            warnings,
            draft: None,
            closed: 0,
            committing: None,
            _shard_lock: shard_lock,
            store_lock,
        })
    }

    /// The store that is being written.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// One for each part that lacked a file when the shard was opened.
    pub fn warnings(&self) -> &[Error] {
        &self.warnings
    }

    /// The rows that this shard holds now.
    pub(crate) fn snapshot(&self) -> Result<Snapshot> {
        Snapshot::of(&self.store, self.store.list(&parts_of_shard(self.shard), true)?.parts)
    }

    /// Adds a row, whose JSON holds `fields`.
    pub(crate) fn push(
        &mut self,
        row: Row,
        fields: Fields,
        image: &[f16],
        text: Option<&[f16]>,
    ) -> Result<()> {
        let (mut draft, started) = match self.draft.take() {
            Some(draft) => draft,
            None => (self.new_draft()?, Instant::now()),
        };
        let row = Row { stamp: row.stamp.in_version(self.store.version()), ..row };
        self.schema.add_record(&fields);
        draft.push(row, fields, &self.schema, image, text)?;
        self.with_texts |= text.is_some();

        let (max_rows, max_age) = part_limits(self.closed);
        if draft.rows >= max_rows || draft.text_bytes >= MAX_PART_BYTES || started.elapsed() >= max_age {
            return self.close(draft);
        }
        self.draft = Some((draft, started));
        // A full disk should stop the job now, not when the next part is full.
        if self.committing.as_ref().is_some_and(JoinHandle::is_finished) { self.wait() } else { Ok(()) }
    }

    /// Commits the part in hand, and merges small ones. The last writer to finish also gives all parts the
    /// same shape.
    pub(crate) fn finish(mut self) -> Result<()> {
        if let Some((draft, _)) = self.draft.take() {
            self.close(draft)?;
        }
        self.wait()?;
        self.merge_small_parts()?;
        self.store_lock.unlock().at(&self.store.folder)?;
        match self.store_lock.try_lock() {
            Ok(()) => self.harmonise(),
            Err(TryLockError::WouldBlock) => Ok(()),
            Err(TryLockError::Error(error)) => Err(Error::file(&self.store.folder, error)),
        }
    }

    pub(super) fn new_draft(&mut self) -> Result<Draft> {
        let number =
            self.free.next().ok_or("this shard has used up its part numbers").at(&self.store.folder)?;
        Draft::new(&self.store, &self.staging, number)
    }

    fn close(&mut self, draft: Draft) -> Result<()> {
        self.wait()?;
        let (schema, with_texts) = (self.schema.clone(), self.with_texts);
        self.committing = Some(thread::spawn(move || draft.commit(&schema, with_texts)));
        self.closed += 1;
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        let outcome = self.committing.take().map_or(Ok(Ok(())), JoinHandle::join);
        let outcome = outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        // Rows that follow a lost part would be stored out of order.
        outcome.inspect_err(|_| self.draft = None)
    }
}

impl Drop for Writer {
    /// The locks must outlast the last write.
    fn drop(&mut self) {
        self.committing.take().map(JoinHandle::join);
    }
}

fn check(store: &Store, model: &ModelRecord, shard: u32, shards: u32) -> Result<()> {
    store.check_model(model)?;
    if store.manifest.shards == shards {
        return Ok(());
    }
    // Another count gives files to shards that cannot know they are done.
    let cause = format!(
        "written with --shard I/{}, so it cannot continue as {shard}/{shards}",
        store.manifest.shards
    );
    Err(Error::file(&store.folder, cause))
}

/// Takes the shard's lock alone and the store's with the others. The system frees both when the
/// process dies, so none is ever stale.
fn lock(folder: &Path, shard: u32, shards: u32) -> Result<(File, File)> {
    let open = |name: &str| {
        let path = folder.join(PRIVATE_FOLDER).join(name);
        File::options().read(true).append(true).create(true).open(&path).at(&path)
    };
    let cannot_lock = |error| Error::file(folder, format!("cannot be locked: {error}"));
    let (shard_lock, store_lock) = (open(&format!("shard_{:05}.lock", shard))?, open("store.lock")?);
    shard_lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => {
            Error::file(folder, format!("another process is writing shard {shard}/{shards}"))
        }
        TryLockError::Error(error) => cannot_lock(error),
    })?;
    store_lock.lock_shared().map_err(cannot_lock)?;
    Ok((shard_lock, store_lock))
}
