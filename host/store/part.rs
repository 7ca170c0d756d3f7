//! The names of a part's files, and which parts a store holds.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::npy::Matrix;
use super::table::Table;
use super::{At, Store, if_present};
use crate::Result;

/// A part's number is its shard in five digits, then its place in the shard in six. Other tools pair
/// the files by sorting their names as text, which the fixed width makes the same as by number.
const DIGITS: usize = 11;
const PARTS_PER_SHARD: u64 = 1_000_000;
pub(super) const ALL_PARTS: Range<u64> = 0..10u64.pow(DIGITS as u32);

pub(super) fn parts_of_shard(shard: u32) -> Range<u64> {
    let first = u64::from(shard) * PARTS_PER_SHARD;
    first..first + PARTS_PER_SHARD
}

/// One of a part's files.
#[derive(Clone, Copy)]
pub(super) struct PartFile {
    name: &'static str,
    extension: &'static str,
}

pub(super) const IMAGES: PartFile = PartFile { name: crate::store_layout::IMAGES, extension: ".npy" };
pub(super) const TEXTS: PartFile = PartFile { name: crate::store_layout::TEXTS, extension: ".npy" };
/// Written last and removed first: a part exists if this file does.
pub(super) const METADATA: PartFile = PartFile { name: crate::store_layout::METADATA, extension: ".parquet" };
pub(super) const FILES: [PartFile; 3] = [METADATA, TEXTS, IMAGES];

impl PartFile {
    pub fn folder(self, store: &Path) -> PathBuf {
        store.join(self.name)
    }

    fn number(self, file_name: &str) -> Option<u64> {
        let digits = file_name.strip_prefix(self.name)?.strip_prefix('_')?.strip_suffix(self.extension)?;
        digits.parse().ok().filter(|_| digits.len() == DIGITS)
    }
}

/// A part that has its files.
pub(super) struct Part {
    pub number: u64,
    pub rows: usize,
    pub table: Table,
}

/// What a store holds of a range of parts.
#[derive(Default)]
pub(super) struct Listing {
    /// The parts that count, in order.
    pub parts: Vec<Part>,
    /// The parts that lack a file, each with that file.
    pub incomplete: Vec<(u64, PathBuf)>,
    /// The parts whose place another has taken, but whose files are not all gone yet.
    pub replaced: Vec<u64>,
}

impl Store {
    pub(super) fn path(&self, file: PartFile, number: u64) -> PathBuf {
        file.folder(&self.folder).join(format!("{}_{number:0DIGITS$}{}", file.name, file.extension))
    }

    /// The numbers in `range` under which `file` exists.
    pub(super) fn numbers(&self, file: PartFile, range: &Range<u64>) -> Result<BTreeSet<u64>> {
        let folder = &file.folder(&self.folder);
        let mut numbers = BTreeSet::new();
        for entry in if_present(fs::read_dir(folder)).at(folder)?.into_iter().flatten() {
            let number = entry.at(folder)?.file_name().to_str().and_then(|name| file.number(name));
            numbers.extend(number.filter(|number| range.contains(number)));
        }
        Ok(numbers)
    }

    /// Sorts out the files in `range`. A reader that `needs_texts` takes no part with captions that
    /// lacks their embeddings.
    pub(super) fn list(&self, range: &Range<u64>, needs_texts: bool) -> Result<Listing> {
        let [tables, texts, images] = FILES.map(|file| self.numbers(file, range));
        let (tables, texts, images) = (tables?, texts?, images?);
        let (mut listing, mut replaced) = (Listing::default(), BTreeSet::new());
        // Backwards, as a part has a higher number than those that it replaces.
        for &number in (&(&tables | &texts) | &images).iter().rev() {
            let table = tables.contains(&number).then(|| Table::open(&self.path(METADATA, number)));
            let mut lacks = |file| listing.incomplete.push((number, self.path(file, number)));
            match table.transpose()? {
                table if replaced.contains(&number) => {
                    replaced.extend(table.iter().flat_map(|table| table.notes.replaced()));
                    listing.replaced.push(number);
                }
                None => lacks(METADATA),
                Some(_) if !images.contains(&number) => lacks(IMAGES),
                Some(table) if needs_texts && table.notes.captions && !texts.contains(&number) => {
                    lacks(TEXTS)
                }
                Some(table) => {
                    replaced.extend(table.notes.replaced());
                    listing.parts.push(Part { number, rows: table.len(), table });
                }
            }
        }
        listing.parts.reverse();
        listing.incomplete.reverse();
        Ok(listing)
    }

    pub(super) fn matrix(&self, file: PartFile, part: &Part) -> Result<Matrix> {
        Matrix::open(&self.path(file, part.number), part.rows, self.model().dimensions)
    }

    pub(super) fn remove_part(&self, number: u64) -> Result<()> {
        let paths = FILES.map(|file| self.path(file, number));
        paths.iter().try_for_each(|path| if_present(fs::remove_file(path)).map(drop).at(path))
    }
}
