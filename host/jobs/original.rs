//! The way back from a row, or from a path that `search` printed, to the image itself.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::samples::Image;
use crate::error::At;
use crate::input::source::{Origin, read_member};
use crate::path::path_text;
use crate::{Input, Result};

/// An image on disk.
#[derive(Clone, Debug)]
pub struct Original {
    /// The image, or the archive that holds it.
    pub file: PathBuf,
    /// Its name in the archive.
    pub member: Option<PathBuf>,
}

impl Original {
    /// The image at `path`, which may go on into an archive, as in `shards/00000.tar/cat.jpg`.
    pub fn at(path: &Path) -> Self {
        let path = if path.exists() { path.to_owned() } else { unescaped(path) };
        let bytes = path.as_os_str().as_bytes();
        let part = |bytes| PathBuf::from(OsStr::from_bytes(bytes));
        match (0..bytes.len()).find(|&at| bytes[at] == b'/' && part(&bytes[..at]).is_file()) {
            Some(slash) => Self { file: part(&bytes[..slash]), member: Some(part(&bytes[slash + 1..])) },
            None => Self { file: path, member: None },
        }
    }

    /// Its path, which [`Original::at`] reads.
    pub fn name(&self) -> PathBuf {
        Origin { given: self.file.clone(), file: PathBuf::new(), member: self.member.clone() }.name()
    }

    /// As an engine takes it. An image in an archive is read at once.
    pub fn input(&self) -> Result<Input> {
        let bytes = self.member.as_ref().map(|member| read_member(&self.file, member));
        Ok(Image::new(self.name(), bytes.transpose().at(&self.file)?).into_input())
    }
}

/// The path that is printed as `printed`, in which `\xE9` stands for a byte that is not UTF-8.
fn unescaped(printed: &Path) -> PathBuf {
    let text = printed.to_str().unwrap_or_default();
    let bytes = percent_encoding::percent_decode_str(&text.replace('%', "%25").replace(r"\x", "%")).collect();
    Some(PathBuf::from(OsString::from_vec(bytes)))
        .filter(|path| printed.as_os_str() == path_text(path).as_str())
        .unwrap_or(printed.into())
}
