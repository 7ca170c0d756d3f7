//! Files are written out of sight and renamed into place, so no reader meets half of one.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use tempfile::NamedTempFile;

use super::{At, if_present};
use crate::{Error, Result};

/// One shard's folder for unfinished files.
#[derive(Clone, Debug)]
pub(crate) struct Staging(PathBuf);

impl Staging {
    /// Clears out what a killed run left. The caller holds the shard's lock.
    pub fn new(folder: PathBuf) -> Result<Self> {
        if_present(fs::remove_dir_all(&folder)).and_then(|_| fs::create_dir(&folder)).at(&folder)?;
        Ok(Self(folder))
    }

    pub fn file(&self) -> Result<NamedTempFile> {
        temporary_file(&self.0).at(&self.0)
    }
}

/// A file that is deleted unless it is renamed, and that gets the permissions of any other.
fn temporary_file(folder: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}

/// Gives each file its name, in order. The slow steps come before and after the renames, so that
/// the files appear within microseconds of each other.
pub(super) fn publish(files: Vec<(NamedTempFile, PathBuf)>) -> Result<()> {
    let mut closed = Vec::new();
    for (file, path) in files {
        file.as_file().sync_all().at(&path)?;
        fs::create_dir_all(folder_of(&path)).at(&path)?;
        closed.push((file.into_temp_path(), path));
    }
    let mut published = Vec::new();
    for (file, path) in closed {
        if let Err(failed) = file.persist(&path) {
            published.iter().for_each(|earlier| _ = fs::remove_file(earlier));
            return Err(Error::file(path, failed.error));
        }
        published.push(path);
    }
    published.iter().try_for_each(|path| sync_folder(folder_of(path)))
}

/// Maps a finished file into memory. The map outlasts the file's name, and takes no file descriptor.
pub(super) fn map(path: &Path) -> Result<Mmap> {
    let file = File::open(path).at(path)?;
    // SAFETY: a store's files are never written once they are finished, only unlinked.
    unsafe { Mmap::map(&file) }.at(path)
}

pub(super) fn sync_folder(folder: &Path) -> Result<()> {
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        // Some network file systems cannot sync a folder.
        Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => {
            Ok(())
        }
        other => other.at(folder),
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().expect("a store's files are inside its folder")
}
