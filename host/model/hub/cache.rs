//! One model's part of the Hugging Face cache.
//!
//! ```text
//! models--owner--name/
//!   refs/main                    the commit in use
//!   blobs/<etag>                 each file's contents
//!   snapshots/<commit>/<file>    a link to its blob
//!   .no_exist/<commit>/<file>    the hub has no such file
//! .locks/models--owner--name/<etag>.lock
//! ```
//!
//! Everything appears by a rename or a link, so nothing is ever seen half written.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Result};

const INCOMPLETE: &str = ".incomplete";

pub struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, id: &str) -> Self {
        let name = format!("models--{}", id.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn commit(&self) -> Option<String> {
        let commit = fs::read_to_string(self.folder.join("refs/main")).ok()?;
        Some(commit.trim().to_owned()).filter(|commit| super::is_plain_name(commit))
    }

    pub fn file(&self, name: &str) -> Option<PathBuf> {
        Some(self.folder.join("snapshots").join(self.commit()?).join(name)).filter(|path| path.exists())
    }

    pub fn is_known_missing(&self, name: &str) -> bool {
        self.commit().is_some_and(|commit| self.folder.join(".no_exist").join(commit).join(name).exists())
    }

    pub fn note_missing(&self, name: &str, commit: &str) {
        // The note only saves a request, and a shared cache may be read-only.
        let _ =
            self.subfolder(&format!(".no_exist/{commit}")).and_then(|notes| File::create(notes.join(name)));
    }

    /// Adds a file, whose contents `write` gives unless the cache has them already.
    pub fn add(
        &self,
        name: &str,
        commit: &str,
        etag: &str,
        write: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<PathBuf> {
        let blobs = self.subfolder("blobs").map_err(|error| self.error(error))?;
        // The lock saves jobs that start together from each fetching a copy. Some network file systems
        // have no locks, and all is still right without.
        let lock = self.lock(etag);
        if lock.is_ok() {
            remove_abandoned(&blobs, etag);
        }
        if !blobs.join(etag).exists() {
            let mut file = incomplete(&blobs, etag).map_err(|error| self.error(error))?;
            write(file.as_file_mut())?;
            complete(file, &blobs.join(etag)).map_err(|error| self.error(error))?;
        }
        self.link(name, commit, etag).map_err(|error| self.error(error))
    }

    pub fn error(&self, error: io::Error) -> Error {
        Error::file(&self.folder, format!("cannot write to the cache: {error}"))
    }

    fn link(&self, name: &str, commit: &str, etag: &str) -> io::Result<PathBuf> {
        let path = self.subfolder(&format!("snapshots/{commit}"))?.join(name);
        if !path.exists() {
            // Clears a link whose blob was deleted.
            let _ = fs::remove_file(&path);
            let blob = self.folder.join("blobs").join(etag);
            // Where there are no links, the file itself goes in the snapshot.
            symlink(Path::new("../../blobs").join(etag), &path)
                .or_else(|_| if path.exists() { Ok(()) } else { fs::rename(blob, &path) })?;
        }
        if self.commit().is_none() {
            let refs = self.subfolder("refs")?;
            let mut file = incomplete(&refs, "main")?;
            file.write_all(commit.as_bytes())?;
            complete(file, &refs.join("main"))?;
        }
        Ok(path)
    }

    fn lock(&self, etag: &str) -> io::Result<File> {
        fs::create_dir_all(&self.locks)?;
        let file = File::create(self.locks.join(format!("{etag}.lock")))?;
        file.lock()?;
        Ok(file)
    }

    fn subfolder(&self, name: &str) -> io::Result<PathBuf> {
        let folder = self.folder.join(name);
        fs::create_dir_all(&folder)?;
        Ok(folder)
    }
}

/// A file that is deleted when dropped, unless it goes through [`complete`].
fn incomplete(folder: &Path, name: &str) -> io::Result<NamedTempFile> {
    tempfile::Builder::new()
        .prefix(&format!("{name}."))
        .suffix(INCOMPLETE)
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
}

fn complete(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// Frees the space of downloads that were killed. The caller holds the blob's lock.
fn remove_abandoned(blobs: &Path, etag: &str) {
    for entry in fs::read_dir(blobs).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(&format!("{etag}.")) && name.ends_with(INCOMPLETE) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
