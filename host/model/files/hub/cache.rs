//! One model's part of the Hugging Face cache.
//!
//! ```text
//! models--owner--name/
//!   refs/<branch or tag>         the commit that it stands for
//!   blobs/<etag>                 each file's contents
//!   blobs/<etag>.incomplete      the start of them, for the next try to continue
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

use super::client::Failure;
use super::is_plain_name;
use super::transfer::Remote;
use crate::Error;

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

    /// The commit that a revision is, or that it stood for when it was fetched.
    pub fn commit(&self, revision: &str) -> Option<String> {
        let commit = match fs::read_to_string(self.folder.join("refs").join(revision)) {
            Ok(commit) => Some(commit.trim().to_owned()),
            Err(_) => self.snapshot(revision).is_dir().then(|| revision.to_owned()),
        };
        commit.filter(|commit| is_plain_name(commit))
    }

    pub fn commits(&self) -> Vec<String> {
        names(&self.folder.join("snapshots"))
    }

    /// The names of a commit's files that are here.
    pub fn files(&self, commit: &str) -> Vec<String> {
        names(&self.snapshot(commit))
    }

    pub fn file(&self, commit: &str, name: &str) -> Option<PathBuf> {
        Some(self.snapshot(commit).join(name)).filter(|path| path.exists())
    }

    pub fn is_known_missing(&self, commit: &str, name: &str) -> bool {
        self.folder.join(".no_exist").join(commit).join(name).exists()
    }

    pub fn note_missing(&self, commit: &str, name: &str) {
        let note = self.folder.join(".no_exist").join(commit).join(name);
        // The note only saves a request, and a shared cache may be read-only.
        let _ = make_parent(&note).and_then(|_| File::create(&note));
    }

    /// Records a branch's or a tag's commit, unless another program has.
    pub fn note_commit(&self, revision: &str, commit: &str) -> io::Result<()> {
        if revision == commit || self.commit(revision).is_some() {
            return Ok(());
        }
        let path = self.folder.join("refs").join(revision);
        let mut file = private_file(make_parent(&path)?, "ref")?;
        file.write_all(commit.as_bytes())?;
        publish(file.as_file(), file.path(), &path)
    }

    /// Adds a file. Unless the cache has its contents, `complete` appends what a partial copy lacks.
    pub fn add(
        &self,
        name: &str,
        remote: &Remote,
        complete: impl FnOnce(&mut File) -> Result<(), Failure>,
    ) -> Result<PathBuf, Failure> {
        let Remote { commit, etag, .. } = remote;
        let blob = self.folder.join("blobs").join(etag);
        let blobs = make_parent(&blob).map_err(Failure::Cache)?;
        // The lock saves jobs that start together from each fetching a copy. Some network file systems
        // have no locks; there each job has its own partial copy, which does not outlive it.
        let lock = self.lock(etag);
        if !File::open(&blob).and_then(|mut file| remote.is_in(&mut file)).unwrap_or(false) {
            let shared = lock.as_ref().ok().and_then(|_| shared_file(blobs, etag).ok());
            let private;
            let (mut file, path) = match shared {
                Some(shared) => shared,
                None => {
                    private = private_file(blobs, etag).map_err(Failure::Cache)?;
                    (private.as_file().try_clone().map_err(Failure::Cache)?, private.path().into())
                }
            };
            complete(&mut file)?;
            publish(&file, &path, &blob).map_err(Failure::Cache)?;
        }
        self.link(commit, name, etag).map_err(Failure::Cache)
    }

    pub fn error(&self, error: io::Error) -> Error {
        Error::file(&self.folder, format!("cannot write to the cache: {error}"))
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    fn link(&self, commit: &str, name: &str, etag: &str) -> io::Result<PathBuf> {
        let path = self.snapshot(commit).join(name);
        make_parent(&path)?;
        if !path.exists() {
            // Clears a link whose blob was deleted.
            let _ = fs::remove_file(&path);
            let blob = self.folder.join("blobs").join(etag);
            let up = "../".repeat(name.split('/').count() + 1);
            // Where there are no links, the file itself goes in the snapshot.
            symlink(format!("{up}blobs/{etag}"), &path)
                .or_else(|_| if path.exists() { Ok(()) } else { fs::rename(blob, &path) })?;
        }
        Ok(path)
    }

    fn lock(&self, etag: &str) -> io::Result<File> {
        fs::create_dir_all(&self.locks)?;
        let file = File::create(self.locks.join(format!("{etag}.lock")))?;
        file.lock()?;
        Ok(file)
    }
}

fn make_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().expect("it is inside the cache");
    fs::create_dir_all(parent).map(|()| parent)
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// The partial copy that each holder of the blob's lock continues. Any other was left by a killed job.
fn shared_file(blobs: &Path, etag: &str) -> io::Result<(File, PathBuf)> {
    let shared = format!("{etag}{INCOMPLETE}");
    for name in names(blobs) {
        if name.starts_with(&format!("{etag}.")) && name.ends_with(INCOMPLETE) && name != shared {
            let _ = fs::remove_file(blobs.join(name));
        }
    }
    let path = blobs.join(shared);
    Ok((File::options().read(true).append(true).create(true).open(&path)?, path))
}

/// A file that no other job uses. It is deleted when dropped, unless it was published.
fn private_file(folder: &Path, name: &str) -> io::Result<NamedTempFile> {
    tempfile::Builder::new()
        .prefix(&format!("{name}."))
        .suffix(INCOMPLETE)
        .append(true)
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
}

fn publish(file: &File, from: &Path, to: &Path) -> io::Result<()> {
    file.sync_all()?;
    fs::rename(from, to)
}
