//! What a store and the file system say of the inputs, without any being read.

use std::io::{self, ErrorKind};
use std::ops::ControlFlow::Continue;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::input::source::{Entry, Inputs, Loose, Origin, absolute, came_from_pipe, stamp, with_inode};
use crate::store::{Detail, Row, Snapshot, Stamp};

/// Whether there is surely nothing at `path`. What cannot be looked at is not missing.
pub fn is_missing(path: &Path) -> bool {
    path.metadata().is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
}

/// Whether `old` leads nowhere, or only through a link to `new`.
pub fn has_left(old: &Path, new: &Path) -> bool {
    is_missing(old) || absolute(old) == absolute(new)
}

/// Whether `folder` is on another disk than its parent.
pub fn is_mount(folder: &Path) -> bool {
    let device = |path: &Path| Some(path.metadata().ok()?.dev());
    folder.parent().is_some_and(|parent| device(parent) != device(folder))
}

/// The stamp of a file without sidecars.
pub fn stamp_file(path: &Path) -> io::Result<Stamp> {
    path.metadata().map(|file| Stamp(with_inode(stamp(&file), &file)))
}

/// The image or archive that a walk has met, if it is one, and a function that stamps it.
pub fn input(entry: &Entry) -> Option<(&Origin, impl FnOnce() -> io::Result<Stamp>)> {
    let (Entry::Image(Loose { origin, .. }) | Entry::Archive(origin)) = entry else { return None };
    Some((origin, move || match entry {
        Entry::Image(image) => image.stamp().map(Stamp),
        _ => stamp_file(&origin.file),
    }))
}

/// An image or an archive that has rows.
pub struct StoredFile {
    pub path: PathBuf,
    /// The first of its rows, and that row's number.
    pub row: Row,
    pub number: usize,
}

/// Visits the files of `rows`. One comes again if its rows do not follow one another, or differ in their stamps.
pub fn each_stored_file(rows: &Snapshot, mut visit: impl FnMut(StoredFile)) -> Result<()> {
    let mut previous = None;
    for (number, row) in rows.rows(Detail::Names).enumerate() {
        let row = row?;
        let path = row.location.file();
        let current = Some((path.clone(), row.stamp.clone()));
        if current != previous && !came_from_pipe(&path) {
            visit(StoredFile { path, row, number });
        }
        previous = current;
    }
    Ok(())
}

/// Visits all that a walk over `inputs` meets.
pub fn walk(inputs: &Inputs, mut visit: impl FnMut(Entry)) {
    let _ = inputs.walk(&mut |entry| {
        visit(entry);
        Continue(())
    });
}
