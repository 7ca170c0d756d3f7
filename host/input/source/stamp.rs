//! What a store notes of a file, to tell without reading it that it has changed or moved.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::record::Record;

/// For what comes from a pipe with no name. That is known by its content, and so never changes.
pub(super) const UNCHANGING: &str = "0@0.000000000";

/// The size and modification time of an image or its tar, then those of its caption and JSON, and last
/// the first file's inode: `SIZE@TIME SIZE@TIME #INODE@BIRTH`. A row of a folder's metadata adds `BYTES#CHECKSUM`
/// before the inode.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stamp(pub String);

impl Stamp {
    /// All but the inode. While this stays the same, so does the image.
    pub fn times(&self) -> &str {
        self.0.split(" #").next().unwrap_or_default()
    }

    /// [`Self::times`] without the checksum of the image's row in a folder's metadata.
    pub(crate) fn of_files(&self) -> &str {
        let times = self.times();
        times.rsplit_once(' ').filter(|(_, last)| last.contains('#')).map_or(times, |(files, _)| files)
    }

    /// The sizes alone, which a copy keeps.
    pub(crate) fn sizes(&self) -> Vec<&str> {
        self.times().split(' ').filter_map(|file| file.split('@').next()).collect()
    }

    /// The size and modification time of the image or its tar alone.
    pub fn file_time(&self) -> &str {
        self.0.split(' ').next().unwrap_or_default()
    }

    /// The inode, with its time of birth if the file system keeps that. Version 1 has none.
    pub fn inode(&self) -> Option<&str> {
        Some(self.0.split_once(" #")?.1)
    }

    /// As a store of `version` holds it.
    pub(crate) fn in_version(mut self, version: u64) -> Self {
        if version == 1 {
            self.0.truncate(self.times().len());
        }
        self
    }
}

/// The size and checksum of an image's row in a folder's metadata.
pub(super) fn of_record(record: &Record) -> String {
    let [caption, json] = [&record.caption, &record.json].map(|text| text.as_deref().unwrap_or_default());
    let [caption, json] = [caption, json].map(|text| crc32fast::hash(text.as_bytes()));
    format!("{}#{caption:08x}{json:08x}", record.bytes())
}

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
