//! Writes a part's metadata as its rows arrive, so that little is left to do after the last.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int32Type, Int64Type};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::Type;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{Detail, NOTES_KEY, Notes, Table, cause, column_type};
use crate::Result;
use crate::error::At;
use crate::store::fields::{self, Fields, Kind, Schema};
use crate::store::row::{COLUMNS, Row};
use crate::store::staging::Staging;

/// A row group is what is held in memory at once, and read to look one row up. It ends at this many
/// rows, or this many bytes of text.
const GROUP_ROWS: usize = 1024;
const GROUP_BYTES: usize = 4 << 20;

/// A metadata file being written.
pub(crate) struct TableWriter {
    /// The name that the file will have, for errors.
    path: PathBuf,
    staging: Staging,
    /// Parquet needs the columns before the first row, so the file starts with the first group.
    started: Option<(SerializedFileWriter<NamedTempFile>, Schema)>,
    group: Vec<(Row, Fields)>,
    group_bytes: usize,
}

impl TableWriter {
    pub fn new(path: PathBuf, staging: &Staging) -> Self {
        Self { path, staging: staging.clone(), started: None, group: Vec::new(), group_bytes: 0 }
    }

    /// Adds a row. `schema` has the columns of all rows so far.
    pub fn push(&mut self, row: Row, fields: Fields, schema: &Schema) -> Result<()> {
        self.group_bytes += row.text_bytes();
        self.group.push((row, fields));
        if self.group.len() >= GROUP_ROWS || self.group_bytes >= GROUP_BYTES {
            self.flush(schema)?;
        }
        Ok(())
    }

    /// The finished file, with the columns of `schema`.
    pub fn finish(mut self, schema: &Schema, notes: &Notes) -> Result<NamedTempFile> {
        self.flush(schema)?;
        let (mut writer, written) = self.started.expect("flushing starts the file");
        writer.append_key_value_metadata(KeyValue::new(NOTES_KEY.into(), serde_json::to_string(notes).ok()));
        let file = writer.into_inner().map_err(cause).at(&self.path)?;
        if written == *schema {
            return Ok(file);
        }
        // A later row has brought a column, or widened one.
        rewrite(&Table::open(file.path())?, &self.path, &self.staging, schema, &|row| row)
    }

    fn flush(&mut self, schema: &Schema) -> Result<()> {
        let (writer, schema) = match &mut self.started {
            Some(started) => started,
            none => none
                .insert((start(self.staging.file()?, schema).map_err(cause).at(&self.path)?, schema.clone())),
        };
        if !self.group.is_empty() {
            let written = writer.next_row_group().and_then(|group| write_group(group, schema, &self.group));
            written.map_err(cause).at(&self.path)?;
        }
        // Freeing a group's many small strings takes about as long as writing them.
        let written = std::mem::take(&mut self.group);
        if written.len() == GROUP_ROWS {
            rayon::spawn(|| drop(written));
        }
        self.group_bytes = 0;
        Ok(())
    }
}

/// A copy of `table`, to be named `path`, with the columns of `schema` and each row passed through `change`.
pub(crate) fn rewrite(
    table: &Table,
    path: &Path,
    staging: &Staging,
    schema: &Schema,
    change: &dyn Fn(Row) -> Row,
) -> Result<NamedTempFile> {
    let mut writer = TableWriter::new(path.into(), staging);
    for row in table.rows(Detail::Whole) {
        let row = change(row?);
        let fields = row.fields();
        writer.push(row, fields, schema)?;
    }
    writer.finish(schema, &table.notes)
}

fn start(file: NamedTempFile, schema: &Schema) -> ParquetResult<SerializedFileWriter<NamedTempFile>> {
    // Paths, captions and most fields seldom repeat, so a dictionary would only cost time.
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None)
        .build();
    let columns = COLUMNS.into_iter().map(|name| (name, Kind::Text)).chain(schema.columns());
    let columns = columns.map(|(name, kind)| Arc::new(column_type(name, kind))).collect();
    let message = Type::group_type_builder("schema").with_fields(columns).build()?;
    SerializedFileWriter::new(file, message.into(), properties.into())
}

fn write_group(
    mut group: SerializedRowGroupWriter<NamedTempFile>,
    schema: &Schema,
    rows: &[(Row, Fields)],
) -> ParquetResult<()> {
    const PRESENT: &str = "the file has our columns, then the schema's";
    for index in 0..COLUMNS.len() {
        let cells = rows.iter().map(|(row, _)| row.cells()[index].map(ByteArray::from));
        write_column::<ByteArrayType>(group.next_column()?.expect(PRESENT), cells)?;
    }
    for (name, kind) in schema.columns() {
        let column = group.next_column()?.expect(PRESENT);
        let cells = rows.iter().map(|(_, fields)| fields.get(name).filter(|value| !value.is_null()));
        let text = |value: &Value| ByteArray::from(&*fields::as_text(value));
        match kind {
            Kind::Null => write_column::<Int32Type>(column, cells.map(|_| None)),
            Kind::Boolean => write_column::<BoolType>(column, cells.map(|cell| cell?.as_bool())),
            Kind::Integer => write_column::<Int64Type>(column, cells.map(|cell| cell?.as_i64())),
            Kind::Float => write_column::<DoubleType>(column, cells.map(|cell| cell?.as_f64())),
            Kind::Text => write_column::<ByteArrayType>(column, cells.map(|cell| cell.map(text))),
        }?;
    }
    group.close().map(drop)
}

fn write_column<T: DataType>(
    mut column: SerializedColumnWriter,
    cells: impl Iterator<Item = Option<T::T>>,
) -> ParquetResult<()> {
    let mut present = Vec::new();
    let values: Vec<_> = cells.inspect(|cell| present.push(cell.is_some().into())).flatten().collect();
    column.typed::<T>().write_batch(&values, Some(&present), None)?;
    column.close()
}
