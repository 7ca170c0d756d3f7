//! A part being written. Its rows go straight to disk, so its size costs no memory.

use half::f16;

use super::fields::{Fields, Schema};
use super::part::{IMAGES, METADATA, TEXTS};
use super::row::Row;
use super::staging::{Staging, publish};
use super::table::{Notes, TableWriter};
use super::{At, Store, npy};
use crate::Result;

/// After each this many rows, the disk is set to work on them.
const SYNC_ROWS: usize = 4096;

pub(super) struct Draft {
    store: Store,
    number: u64,
    images: npy::Writer,
    texts: npy::Writer,
    table: TableWriter,
    pub rows: usize,
    pub text_bytes: usize,
    pub notes: Notes,
}

impl Draft {
    pub fn new(store: &Store, staging: &Staging, number: u64) -> Result<Self> {
        let dimensions = store.model().dimensions;
        Ok(Self {
            store: store.clone(),
            number,
            images: npy::Writer::new(staging.file()?, dimensions),
            texts: npy::Writer::new(staging.file()?, dimensions),
            table: TableWriter::new(store.path(METADATA, number), staging),
            rows: 0,
            text_bytes: 0,
            notes: Notes::default(),
        })
    }

    /// Adds a row, whose JSON holds `fields`. `schema` has the columns of all rows so far.
    pub fn push(
        &mut self,
        row: Row,
        fields: Fields,
        schema: &Schema,
        image: &[f16],
        text: Option<&[f16]>,
    ) -> Result<()> {
        self.images.write(self.rows, image).at(&self.store.folder)?;
        text.map_or(Ok(()), |text| self.texts.write(self.rows, text)).at(&self.store.folder)?;
        self.rows += 1;
        self.text_bytes += row.text_bytes();
        self.notes.captions |= text.is_some();
        if self.rows.is_multiple_of(SYNC_ROWS) {
            self.images.start_syncing();
            self.texts.start_syncing();
        }
        self.table.push(row, fields, schema)
    }

    /// Puts the part in the store, with text embeddings if it has captions or `with_texts` is set.
    pub fn commit(self, schema: &Schema, with_texts: bool) -> Result<()> {
        let [images, texts, metadata] =
            [IMAGES, TEXTS, METADATA].map(|file| self.store.path(file, self.number));
        let mut files = vec![(self.images.finish(self.rows).at(&images)?, images)];
        if with_texts || self.notes.captions {
            files.push((self.texts.finish(self.rows).at(&texts)?, texts));
        }
        files.push((self.table.finish(schema, &self.notes)?, metadata));
        publish(files)
    }
}
