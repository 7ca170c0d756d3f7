//! A part's metadata as a Parquet file, read and written one row group at a time.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parquet::basic::{Compression, LogicalType, Repetition, Type as Physical};
use parquet::column::reader::ColumnReader;
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int32Type, Int64Type};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::{ColumnDescriptor, Type};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::At;
use super::fields::{self, Kind, Schema};
use super::row::{COLUMNS, Row};
use crate::{Error, Result, panics};

/// The rows held in memory at once, and read to look one up.
const GROUP_ROWS: usize = 1024;
const NOTES_KEY: &str = "ferroclip";

/// What a part says of itself, in the file's key-value metadata.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Notes {
    /// Some row has a caption, so the part is not whole without text embeddings.
    pub captions: bool,
    /// The part whose place this one takes.
    pub replaces: Option<u64>,
}

/// Writes `rows` to `file`, which errors call `path`.
pub(crate) fn write(
    file: impl Write + Send,
    path: &Path,
    schema: &Schema,
    notes: Notes,
    mut rows: impl Iterator<Item = Result<Row>>,
) -> Result<()> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_key_value_metadata(Some(vec![KeyValue::new(
            NOTES_KEY.into(),
            serde_json::to_string(&notes).ok(),
        )]))
        .build();
    let columns = COLUMNS.into_iter().map(|name| (name, Kind::Text)).chain(schema.columns());
    let columns = columns.map(|(name, kind)| Arc::new(column_type(name, kind))).collect();
    let message = Type::group_type_builder("schema").with_fields(columns).build().at(path)?;
    let mut writer = SerializedFileWriter::new(file, message.into(), properties.into()).at(path)?;
    loop {
        let rows: Vec<Row> = rows.by_ref().take(GROUP_ROWS).collect::<Result<_>>()?;
        if rows.is_empty() {
            return writer.close().map(drop).map_err(cause).at(path);
        }
        writer
            .next_row_group()
            .and_then(|group| write_group(group, schema, &rows))
            .map_err(cause)
            .at(path)?;
    }
}

fn write_group(
    mut group: SerializedRowGroupWriter<impl Write + Send>,
    schema: &Schema,
    rows: &[Row],
) -> ParquetResult<()> {
    const PRESENT: &str = "the file has our columns, then the schema's";
    for index in 0..COLUMNS.len() {
        let cells = rows.iter().map(|row| row.cells()[index].map(ByteArray::from));
        write_column::<ByteArrayType>(group.next_column()?.expect(PRESENT), cells)?;
    }
    let parse = |row: &Row| fields::parse(row.json.as_deref()?).ok();
    let records: Vec<_> = rows.iter().map(parse).collect();
    for (name, kind) in schema.columns() {
        let column = group.next_column()?.expect(PRESENT);
        let cells = records.iter().map(|record| record.as_ref()?.get(name).filter(|value| !value.is_null()));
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

const PHYSICAL_TYPES: [(Kind, Physical); 5] = [
    (Kind::Null, Physical::INT32),
    (Kind::Boolean, Physical::BOOLEAN),
    (Kind::Integer, Physical::INT64),
    (Kind::Float, Physical::DOUBLE),
    (Kind::Text, Physical::BYTE_ARRAY),
];

fn column_type(name: &str, kind: Kind) -> Type {
    let (_, physical) =
        PHYSICAL_TYPES.into_iter().find(|pair| pair.0 == kind).expect("every kind has a type");
    let logical = match kind {
        Kind::Null => Some(LogicalType::Unknown),
        Kind::Text => Some(LogicalType::String),
        _ => None,
    };
    let column = Type::primitive_type_builder(name, physical).with_repetition(Repetition::OPTIONAL);
    column.with_logical_type(logical).build().expect("these types go together")
}

fn column_kind(column: &ColumnDescriptor) -> Option<Kind> {
    PHYSICAL_TYPES.into_iter().find(|pair| pair.1 == column.physical_type()).map(|pair| pair.0)
}

/// An error without the wrapping that would print as "External: " or "Parquet error: ".
fn cause(error: ParquetError) -> String {
    match error {
        ParquetError::External(inner) => inner.to_string(),
        ParquetError::General(message) => message,
        other => other.to_string(),
    }
}

/// A metadata file, open for reading.
pub(crate) struct Table {
    path: PathBuf,
    reader: SerializedFileReader<File>,
    pub notes: Notes,
    pub schema: Schema,
}

impl Table {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).at(path)?;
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

    fn describe(reader: &SerializedFileReader<File>) -> Option<(Notes, Schema)> {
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

    pub fn rows(&self) -> impl Iterator<Item = Result<Row>> {
        (0..self.reader.num_row_groups()).flat_map(|group| match self.group(group) {
            Ok(rows) => rows.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        })
    }

    /// The rows at `indices`, which ascend. Only their row groups are read.
    pub fn select(&self, mut indices: &[usize]) -> Result<Vec<Row>> {
        let (mut selected, mut start) = (Vec::new(), 0);
        for (group, size) in self.group_sizes().enumerate() {
            let inside;
            (inside, indices) = indices.split_at(indices.partition_point(|&index| index < start + size));
            if !inside.is_empty() {
                let rows = self.group(group)?;
                selected.extend(inside.iter().map(|index| rows[index - start].clone()));
            }
            start += size;
        }
        Ok(selected)
    }

    fn group_sizes(&self) -> impl Iterator<Item = usize> {
        self.reader.metadata().row_groups().iter().map(|group| group.num_rows() as usize)
    }

    fn group(&self, index: usize) -> Result<Vec<Row>> {
        decode(&self.path, || {
            let group = self.reader.get_row_group(index)?;
            let size = group.metadata().num_rows() as usize;
            let mut columns = Vec::new();
            for column in 0..COLUMNS.len() {
                columns.push(read_strings(group.get_column_reader(column)?, size)?.into_iter());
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
            match Table::open(file.path()).and_then(|table| table.rows().collect::<Result<Vec<_>>>()) {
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
