//! An image that is a file of its own. Its decoder reads it: here it is only stamped and described.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::record::Record;
use super::sidecars::{self, MAX_SIDECAR_BYTES, Sidecars};
use super::{Failure, Found, Origin, Sample, read_limited, stamp, with_inode};

pub(crate) struct Loose {
    pub origin: Origin,
    pub(super) sidecars: Sidecars<PathBuf>,
    /// Its row in a folder's metadata.
    pub(super) record: Option<Arc<Record>>,
}

impl Loose {
    /// The stamps of the image, its sidecars and its record.
    pub fn stamp(&self) -> io::Result<String> {
        let files = [&self.origin.file].into_iter().chain(self.sidecars.iter().flatten());
        let files = files.map(fs::metadata).collect::<io::Result<Vec<_>>>()?;
        Ok(self.join(files.iter().map(stamp).collect(), &files[0]))
    }

    /// A record is stamped by its content, so that editing one line changes one image.
    fn join(&self, mut stamps: Vec<String>, image: &fs::Metadata) -> String {
        if let Some(record) = &self.record {
            stamps.push(super::stamp::of_record(record));
        }
        with_inode(stamps.join(" "), image)
    }

    pub(super) fn bare(self) -> Sample {
        Sample { origin: self.origin, bytes: None, caption: None, json: None, stamp: String::new() }
    }

    /// Reads the description if it fits in `room` bytes, and takes them from it.
    ///
    /// Each file is stamped before it is read, so that a change in between shows on the next run.
    pub(super) fn describe(&self, room: &mut u64) -> Option<Found> {
        self.try_describe(room).transpose()
    }

    fn try_describe(&self, room: &mut u64) -> Result<Option<Sample>, Failure> {
        let image = fs::metadata(&self.origin.given).map_err(|error| self.origin.failure(error))?;
        let (mut stamps, mut contents) = (vec![stamp(&image)], Sidecars::default());
        let Some(mut left) = room.checked_sub(self.record.as_deref().map_or(0, Record::bytes)) else {
            return Ok(None);
        };
        for (path, content) in self.sidecars.iter().zip(&mut contents) {
            let Some(path) = path else { continue };
            let name = path.file_name().unwrap_or_default().display();
            let failure = |error| self.origin.failure(format!("{name}: {error}"));
            let file = File::open(path).map_err(failure)?;
            let metadata = file.metadata().map_err(failure)?;
            let Some(rest) = left.checked_sub(metadata.len()) else { return Ok(None) };
            left = rest;
            stamps.push(stamp(&metadata));
            *content = Some(read_limited(file, metadata.len(), MAX_SIDECAR_BYTES).map_err(failure)?);
        }
        *room = left;

        let (mut caption, mut json) = sidecars::combine(contents);
        if let Some(record) = &self.record {
            caption = record.caption.clone().map(Vec::from).or(caption);
            json = sidecars::with_fields(json, record.json.as_deref());
        }
        Ok(Some(Sample {
            origin: self.origin.clone(),
            bytes: None,
            caption,
            json,
            stamp: self.join(stamps, &image),
        }))
    }
}
