//! A shell's `photos/*` names the files that go with images too, and those are no failed images.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::absolute;
use super::metadata::is_metadata;
use super::name::{self, IMAGE_EXTENSIONS, Role};

/// Another file of the same stem as `path`, if there is one.
pub(super) fn with_extension(path: &Path, extension: &str) -> Option<PathBuf> {
    let spellings = [path.with_extension(extension), path.with_extension(extension.to_uppercase())];
    spellings.into_iter().find(|other| other != path && other.is_file())
}

/// Whether an image of the same stem reads it.
pub(super) fn is_sidecar(path: &Path) -> bool {
    matches!(Role::of(path.as_os_str().as_bytes()), Role::Sidecar(_))
        && IMAGE_EXTENSIONS.into_iter().any(|extension| with_extension(path, extension).is_some())
}

/// Whether it belongs to an image or an archive that does not read it, as `cat.xmp`, `cat.jpg.json` and
/// img2dataset's `00000_stats.json` do.
pub(super) fn is_companion(path: &Path) -> bool {
    let bytes = path.as_os_str().as_bytes();
    let is_editors = ["xmp", "aae"].into_iter().any(|extension| name::has_extension(bytes, extension));
    let stem = Path::new(OsStr::from_bytes(bytes.strip_suffix(b"_stats.json").unwrap_or(name::key(bytes))));
    let mut extensions = IMAGE_EXTENSIONS.into_iter().chain(["tar", "parquet"]);
    (is_editors || matches!(Role::of(bytes), Role::Sidecar(_)))
        && (stem.is_dir() || extensions.any(|extension| with_extension(stem, extension).is_some()))
}

/// The folders of which `paths` name both the metadata and something else.
pub(super) fn folders_with_tables(paths: &[PathBuf]) -> HashSet<PathBuf> {
    let (tables, others): (Vec<_>, Vec<_>) =
        paths.iter().partition(|path| path.file_name().is_some_and(|name| is_metadata(name.as_bytes())));
    if tables.is_empty() {
        return HashSet::new();
    }
    let folders = |paths: Vec<&PathBuf>| -> HashSet<PathBuf> {
        paths.into_iter().filter_map(|path| Some(absolute(path).parent()?.into())).collect()
    };
    &folders(tables) & &folders(others)
}
