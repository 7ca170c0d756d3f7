//! `metadata.csv` as programs and spreadsheets save it. The `file_name` cell shows both which line is
//! the header and which character parts the cells, so neither is guessed.

use ::csv::{ReaderBuilder, StringRecord};
use serde_json::{Map, Number, Value};

use super::{Row, is_file_name};
use crate::input::text::is_blank;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// A title, notes or Excel's `sep=;` may come before the header.
const MAX_LINES_ABOVE: usize = 32;
/// The sign that some locales put in place of a hyphen.
const MINUS: char = '\u{2212}';
/// How programs write a number that is missing, or that JSON cannot hold.
const NO_VALUE: [&str; 9] = ["", "NA", "N/A", "#N/A", "NaN", "null", "None", "inf", "-inf"];

pub(super) struct Table<'a> {
    text: &'a str,
    delimiter: u8,
    header: Vec<String>,
    /// The records up to and with the header.
    above: usize,
}

impl<'a> Table<'a> {
    /// `None` if there is no header with a `file_name`.
    pub fn new(text: &'a str) -> Option<Self> {
        let with = |delimiter| {
            let mut start = (1..).zip(records(text, delimiter).take(MAX_LINES_ABOVE));
            let (above, (_, header, _)) =
                start.find(|(_, (_, record, _))| record.iter().any(is_file_name))?;
            Some(Self { text, delimiter, header: cells(&header).map(String::from).collect(), above })
        };
        // The last of equals is taken, and a table of one column should get the comma.
        DELIMITERS.into_iter().rev().filter_map(with).max_by_key(|table| table.header.len())
    }

    pub fn columns(&self) -> Vec<&str> {
        self.header.iter().map(String::as_str).collect()
    }

    pub fn rows(&self, caption_column: Option<&str>) -> impl Iterator<Item = Row> {
        let typed = self.typed_columns(caption_column);
        let names = self.distinct_names();
        let object = move |record: StringRecord| -> Map<String, Value> {
            let value = |(cell, &typed): (&str, &bool)| match cell {
                _ if typed => typed_value(cell).unwrap_or(Value::Null),
                "" => Value::Null,
                _ => cell.replace("\r\n", "\n").into(),
            };
            let values = cells(&record).chain(std::iter::repeat("")).zip(&typed).map(value);
            let named = names.iter().cloned().zip(values);
            named.filter(|(name, _)| !name.is_empty()).collect()
        };
        self.body().map(move |(line, record)| (line, record.map(&object)))
    }

    /// A column holds numbers or booleans only if all its cells do, so `007` and `1,5` stay text.
    fn typed_columns(&self, caption_column: Option<&str>) -> Vec<bool> {
        let is_text = |column: &String| is_file_name(column) || Some(&**column) == caption_column;
        let mut has_text: Vec<bool> = self.header.iter().map(is_text).collect();
        let mut has_values = vec![false; self.header.len()];
        let file_name = self.header.iter().position(|column| is_file_name(column)).unwrap_or_default();
        let names_a_file =
            |record: &StringRecord| cells(record).nth(file_name).is_some_and(|cell| !cell.is_empty());
        for record in self.body().filter_map(|(_, record)| record.ok()).filter(names_a_file) {
            for (column, cell) in cells(&record).enumerate().take(self.header.len()) {
                // Where semicolons part the cells, `1.234` may well be a thousand and more.
                let is_ambiguous = self.delimiter == b';' && has_thousands_point(cell);
                let is_value = !is_ambiguous && typed_value(cell).is_some();
                has_values[column] |= is_value;
                has_text[column] |= !is_value && !NO_VALUE.iter().any(|word| cell.eq_ignore_ascii_case(word));
            }
        }
        has_values.into_iter().zip(has_text).map(|(values, text)| values && !text).collect()
    }

    /// A second `size` becomes `size.1`, as in pandas.
    fn distinct_names(&self) -> Vec<String> {
        let mut seen = std::collections::HashMap::new();
        let distinct =
            |name: &String| match *seen.entry(name.clone()).and_modify(|count| *count += 1).or_insert(0) {
                earlier if earlier == 0 || name.is_empty() => name.clone(),
                earlier => format!("{name}.{earlier}"),
            };
        self.header.iter().map(distinct).collect()
    }

    /// The rows below the header, without empty ones and the headers of files that were joined on.
    fn body(&self) -> impl Iterator<Item = (usize, Result<StringRecord, String>)> {
        let is_data = |record: &StringRecord| {
            cells(record).any(|cell| !cell.is_empty())
                && !cells(record).eq(self.header.iter().map(String::as_str))
        };
        let width = self.header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let rows =
            records(self.text, self.delimiter).skip(self.above).filter(move |(_, record, _)| is_data(record));
        rows.map(move |(line, record, written)| {
            let fault = if record.as_slice().contains(['\n', '\r']) && written.matches('"').count() % 2 == 1 {
                Some("a quote is not closed")
            } else if cells(&record).skip(width).any(|cell| !cell.is_empty()) {
                Some("it has more cells than the header: is a quote missing?")
            } else {
                None
            };
            (line, fault.map_or(Ok(record), |fault| Err(fault.into())))
        })
    }
}

/// Each record with the number of its first line, and as it is written.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (usize, StringRecord, &str)> {
    let mut builder = ReaderBuilder::new();
    let mut reader =
        builder.has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes());
    let line_end = if text.contains('\n') { '\n' } else { '\r' };
    let (mut start, mut line) = (0, 1);
    std::iter::from_fn(move || {
        let mut record = StringRecord::new();
        // Reading text from memory, with rows of any length, has no errors.
        reader.read_record(&mut record).ok().filter(|&more| more)?;
        let end = reader.position().byte() as usize;
        let taken = &text[std::mem::replace(&mut start, end)..end];
        let written = taken.trim_start_matches(['\n', '\r']);
        line += taken.matches(line_end).count();
        Some((line - written.matches(line_end).count(), record, written))
    })
}

fn cells(record: &StringRecord) -> impl Iterator<Item = &str> {
    record.iter().map(|cell| {
        let trimmed = cell.trim_matches(is_blank);
        // In `a.png, "cat"` the space hides the quotes from the reader.
        let unquoted = trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        unquoted.filter(|text| cell.starts_with(' ') && !text.contains('"')).unwrap_or(trimmed)
    })
}

fn has_thousands_point(cell: &str) -> bool {
    let parts = cell.trim_start_matches(['-', MINUS]).split_once('.');
    parts.is_some_and(|(before, after)| before != "0" && before.len() <= 3 && after.len() == 3)
}

fn typed_value(cell: &str) -> Option<Value> {
    let cell = cell.replace(MINUS, "-");
    let boolean = ["false", "true"].into_iter().position(|word| cell.eq_ignore_ascii_case(word));
    // An integer too long for 64 bits is an id, which a float would round.
    let number =
        || cell.parse::<Number>().ok().filter(|number| !number.is_f64() || cell.contains(['.', 'e', 'E']));
    boolean.map(|index| Value::from(index == 1)).or_else(|| number().map(Value::from))
}
