//! Parquet data sets: Hugging Face's, where an image is a struct of `bytes` and `path`, and img2dataset's,
//! where it is plain bytes. They are read a page at a time.
//!
//! An image's name is its row and its column, as in `17.image`, and a second one in a list is `17.image.1`.

use std::collections::HashSet;
use std::fs::File;
use std::ops::ControlFlow::{self, Continue};

use parquet::basic::{Compression, ConvertedType, Type as Physical};
use parquet::column::reader::ColumnReader;
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::ParquetStatisticsPolicy;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::serialized_reader::ReadOptionsBuilder;
use parquet::record::Row;
use parquet::record::reader::TreeBuilder;
use serde_json::{Map, Value};

use super::Request;
use super::cell::{Image, to_json};
use crate::input::image::Decoder;
use crate::input::source::ahead::Pending;
use crate::input::source::name::IMAGE_EXTENSIONS;
use crate::input::source::record::{Record, caption_column};
use crate::input::source::{Origin, Sample};
use crate::panics;

/// Each value keeps its page in memory, so few are decoded at once.
const ROWS_AT_ONCE: usize = 8;
/// A column holds images if one of this many first values is one.
const VALUES_SNIFFED: usize = 32;
const MAX_CAUSE_CHARS: usize = 200;

pub(super) struct DataSet {
    reader: SerializedFileReader<File>,
    /// The top-level columns that hold images.
    image_columns: Vec<String>,
    /// No cell holds more than one, so their names are known without reading.
    one_a_cell: bool,
    /// The values of img2dataset's `key` column whose images come from the tar beside this file.
    keys_in_tar: HashSet<Vec<u8>>,
}

impl DataSet {
    pub fn open(file: File, keys_in_tar: impl FnOnce() -> Option<HashSet<Vec<u8>>>) -> Result<Self, String> {
        // Statistics hold each row group's least and greatest value, which here are whole images.
        let options = ReadOptionsBuilder::new().with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
        let reader = decode(|| SerializedFileReader::new_with_options(file, options.build()))?;
        let mut data_set =
            Self { reader, image_columns: Vec::new(), one_a_cell: true, keys_in_tar: HashSet::new() };
        let schema = data_set.reader.metadata().file_metadata().schema_descr_ptr();
        let is_binary = |leaf: &usize| {
            let column = schema.column(*leaf);
            column.physical_type() == Physical::BYTE_ARRAY && column.converted_type() == ConvertedType::NONE
        };
        let binary: Vec<usize> = (0..schema.num_columns()).filter(is_binary).collect();
        if !binary.is_empty() {
            data_set.check_compression()?;
        }
        for &leaf in &binary {
            let column = schema.get_column_root(leaf).name();
            let mut image_names = IMAGE_EXTENSIONS.into_iter().chain(["image", "img"]);
            if image_names.any(|name| column.eq_ignore_ascii_case(name))
                || decode(|| data_set.holds_images(leaf))?
            {
                let leaves =
                    binary.iter().filter(|&&leaf| schema.get_column_root(leaf).name() == column).count();
                data_set.one_a_cell &= leaves == 1 && schema.column(leaf).max_rep_level() == 0;
                data_set.image_columns.push(column.into());
            }
        }
        data_set.image_columns.dedup();
        if !data_set.image_columns.is_empty() && data_set.columns().contains(&"key") {
            data_set.keys_in_tar = keys_in_tar().unwrap_or_default();
        }
        Ok(data_set)
    }

    fn check_compression(&self) -> Result<(), String> {
        use Compression::{GZIP, SNAPPY, UNCOMPRESSED, ZSTD};
        let chunks = self.reader.metadata().row_groups().iter().flat_map(|group| group.columns());
        let mut codecs = chunks.map(|chunk| chunk.compression());
        match codecs.find(|codec| !matches!(codec, UNCOMPRESSED | SNAPPY | ZSTD(_) | GZIP(_))) {
            Some(codec) => {
                let codec = codec.to_string();
                let codec = codec.split('(').next().unwrap_or_default();
                Err(format!("compressed with {codec}, and only snappy, zstd and gzip are read"))
            }
            None => Ok(()),
        }
    }

    fn holds_images(&self, leaf: usize) -> ParquetResult<bool> {
        let mut seen = 0;
        for group in 0..self.reader.num_row_groups() {
            let column = self.reader.get_row_group(group)?.get_column_reader(leaf)?;
            let ColumnReader::ByteArrayColumnReader(mut column) = column else { break };
            loop {
                let (mut values, mut definitions, mut repetitions) = (Vec::new(), Vec::new(), Vec::new());
                if column.read_records(1, Some(&mut definitions), Some(&mut repetitions), &mut values)?.0 == 0
                {
                    break;
                }
                seen += values.len();
                // A signature is not enough: among hashes, some start with a BMP's two bytes.
                let found = values.iter().any(|value| Decoder::new(value.data()).is_ok());
                if found || seen >= VALUES_SNIFFED {
                    return Ok(found);
                }
            }
        }
        Ok(false)
    }

    fn columns(&self) -> Vec<&str> {
        self.reader
            .metadata()
            .file_metadata()
            .schema()
            .get_fields()
            .iter()
            .map(|field| field.name())
            .collect()
    }

    /// About how many images there are.
    pub fn images(&self) -> u64 {
        let rows = self.reader.metadata().file_metadata().num_rows().max(0) as u64;
        rows.saturating_mul(self.image_columns.len() as u64)
    }

