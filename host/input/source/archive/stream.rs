//! A tar's bytes for the `tar` crate, watched closely enough to tell a whole tar from one that is cut off.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

/// Holds a sample's small members and the next headers, so that one read serves a whole sample.
const SEEKING_BUFFER_BYTES: usize = 8 << 10;
const BLOCK_BYTES: u64 = 512;
/// A tar is padded with zeros to whole records. Any that are larger than this are taken to be a power of two.
const LARGEST_RECORD_BYTES: u64 = 128 << 10;

pub(super) enum Bytes {
    /// With the file's length.
    Seekable(BufReader<Arc<File>>, u64),
    Sequential(Box<dyn Read + Send>),
}

impl Bytes {
    pub fn seekable(file: Arc<File>, length: u64) -> Self {
        Self::Seekable(BufReader::with_capacity(SEEKING_BUFFER_BYTES, file), length)
    }
}

#[derive(Default)]
pub(super) struct Progress {
    /// How many bytes are known to be there.
    pub position: Cell<u64>,
    /// How many of the last of them are zeros outside any member.
    pub zeros: Cell<u64>,
    ran_out: Cell<bool>,
}

impl Progress {
    /// Whether there are more zeros than padding explains. A downloader that makes the whole file first leaves them.
    pub fn ends_unwritten(&self) -> bool {
        let alignment = 1u64.checked_shl(self.position.get().trailing_zeros()).unwrap_or(0);
        self.zeros.get() > LARGEST_RECORD_BYTES.max(alignment) + 2 * BLOCK_BYTES
    }

    /// What is wrong with a tar whose reading ended in `outcome`. A whole one ends in a block of zeros.
    pub fn damage(&self, outcome: io::Result<()>) -> Option<String> {
        let has_end_mark = self.zeros.get() >= BLOCK_BYTES;
        match outcome {
            Err(error) if error.raw_os_error().is_some() => Some(error.to_string()),
            _ if self.ends_unwritten() => {
                Some("the tar ends in zeros, as an unfinished download does".into())
            }
            // Some programs pad a gzipped tar, which flate2 takes for another, broken one.
            Err(error) if has_end_mark && !error.to_string().contains("checksum") => None,
            Ok(()) if has_end_mark => None,
            _ if self.ran_out.get() => Some("the tar is cut off".into()),
            _ => Some("not a tar, or a damaged one".into()),
        }
    }
}

/// It only ever seeks forward.
pub(super) struct Stream<'a> {
    pub bytes: Bytes,
    pub progress: &'a Progress,
}

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Progress { position, zeros, ran_out } = self.progress;
        let read = match &mut self.bytes {
            Bytes::Seekable(file, _) => file.read(buffer),
            Bytes::Sequential(stream) => stream.read(buffer),
        };
        match &read {
            Ok(0) if !buffer.is_empty() => ran_out.set(true),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => ran_out.set(true),
            &Ok(count) => {
                position.set(position.get() + count as u64);
                let is_blank = buffer[..count].iter().all(|&byte| byte == 0);
                zeros.set(if is_blank { zeros.get() + count as u64 } else { 0 });
            }
            Err(_) => {}
        }
        read
    }
}

impl Seek for Stream<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Current(ahead @ 0..) = to else { return Err(io::ErrorKind::Unsupported.into()) };
        let Progress { position, zeros, .. } = self.progress;
        let target = position.get().saturating_add(ahead as u64);
        if ahead > 0 {
            let skipped = match &mut self.bytes {
                Bytes::Seekable(file, length) => {
                    let there = target.min(*length).max(position.get());
                    file.seek_relative((there - position.replace(there)) as i64)
                }
                Bytes::Sequential(_) => io::copy(&mut self.take(ahead as u64), &mut io::sink()).map(drop),
            };
            zeros.set(0);
            skipped?;
        }
        Ok(target)
    }
}
