//! The names of a part's files, and which parts a store holds.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::fields::Schema;
use super::npy::Matrix;
use super::table::{Notes, Table};
use super::{At, Store, if_present};
use crate::Result;

/// A part's number is its shard in five digits, then its place in the shard in six. Other tools pair
/// the files by sorting their names as text, which the fixed width makes the same as by number.
const DIGITS: usize = 11;
const PARTS_PER_SHARD: u64 = 1_000_000;
pub(crate) const ALL_PARTS: Range<u64> = 0..10u64.pow(DIGITS as u32);

pub(crate) fn parts_of_shard(shard: u32) -> Range<u64> {
    let first = u64::from(shard) * PARTS_PER_SHARD;
    first..first + PARTS_PER_SHARD
}

/// One of a part's files.
#[derive(Clone, Copy)]
pub(crate) struct PartFile {
    name: &'static str,
    extension: &'static str,
}

pub(crate) const IMAGES: PartFile = PartFile { name: "img_emb", extension: ".npy" };
pub(crate) const TEXTS: PartFile = PartFile { name: "text_emb", extension: ".npy" };
/// Written last and removed first: a part exists if this file does.
pub(crate) const METADATA: PartFile = PartFile { name: "metadata", extension: ".parquet" };
pub(crate) const FILES: [PartFile; 3] = [METADATA, TEXTS, IMAGES];

impl PartFile {
    pub fn folder(self, store: &Path) -> PathBuf {
        store.join(self.name)
    }

    fn number(self, file_name: &str) -> Option<u64> {
        let digits = file_name.strip_prefix(self.name)?.strip_prefix('_')?.strip_suffix(self.extension)?;
        digits.parse().ok().filter(|_| digits.len() == DIGITS)
    }
}

/// What a part's metadata file says of it.
pub(crate) struct Part {
    pub number: u64,
    pub rows: usize,
    pub notes: Notes,
    pub schema: Schema,
}

impl Store {
    pub(crate) fn path(&self, file: PartFile, number: u64) -> PathBuf {
        file.folder(&self.folder).join(format!("{}_{number:0DIGITS$}{}", file.name, file.extension))
    }

    /// The numbers in `range` under which `file` exists.
    pub(crate) fn numbers(&self, file: PartFile, range: &Range<u64>) -> Result<BTreeSet<u64>> {
        let folder = &file.folder(&self.folder);
        let mut numbers = BTreeSet::new();
        for entry in if_present(fs::read_dir(folder)).at(folder)?.into_iter().flatten() {
            let number = entry.at(folder)?.file_name().to_str().and_then(|name| file.number(name));
            numbers.extend(number.filter(|number| range.contains(number)));
        }
        Ok(numbers)
    }

    /// The parts in `range`, in order, but for those that another has replaced.
    pub(crate) fn parts(&self, range: &Range<u64>) -> Result<Vec<Part>> {
        let mut parts: Vec<Part> = Vec::new();
        for number in self.numbers(METADATA, range)? {
            let table = self.table(number)?;
            if let Some(replaced) = table.notes.replaces {
                parts.retain(|part| part.number != replaced);
            }
            parts.push(Part { number, rows: table.len(), notes: table.notes, schema: table.schema });
        }
        Ok(parts)
    }

    pub(crate) fn table(&self, number: u64) -> Result<Table> {
        Table::open(&self.path(METADATA, number))
    }

    pub(super) fn matrix(&self, file: PartFile, part: &Part) -> Result<Matrix> {
        Matrix::open(&self.path(file, part.number), part.rows, self.model().dimensions)
    }

    pub(crate) fn remove_part(&self, number: u64) -> Result<()> {
        let paths = FILES.map(|file| self.path(file, number));
        paths.iter().try_for_each(|path| if_present(fs::remove_file(path)).map(drop).at(path))
    }
}
