//! What a store notes of a file, to tell without reading it that it has changed or moved.

use std::fs;
use std::os::unix::fs::MetadataExt;

/// A file's size and the time it was last written.
pub(crate) fn stamp(file: &fs::Metadata) -> String {
    format!("{}@{}.{:09}", file.len(), file.mtime(), file.mtime_nsec())
}

/// A sample's `stamps`, then the inode of its first `file`, by which that is known once it has moved.
/// Inodes are reused, so the time of birth goes with it.
pub(crate) fn with_inode(stamps: String, file: &fs::Metadata) -> String {
    match file.created().ok().and_then(|birth| birth.duration_since(std::time::UNIX_EPOCH).ok()) {
        Some(birth) if !birth.is_zero() => {
            format!("{stamps} #{}@{}.{:09}", file.ino(), birth.as_secs(), birth.subsec_nanos())
        }
        _ => format!("{stamps} #{}", file.ino()),
    }
}
