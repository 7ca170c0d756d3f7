//! What a file's first bytes say about it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use flate2::read::GzDecoder;

use super::name::Role;
use crate::input::image::is_image;

/// Enough for a tar's first header, even gzipped.
const START_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    Image,
    Tar,
    GzippedTar,
    /// Gzipped, but not with the mark that all but the oldest tars have.
    Gzipped,
    Parquet,
    Unknown,
}

impl Content {
    /// Also returns the bytes that it took, which a pipe cannot give again.
    pub fn read(file: &File) -> io::Result<(Self, Vec<u8>)> {
        let mut start = Vec::with_capacity(START_BYTES as usize);
        file.take(START_BYTES).read_to_end(&mut start)?;
        // A tar starts with its first member's name, which could look like anything.
        let content = match start[..] {
            _ if is_tar(&start[..]) => Self::Tar,
            [0x1f, 0x8b, ..] if is_tar(GzDecoder::new(&start[..])) => Self::GzippedTar,
            [0x1f, 0x8b, ..] => Self::Gzipped,
            [b'P', b'A', b'R', b'1', ..] => Self::Parquet,
            _ if is_image(&start) => Self::Image,
            _ => Self::Unknown,
        };
        Ok((content, start))
    }
}

fn is_tar(mut start: impl Read) -> bool {
    let mut header = tar::Header::new_old();
    start.read_exact(header.as_mut_bytes()).is_ok()
        && (header.as_ustar().is_some() || header.as_gnu().is_some())
}

/// The role of a regular file whose name does not tell.
pub(super) fn role(path: &Path) -> io::Result<Role> {
    Ok(match Content::read(&File::open(path)?)?.0 {
        Content::Image => Role::Image,
        Content::Tar | Content::GzippedTar | Content::Parquet => Role::Archive,
        Content::Gzipped | Content::Unknown => Role::Other,
    })
}
