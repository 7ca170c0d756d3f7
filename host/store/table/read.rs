//! Reads a part's metadata.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use parquet::column::reader::ColumnReader;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::reader::{FileReader, SerializedFileReader};

use super::{NOTES_KEY, Notes, cause, column_kind};
use crate::error::At;
use crate::store::fields::Schema;
use crate::store::row::{COLUMNS, Row};
use crate::store::staging::map;
use crate::{Error, Result, panics};

/// How much of a row to read. Captions and JSON can be most of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Without the caption and the JSON.
    Names,
    /// Without the JSON.
    Captions,
    /// All of it.
    Whole,
}

impl Detail {
    fn includes(self, column: &str) -> bool {
        match column {
            "caption" => self != Self::Names,
            "ferroclip_json" => self == Self::Whole,
            _ => true,
        }
    }
}

/// A metadata file, open for reading by any number of threads.
pub(crate) struct Table {
    path: PathBuf,
    reader: SerializedFileReader<Bytes>,
    pub notes: Notes,
    pub schema: Schema,
}

impl Table {
    pub fn open(path: &Path) -> Result<Self> {
        let file = Bytes::from_owner(map(path)?);
        let reader = decode(path, || {
            let reader = SerializedFileReader::new(file)?;
            let mut sizes = reader.metadata().row_groups().iter().map(|group| group.num_rows());
            let total = sizes.try_fold(0i64, |total, size| total.checked_add(size).filter(|_| size > 0));
            if total != Some(reader.metadata().file_metadata().num_rows()) {
                return Err(ParquetError::General("its counts of rows disagree".into()));
            }
            Ok(reader)
        })?;
        let (notes, schema) = Self::describe(&reader).ok_or("not written by ferroclip").at(path)?;
        Ok(Self { path: path.into(), reader, notes, schema })
    }

    fn describe(reader: &SerializedFileReader<Bytes>) -> Option<(Notes, Schema)> {
        let footer = reader.metadata().file_metadata();
        let notes = footer.key_value_metadata()?.iter().find(|pair| pair.key == NOTES_KEY)?;
        let (own, derived) = footer.schema_descr().columns().split_at_checked(COLUMNS.len())?;
        own.iter().map(|column| column.name()).eq(COLUMNS).then_some(())?;
        let mut schema = Schema::default();
        for column in derived {
            schema.add_column(column.name(), column_kind(column)?);
        }
        Some((serde_json::from_str(notes.value.as_ref()?).ok()?, schema))
    }

    pub fn len(&self) -> usize {
        self.group_sizes().sum()
    }

    /// The size of its columns before compression.
    pub fn bytes(&self) -> usize {
        let sizes = self.reader.metadata().row_groups().iter().map(|group| group.total_byte_size());
        sizes.map(|size| size.clamp(0, u32::MAX.into()) as usize).sum()
    }

    pub fn rows(&self, detail: Detail) -> impl Iterator<Item = Result<Row>> {
        (0..self.reader.num_row_groups()).flat_map(move |group| match self.group(group, detail) {
            Ok(rows) => rows.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        })
    }

    /// The rows at `indices`, which ascend. Only their row groups are read.
    pub fn select(&self, mut indices: &[usize], detail: Detail) -> Result<Vec<Row>> {
        let (mut selected, mut start) = (Vec::new(), 0);
        for (group, size) in self.group_sizes().enumerate() {
            let inside;
            (inside, indices) = indices.split_at(indices.partition_point(|&index| index < start + size));
            if !inside.is_empty() {
                let rows = self.group(group, detail)?;
                selected.extend(inside.iter().map(|index| rows[index - start].clone()));
            }
            start += size;
        }
        Ok(selected)
    }

    fn group_sizes(&self) -> impl Iterator<Item = usize> {
        self.reader.metadata().row_groups().iter().map(|group| group.num_rows() as usize)
    }

    fn group(&self, index: usize, detail: Detail) -> Result<Vec<Row>> {
        decode(&self.path, || {
            let group = self.reader.get_row_group(index)?;
            let size = group.metadata().num_rows() as usize;
            let mut columns = Vec::new();
            for (column, name) in COLUMNS.into_iter().enumerate() {
                let cells =
                    detail.includes(name).then(|| read_strings(group.get_column_reader(column)?, size));
                columns.push(cells.transpose()?.unwrap_or_default().into_iter());
            }
            let mut next_row = || Row::from_cells(std::array::from_fn(|column| columns[column].next()?));
            let rows: Option<Vec<Row>> = (0..size).map(|_| next_row()).collect();
            rows.ok_or_else(|| ParquetError::General("a row is incomplete".into()))
        })
    }
}

/// Runs the `parquet` crate on a file that may be damaged, on some of which it panics.
fn decode<T>(path: &Path, read: impl FnOnce() -> ParquetResult<T>) -> Result<T> {
    let outcome = panics::contain(|| read().map_err(cause));
    let outcome = outcome.unwrap_or_else(|| Err("it does not decode as Parquet".into()));
    outcome.map_err(|cause| Error::file(path, format!("damaged: {cause}")))
}

fn read_strings(column: ColumnReader, rows: usize) -> ParquetResult<Vec<Option<String>>> {
    let ColumnReader::ByteArrayColumnReader(mut column) = column else {
        return Err(ParquetError::General("a column should hold strings".into()));
    };
    let (mut present, mut values) = (Vec::new(), Vec::new());
    column.read_records(rows, Some(&mut present), None, &mut values)?;
    let mut values = values.iter().map(|value| value.as_utf8().map(String::from));
    present.iter().map(|&present| if present == 0 { None } else { values.next() }.transpose()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_to_any_byte_is_harmless_or_an_error_that_names_the_file() {
        let whole = crate::testing::fixture("store-v1/metadata/metadata_00000000000.parquet");
        let rows = Table::open(&whole).unwrap().len();
        let (whole, file) = (std::fs::read(whole).unwrap(), tempfile::NamedTempFile::new().unwrap());
        let mut undecodable = 0;
        for (at, flip) in (0..whole.len()).flat_map(|at| [0x01, 0x10, 0xff].map(|flip| (at, flip))) {
            let mut damaged = whole.clone();
            damaged[at] ^= flip;
            std::fs::write(&file, damaged).unwrap();
            match Table::open(file.path())
                .and_then(|table| table.rows(Detail::Whole).collect::<Result<Vec<_>>>())
            {
                Ok(read) => assert_eq!(read.len(), rows, "byte {at} ^ {flip:#x}"),
                Err(Error::File { path, cause }) if path == file.path() => {
                    undecodable += usize::from(cause.contains("does not decode"));
                }
                Err(other) => panic!("byte {at} ^ {flip:#x}: {other}"),
            }
        }
        assert!(undecodable > 0, "the parquet crate no longer panics, so `decode` need not contain it");
    }
}
