//! A store's rows as they were at one moment.

use std::thread::sleep;
use std::time::Duration;

use half::f16;

use super::npy::Matrix;
use super::part::{ALL_PARTS, IMAGES, Listing, METADATA, Part, TEXTS};
use super::{Detail, Row, Store};
use crate::{Error, Result};

/// A writer renames a part's files one by one, all well within this time.
const RENAMING_TIME: Duration = Duration::from_millis(50);

/// A store's rows, numbered from 0 in the store's order. Its files are mapped into memory, so any number
/// of threads may read it, and what a writer does later does not change it.
pub struct Snapshot {
    pub(super) parts: Vec<OpenPart>,
    pub(super) dimensions: usize,
    warnings: Vec<Error>,
}

pub(super) struct OpenPart {
    pub part: Part,
    pub first_row: usize,
    pub images: Matrix,
    /// If any row has a caption. A fault here is kept for whoever asks for texts, as a search needs none.
    texts: Option<Result<Matrix>>,
}

impl Store {
    /// The rows that the store holds now.
    pub fn snapshot(&self) -> Result<Snapshot> {
        loop {
            let before = self.numbers(METADATA, &ALL_PARTS)?;
            let snapshot = self.list(&ALL_PARTS, false).and_then(|Listing { parts, incomplete, .. }| {
                if !incomplete.is_empty() {
                    sleep(RENAMING_TIME);
                }
                let missing = incomplete.into_iter().map(|(_, file)| file).filter(|file| !file.exists());
                let warnings =
                    missing.map(|file| Error::file(file, "missing, so its part's rows are left out"));
                Ok(Snapshot { warnings: warnings.collect(), ..Snapshot::of(self, parts)? })
            });
            // Otherwise a writer has replaced a part under us.
            if before.is_subset(&self.numbers(METADATA, &ALL_PARTS)?) {
                return snapshot;
            }
        }
    }
}

impl Snapshot {
    pub(super) fn of(store: &Store, parts: Vec<Part>) -> Result<Self> {
        let mut snapshot =
            Self { parts: Vec::new(), dimensions: store.model().dimensions, warnings: Vec::new() };
        for part in parts {
            snapshot.parts.push(OpenPart {
                first_row: snapshot.len(),
                images: store.matrix(IMAGES, &part)?,
                texts: part.table.notes.captions.then(|| store.matrix(TEXTS, &part)),
                part,
            });
        }
        Ok(snapshot)
    }

    /// One for each part that is left out because it lacks a file.
    pub fn warnings(&self) -> &[Error] {
        &self.warnings
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.parts.last().map_or(0, |last| last.first_row + last.part.rows)
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The embedding of a row's image. Panics if there is no such row.
    pub fn embedding(&self, row: usize) -> &[f16] {
        let open = &self.parts[self.part_of(row)];
        open.images.row(row - open.first_row)
    }

    /// The embedding of a row's caption: zeros, or `None`, if it has none. Panics if there is no such row.
    pub fn text_embedding(&self, row: usize) -> Result<Option<&[f16]>> {
        let open = &self.parts[self.part_of(row)];
        let texts = open.texts.as_ref().map(Result::as_ref).transpose().map_err(Error::clone)?;
        Ok(texts.map(|texts| texts.row(row - open.first_row)))
    }

    /// The metadata of every row, in order.
    pub fn rows(&self, detail: Detail) -> impl Iterator<Item = Result<Row>> {
        self.parts.iter().flat_map(move |open| open.part.table.rows(detail))
    }

    /// The metadata of `rows`, which may be in any order. Panics if there is no such row.
    pub fn select(&self, rows: &[usize], detail: Detail) -> Result<Vec<Row>> {
        let mut ascending = rows.to_vec();
        ascending.sort_unstable();
        let mut found = Vec::new();
        for in_part in ascending.chunk_by(|&a, &b| self.part_of(a) == self.part_of(b)) {
            let open = &self.parts[self.part_of(in_part[0])];
            let indices: Vec<_> = in_part.iter().map(|row| row - open.first_row).collect();
            found.extend(open.part.table.select(&indices, detail)?);
        }
        Ok(rows.iter().map(|row| found[ascending.partition_point(|other| other < row)].clone()).collect())
    }

    fn part_of(&self, row: usize) -> usize {
        assert!(row < self.len(), "there is no row {row}");
        self.parts.partition_point(|open| open.first_row <= row) - 1
    }
}
