//! A part being written. Its rows go straight to disk, so its size costs no memory.

use std::io::{self, BufReader, BufWriter, Seek};

use half::f16;
use tempfile::NamedTempFile;

use super::fields::Schema;
use super::part::{IMAGES, METADATA, TEXTS};
use super::row::Row;
use super::staging::{Staging, publish};
use super::table::{self, Notes};
use super::{At, Store, npy};
use crate::Result;

pub(super) struct Draft {
    store: Store,
    staging: Staging,
    number: u64,
    images: npy::Writer,
    texts: npy::Writer,
    /// The rows as JSON, since Parquet needs the columns before the first row.
    spool: BufWriter<NamedTempFile>,
    pub rows: usize,
    pub notes: Notes,
}

impl Draft {
    pub fn new(store: &Store, staging: &Staging, number: u64) -> Result<Self> {
        let dimensions = store.model().dimensions;
        Ok(Self {
            store: store.clone(),
            staging: staging.clone(),
            number,
            images: npy::Writer::new(staging.file()?, dimensions),
            texts: npy::Writer::new(staging.file()?, dimensions),
            spool: BufWriter::with_capacity(1 << 16, staging.file()?),
            rows: 0,
            notes: Notes::default(),
        })
    }

    pub fn push(&mut self, row: &Row, image: &[f16], text: Option<&[f16]>) -> Result<()> {
        let mut write = || -> io::Result<()> {
            self.images.write(self.rows, image)?;
            text.map_or(Ok(()), |text| self.texts.write(self.rows, text))?;
            Ok(serde_json::to_writer(&mut self.spool, row)?)
        };
        write().at(&self.store.folder)?;
        self.rows += 1;
        self.notes.captions |= text.is_some();
        Ok(())
    }

    /// Puts the part in the store, with text embeddings if it has captions or `with_texts` is set.
    pub fn commit(self, schema: &Schema, with_texts: bool) -> Result<()> {
        let [images, texts, metadata] =
            [IMAGES, TEXTS, METADATA].map(|file| self.store.path(file, self.number));
        let mut spool = self.spool.into_inner().at(&metadata)?;
        spool.rewind().at(&metadata)?;
        let rows = serde_json::Deserializer::from_reader(BufReader::new(spool)).into_iter();
        let table = self.staging.file()?;
        table::write(table.as_file(), &metadata, schema, self.notes, rows.map(|row| row.at(&metadata)))?;

        let mut files = vec![(self.images.finish(self.rows).at(&images)?, images)];
        if with_texts || self.notes.captions {
            files.push((self.texts.finish(self.rows).at(&texts)?, texts));
        }
        files.push((table, metadata));
        publish(files)
    }
}
