//! Adds parts to one shard of a store: locking, recovery after a crash, and the final tidying.

use std::fs::{self, File, TryLockError};
use std::ops::Range;
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use half::f16;

use super::draft::Draft;
use super::fields::{Fields, Schema};
use super::manifest::{Manifest, ModelRecord};
use super::part::{ALL_PARTS, FILES, IMAGES, METADATA, Part, PartFile, TEXTS, parts_of_shard};
use super::row::Row;
use super::staging::{Staging, publish};
use super::{At, Store, npy, table};
use crate::{Error, Result};

/// Locks, unfinished files and whatever else is of no use to a reader.
pub(crate) const PRIVATE_FOLDER: &str = ".ferroclip";

/// When a run closes a part, by how many it has closed. The first are small, so that a job that is
/// killed early has still got somewhere; later ones are large, so that there are few files.
fn part_limits(closed: u32) -> (usize, Duration) {
    (256 << closed.min(8), Duration::from_secs(5 << closed.min(6)))
}

/// The one writer of a shard. Dropping it without `finish` loses only the part in hand.
pub struct Writer {
    pub(crate) store: Store,
    pub(super) staging: Staging,
    pub(super) shard: u32,
    /// The numbers not yet used.
    free: Range<u64>,
    schema: Schema,
    with_texts: bool,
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

        let mut free = parts_of_shard(shard);
        let parts = recover(&store, &free)?;
        let (schema, with_texts) = union(&parts);
        free.start = parts.last().map_or(free.start, |last| last.number + 1);
        Ok(Self {
            store,
            staging,
            shard,
            free,
            schema,
            with_texts,
            draft: None,
            closed: 0,
            committing: None,
            _shard_lock: shard_lock,
            store_lock,
        })
    }

    /// This shard's parts.
    pub(crate) fn parts(&self) -> Result<Vec<Part>> {
        self.store.parts(&parts_of_shard(self.shard))
    }

    /// Adds a row, whose JSON holds `fields`.
    pub(crate) fn push(
        &mut self,
        row: &Row,
        fields: &Fields,
        image: &[f16],
        text: Option<&[f16]>,
    ) -> Result<()> {
        let (mut draft, started) = match self.draft.take() {
            Some(draft) => draft,
            None => (self.new_draft()?, Instant::now()),
        };
        draft.push(row, image, text)?;
        self.schema.add_record(fields);
        self.with_texts |= text.is_some();

        let (max_rows, max_age) = part_limits(self.closed);
        if draft.rows >= max_rows || started.elapsed() >= max_age {
            return self.close(draft);
        }
        self.draft = Some((draft, started));
        // A full disk should stop the job now, not when the next part is full.
        if self.committing.as_ref().is_some_and(JoinHandle::is_finished) { self.wait() } else { Ok(()) }
    }

    /// Takes the rows out of `part` for which `keep` is false.
    pub(crate) fn retain(&mut self, part: &Part, keep: &[bool]) -> Result<()> {
        if keep.contains(&true) {
            let images = self.store.matrix(IMAGES, part)?;
            let texts = part.notes.captions.then(|| self.store.matrix(TEXTS, part)).transpose()?;
            let mut draft = self.new_draft()?;
            // From the moment that the new part exists, readers pass over the old one.
            draft.notes.replaces = Some(part.number);
            for (index, row) in self.store.table(part.number)?.rows().enumerate() {
                let row = row?;
                if keep[index] {
                    let text = texts.as_ref().filter(|_| row.caption.is_some());
                    draft.push(&row, images.row(index), text.map(|texts| texts.row(index)))?;
                }
            }
            draft.commit(&self.schema, self.with_texts)?;
        }
        self.store.remove_part(part.number)
    }

    /// Commits the part in hand. The last writer to finish also gives all parts the same shape.
    pub(crate) fn finish(mut self) -> Result<()> {
        if let Some((draft, _)) = self.draft.take() {
            self.close(draft)?;
        }
        self.wait()?;
        self.store_lock.unlock().at(&self.store.folder)?;
        match self.store_lock.try_lock() {
            Ok(()) => self.harmonise(),
            Err(TryLockError::WouldBlock) => Ok(()),
            Err(TryLockError::Error(error)) => Err(Error::file(&self.store.folder, error)),
        }
    }

    /// Other tools expect the same columns in every part, and text embeddings in all or none. No row
    /// changes here, and each file is replaced in one step.
    fn harmonise(&self) -> Result<()> {
        let (store, parts) = (&self.store, self.store.parts(&ALL_PARTS)?);
        let (schema, captions) = union(&parts);
        let texts = store.numbers(TEXTS, &ALL_PARTS)?;
        for part in &parts {
            if (captions || !texts.is_empty()) && !part.notes.captions && !texts.contains(&part.number) {
                let path = store.path(TEXTS, part.number);
                let zeros = npy::Writer::new(self.staging.file()?, store.model().dimensions);
                publish(vec![(zeros.finish(part.rows).at(&path)?, path)])?;
            }
            if part.schema != schema {
                let (path, file) = (store.path(METADATA, part.number), self.staging.file()?);
                table::write(file.as_file(), &path, &schema, part.notes, store.table(part.number)?.rows())?;
                publish(vec![(file, path)])?;
            }
        }
        Ok(())
    }

    fn new_draft(&mut self) -> Result<Draft> {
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

/// Removes every file in `range` that belongs to no whole part, and returns the whole ones.
fn recover(store: &Store, range: &Range<u64>) -> Result<Vec<Part>> {
    let [metadata, texts, images] = FILES.map(|file| store.numbers(file, range));
    let (metadata, texts, images) = (metadata?, texts?, images?);
    let mut parts = store.parts(range)?;
    parts.retain(|part| {
        images.contains(&part.number) && (texts.contains(&part.number) || !part.notes.captions)
    });
    for &number in &(&(&metadata | &texts) | &images) {
        if parts.binary_search_by_key(&number, |part| part.number).is_err() {
            store.remove_part(number)?;
        }
    }
    // Rows that a damaged file has lost must not count as done.
    for part in &parts {
        store.matrix(IMAGES, part)?;
        texts.contains(&part.number).then(|| store.matrix(TEXTS, part)).transpose()?;
    }
    Ok(parts)
}

/// The columns of all `parts` together, and whether any has captions.
fn union(parts: &[Part]) -> (Schema, bool) {
    let mut schema = Schema::default();
    parts.iter().for_each(|part| schema.add_schema(&part.schema));
    (schema, parts.iter().any(|part| part.notes.captions))
}
