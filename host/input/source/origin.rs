//! Where an input is: by the name that the user gave, and by one that does not depend on its spelling.

use std::path::{Path, PathBuf};

use super::Failure;

/// What `-` stands for, and the [`Origin::file`] of every pipe that has no name.
pub(super) const STANDARD_INPUT: &str = "/dev/stdin";

/// Where an input is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The file, starting with the path that the user gave.
    pub given: PathBuf,
    /// The same file by an absolute path, which is the same however the user spelled theirs.
    pub file: PathBuf,
    /// The name inside the file, if that is a tar or a parquet file.
    pub member: Option<PathBuf>,
}

impl Origin {
    /// The name for people: `photos/cat.jpg`, or `shards/00000.tar/cat.jpg`.
    pub fn name(&self) -> PathBuf {
        let mut name = self.given.clone().into_os_string();
        if let Some(member) = &self.member {
            // `join` would drop the tar for a member with an absolute name.
            name.push("/");
            name.push(member);
        }
        name.into()
    }

    pub(super) fn join(&self, name: impl AsRef<Path>) -> Self {
        Self { given: self.given.join(&name), file: self.file.join(&name), member: None }
    }

    /// Whether this is standard input or a shell's `<(...)`, whose path says nothing about what it holds.
    pub(crate) fn is_nameless(&self) -> bool {
        self.file.as_os_str() == STANDARD_INPUT
    }

    /// Makes an `image` from a pipe with no name the same input as another only if their bytes agree.
    pub(super) fn known_by(mut self, image: &[u8]) -> Self {
        if self.is_nameless() {
            self.file.push(format!("{}-{:08x}", image.len(), crc32fast::hash(image)));
        }
        self
    }

    pub(crate) fn failure(&self, cause: impl ToString) -> Failure {
        Failure { origin: self.clone(), cause: cause.to_string() }
    }
}

/// Whether `file` is one that [`Origin::known_by`] made up, and so was never on a disk.
pub(crate) fn came_from_pipe(file: &Path) -> bool {
    file.starts_with(STANDARD_INPUT)
}

/// A folder's real path, or a file's name in its real folder: a link keeps its own name and sidecars.
pub(crate) fn absolute(path: &Path) -> PathBuf {
    let spelled = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let is_in = |folder: &str| spelled.parent() == Some(Path::new(folder));
    if spelled == Path::new(STANDARD_INPUT) || is_in("/dev/fd") || is_in("/proc/self/fd") {
        return spelled.canonicalize().ok().filter(|real| real.is_file()).unwrap_or(STANDARD_INPUT.into());
    }
    let real = match (spelled.parent(), spelled.file_name()) {
        (Some(folder), Some(name)) if !path.is_dir() => folder.canonicalize().map(|folder| folder.join(name)),
        _ => spelled.canonicalize(),
    };
    real.unwrap_or(spelled)
}
