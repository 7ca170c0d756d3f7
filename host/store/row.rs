//! What a store knows of an image besides its embeddings.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::fields::{self, Fields};
pub use crate::input::source::Stamp;
use crate::path::{escape, path_text};

/// The names of our own columns, in the order of [`Row::cells`].
pub(crate) const COLUMNS: [&str; 6] =
    ["image_path", "caption", "ferroclip_file", "ferroclip_member", "ferroclip_stamp", "ferroclip_json"];

/// A row of metadata. Its other columns are all derived from `json`.
#[derive(Clone, Debug)]
pub struct Row {
    /// The image's name for people, starting with the path that the user gave.
    pub image_path: String,
    /// The text whose embedding is beside the image's.
    pub caption: Option<String>,
    /// Where the image is.
    pub location: Location,
    /// What its files were like when they were read.
    pub stamp: Stamp,
    /// The whole JSON record.
    pub json: Option<String>,
}

impl Row {
    pub(super) fn cells(&self) -> [Option<&str>; COLUMNS.len()] {
        let Self { image_path, caption, location: Location { file, member }, stamp, json } = self;
        [Some(image_path), caption.as_deref(), Some(file), member.as_deref(), Some(&stamp.0), json.as_deref()]
    }

    /// `None` if a cell that every row has is null.
    pub(super) fn from_cells(cells: [Option<String>; COLUMNS.len()]) -> Option<Self> {
        let [image_path, caption, file, member, stamp, json] = cells;
        Some(Self {
            image_path: image_path?,
            caption,
            location: Location { file: file?, member },
            stamp: Stamp(stamp?),
            json,
        })
    }

    /// The image or its tar as the user named it, and the rest of `image_path`.
    pub fn given(&self) -> (&Path, &str) {
        let inside = self.location.member().map_or(0, |member| path_text(&member).len() + 1);
        let parts = self.image_path.split_at_checked(self.image_path.len().saturating_sub(inside));
        parts.map_or((Path::new(""), ""), |(file, rest)| (Path::new(file), rest))
    }

    /// The values of the columns that come from `json`.
    pub(super) fn fields(&self) -> Fields {
        self.json.as_deref().and_then(|json| fields::parse(json).ok()).unwrap_or_default()
    }

    pub(super) fn text_bytes(&self) -> usize {
        self.cells().into_iter().flatten().map(str::len).sum()
    }
}

/// What makes two inputs the same one: an absolute path, and for a tar the name inside it.
#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub struct Location {
    file: String,
    member: Option<String>,
}

impl Location {
    pub(crate) fn new(file: &Path, member: Option<&Path>) -> Self {
        Self { file: encode(file), member: member.map(encode) }
    }

    /// The image, or the tar or Parquet file that holds it.
    pub fn file(&self) -> PathBuf {
        decode(&self.file)
    }

    /// The image's name inside the file.
    pub fn member(&self) -> Option<PathBuf> {
        self.member.as_deref().map(decode)
    }
}

/// A path as text that [`decode`] restores exactly: `%` and bytes that are not UTF-8 become `%XX`.
pub(super) fn encode(path: &Path) -> String {
    escape(path, "%", |valid| valid.replace('%', "%25"))
}

pub(super) fn decode(text: &str) -> PathBuf {
    OsString::from_vec(percent_encoding::percent_decode_str(text).collect()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_path_survives_as_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let bytes = (0..8).map(|_| random.choice(*b"%25E9\xc3\xa9\xff/").unwrap()).collect();
            let path = PathBuf::from(OsString::from_vec(bytes));
            assert_eq!(decode(&encode(&path)).as_os_str(), path.as_os_str());
        }
    }
}