    pub fn read(&self, file: &Origin, stamp: &str, request: &mut Request) -> ControlFlow<()> {
        if self.image_columns.is_empty() {
            request.left_out.pass_over(file.file.as_os_str().as_encoded_bytes());
            return Continue(());
        }
        let caption_column = match caption_column(&self.columns(), request.caption_column) {
            Ok(column) => column,
            Err(cause) => return request.fail(file, cause),
        };
        let mut rows = Rows { data_set: self, file, stamp, caption_column, request, first_wanted: None };
        let mut start = 0u64;
        for (index, group) in self.reader.metadata().row_groups().iter().enumerate() {
            let end = start.saturating_add(group.num_rows().max(0) as u64);
            rows.read_group(index, start..end)?;
            start = end;
        }
        Continue(())
    }
}

struct Rows<'a, 'b> {
    data_set: &'a DataSet,
    file: &'a Origin,
    stamp: &'a str,
    caption_column: Option<String>,
    request: &'a mut Request<'b>,
    /// The row and image column up to which the request has been asked, which is the first that it wants.
    first_wanted: Option<(u64, usize)>,
}

impl Rows<'_, '_> {
    /// A row group of which nothing is wanted is not read, which makes resuming quick.
    fn read_group(&mut self, index: usize, numbers: std::ops::Range<u64>) -> ControlFlow<()> {
        let DataSet { reader, image_columns, one_a_cell, .. } = self.data_set;
        if *one_a_cell {
            let mut cells =
                numbers.clone().flat_map(|row| (0..image_columns.len()).map(move |column| (row, column)));
            self.first_wanted =
                cells.find(|&(row, column)| (self.request.wanted)(&self.origin(row, column, 0)));
            if self.first_wanted.is_none() {
                return Continue(());
            }
        }
        let mut rows = decode(|| {
            let schema = reader.metadata().file_metadata().schema_descr_ptr();
            TreeBuilder::new().with_batch_size(ROWS_AT_ONCE).as_iter(schema, &*reader.get_row_group(index)?)
        });
        for number in numbers.clone() {
            let row = rows.as_mut().map_err(|cause| cause.clone()).and_then(|rows| {
                decode(|| rows.next().transpose().map(|row| row.map(|row| self.split(row))))
            });
            match row {
                Ok(Some((images, record))) => self.emit(number, images, record)?,
                Ok(None) => break,
                Err(cause) => {
                    return self
                        .request
                        .fail(self.file, format!("rows {number} to {}: {cause}", numbers.end - 1));
                }
            }
        }
        Continue(())
    }

    /// The images of each image column, and the rest.
    fn split(&self, row: Row) -> (Vec<Vec<Image>>, Map<String, Value>) {
        let image_columns = &self.data_set.image_columns;
        let (mut images, mut fields) = (vec![Vec::new(); image_columns.len()], Map::new());
        for (name, cell) in row.into_columns() {
            let images =
                image_columns.iter().position(|column| *column == name).map(|column| &mut images[column]);
            let is_image_column = images.is_some();
            let value = to_json(&cell, images);
            if !(is_image_column && value.is_null()) {
                fields.insert(name, value);
            }
        }
        (images, fields)
    }

    fn emit(&mut self, row: u64, images: Vec<Vec<Image>>, fields: Map<String, Value>) -> ControlFlow<()> {
        if images.iter().all(Vec::is_empty) {
            self.request.left_out.imageless_rows += 1;
            return Continue(());
        }
        let key = fields.get("key").and_then(Value::as_str);
        if key.is_some_and(|key| self.data_set.keys_in_tar.contains(key.as_bytes())) {
            self.request.left_out.rows_in_tars += 1;
            return Continue(());
        }
        let fields = if self.request.described { fields } else { Map::new() };
        let record = Record::new(fields, self.caption_column.as_deref());
        for (column, images) in images.into_iter().enumerate() {
            for (nth, image) in images.into_iter().enumerate() {
                let origin = self.origin(row, column, nth);
                let is_wanted = match self.first_wanted {
                    Some(first) if (row, column) <= first => (row, column) == first,
                    _ => (self.request.wanted)(&origin),
                };
                match image {
                    _ if !is_wanted => {}
                    Err(cause) => self.request.fail(&origin, cause)?,
                    Ok(bytes) => {
                        let [caption, json] =
                            [&record.caption, &record.json].map(|text| text.clone().map(Vec::from));
                        let sample =
                            Sample { origin, bytes: Some(bytes), caption, json, stamp: self.stamp.into() };
                        (self.request.emit)(Pending::Done(Ok(sample)))?;
                    }
                }
            }
        }
        Continue(())
    }

    fn origin(&self, row: u64, column: usize, nth: usize) -> Origin {
        let column = &self.data_set.image_columns[column];
        let name = if nth == 0 { format!("{row}.{column}") } else { format!("{row}.{column}.{nth}") };
        Origin { member: Some(name.into()), ..self.file.clone() }
    }
}

/// Runs the `parquet` crate on a file that may be damaged, on some of which it panics.
fn decode<T>(read: impl FnOnce() -> ParquetResult<T>) -> Result<T, String> {
    let cause = match panics::contain(read) {
        Some(Ok(value)) => return Ok(value),
        Some(Err(error)) => error.to_string(),
        None => "its decoder gave up".into(),
    };
    let cause: String = cause.trim_start_matches("Parquet error: ").chars().take(MAX_CAUSE_CHARS).collect();
    Err(format!("not parquet, or damaged: {cause}"))
}
