//! NumPy's `.npy` format, for the one kind of array that a store holds: a matrix of float16.

use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::Path;

use half::f16;
use memmap2::Mmap;
use tempfile::NamedTempFile;

use super::staging::map;
use crate::{Error, Result};

const _: () = assert!(cfg!(target_endian = "little"), "rows are written and mapped as they lie in memory");

/// Enough for any shape, so the header can be filled in last.
const HEADER_BYTES: usize = 128;

/// The header, byte for byte as `numpy.save` writes it.
fn header(rows: usize, columns: usize) -> Vec<u8> {
    const MAGIC_AND_LENGTH: [u8; 10] = *b"\x93NUMPY\x01\x00\x76\x00";
    let width = HEADER_BYTES - MAGIC_AND_LENGTH.len() - 1;
    let fields = format!("{{'descr': '<f2', 'fortran_order': False, 'shape': ({rows}, {columns}), }}");
    [&MAGIC_AND_LENGTH, format!("{fields:width$}\n").as_bytes()].concat()
}

fn file_size(rows: usize, columns: usize) -> u64 {
    (HEADER_BYTES + rows * columns * size_of::<f16>()) as u64
}

/// A matrix being written. Rows that are left out are zero.
pub(super) struct Writer {
    file: BufWriter<NamedTempFile>,
    columns: usize,
    position: u64,
}

impl Writer {
    pub fn new(file: NamedTempFile, columns: usize) -> Self {
        Self { file: BufWriter::with_capacity(1 << 18, file), columns, position: 0 }
    }

    pub fn write(&mut self, row: usize, values: &[f16]) -> io::Result<()> {
        assert_eq!(values.len(), self.columns);
        let start = file_size(row, self.columns);
        if start != self.position {
            self.file.seek(SeekFrom::Start(start))?;
        }
        self.position = file_size(row + 1, self.columns);
        self.file.write_all(bytemuck::cast_slice(values))
    }

    /// Has the disk start on what is written, so that syncing the finished file is quick.
    pub fn start_syncing(&self) {
        #[cfg(target_os = "linux")]
        // SAFETY: the call takes no pointer. It is only a hint, and the final sync reports any error.
        unsafe {
            let file = std::os::fd::AsRawFd::as_raw_fd(self.file.get_ref());
            libc::sync_file_range(file, 0, 0, libc::SYNC_FILE_RANGE_WRITE);
        }
    }

    pub fn finish(mut self, rows: usize) -> io::Result<NamedTempFile> {
        self.file.rewind()?;
        self.file.write_all(&header(rows, self.columns))?;
        let file = self.file.into_inner()?;
        file.as_file().set_len(file_size(rows, self.columns))?;
        Ok(file)
    }
}

/// A matrix mapped into memory.
pub(super) struct Matrix {
    map: Mmap,
    columns: usize,
}

impl Matrix {
    /// Fails unless the file is whole and has this shape.
    pub fn open(path: &Path, rows: usize, columns: usize) -> Result<Self> {
        let map = map(path)?;
        if !map.starts_with(&header(rows, columns)) || map.len() as u64 != file_size(rows, columns) {
            let cause = format!("damaged: it should hold {rows} rows of {columns} float16 values");
            return Err(Error::file(path, cause));
        }
        Ok(Self { map, columns })
    }

    pub fn values(&self) -> &[f16] {
        bytemuck::cast_slice(&self.map[HEADER_BYTES..])
    }

    pub fn row(&self, row: usize) -> &[f16] {
        &self.values()[row * self.columns..][..self.columns]
    }
}
