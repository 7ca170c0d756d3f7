//! Finds the inputs that a store's rows may no longer describe.

use super::digests::DigestSet;
use super::files::{StoredFile, each_stored_file, input, walk};
use crate::Result;
use crate::input::source::{Entry, Inputs};
use crate::store::Writer;

/// Inputs that have rows already.
#[derive(Debug, Default)]
pub struct Changed {
    /// Images and archives with another size or modification time than their rows have.
    pub files: u64,
    /// Named pipes, whose time says nothing of what they will hold.
    pub pipes: u64,
}

/// Counts those among `inputs`.
pub fn count_changed(writer: &Writer, inputs: &Inputs) -> Result<Changed> {
    let mut stored = DigestSet::default();
    each_stored_file(&writer.snapshot()?, |StoredFile { path, row, .. }| {
        stored.insert((&path, None::<&str>));
        stored.insert((&path, Some(row.stamp.file_time())));
    })?;
    stored.seal();

    let mut changed = Changed::default();
    if !stored.is_empty() {
        walk(inputs, |entry| {
            if let Some((origin, stamp)) = input(&entry)
                && stored.contains((&origin.file, None::<&str>))
                && let Ok(stamp) = stamp()
            {
                // Only an archive can be a pipe, which spares a second look at every image.
                if matches!(entry, Entry::Archive(_)) && !origin.file.is_file() {
                    changed.pipes += 1;
                } else if !stored.contains((&origin.file, Some(stamp.file_time()))) {
                    changed.files += 1;
                }
            }
        });
    }
    Ok(changed)
}
