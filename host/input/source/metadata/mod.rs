//! A folder's `metadata.jsonl` or `metadata.csv`, as Hugging Face's `imagefolder` has it: a row for
//! each image, which its `file_name` names by a path from that folder.

mod csv;

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::record::{Record, caption_column};
use super::{name, read_limited};
use crate::input::text::{decode_text, is_blank};
use crate::{memory, python_json};

const FILE_NAMES: [&str; 2] = ["metadata.csv", "metadata.jsonl"];
/// The rows may come in any order, so all are held in memory.
const MAX_BYTES: usize = 1 << 30;
/// About how much more memory than its file a table of short rows takes, and as much again for the job.
const MEMORY_PER_BYTE: usize = 16;

/// A line's number, with its cells or what is wrong with it.
type Row = (usize, Result<Map<String, Value>, String>);

pub(super) struct Metadata {
    folder: PathBuf,
    /// By the image's path from `folder`, each with whether that image has been met.
    records: HashMap<Vec<u8>, (Arc<Record>, bool)>,
    /// The first row that cannot be used, and how many such rows there are.
    faults: Option<(String, usize)>,
}

impl Metadata {
    /// `None` for a file of that name that is about something else: one with no `file_name` column.
    pub fn read(path: &Path, chosen_column: Option<&str>) -> Result<Option<Self>, String> {
        let read = || {
            let file = File::open(path)?;
            read_limited(
                &file,
                file.metadata()?.len(),
                MAX_BYTES.min(memory::limit() / MEMORY_PER_BYTE) as u64,
            )
        };
        let text = decode_text(&read().map_err(|error| error.to_string())?)?;
        let folder = path.parent().unwrap_or(path).into();
        let mut metadata = Self { folder, records: HashMap::new(), faults: None };

        if name::has_extension(path.as_os_str().as_bytes(), "csv") {
            let Some(table) = csv::Table::new(&text) else { return Ok(None) };
            let caption = caption_column(&table.columns(), chosen_column)?;
            table.rows(caption.as_deref()).for_each(|row| metadata.add(row, caption.as_deref()));
        } else {
            // A line need not have every key.
            let keys = json_lines(&text).filter_map(|row| row.1.ok()).flatten().map(|(key, _)| key);
            let mut columns = BTreeSet::new();
            columns.extend(keys);
            let columns: Vec<&str> = columns.iter().map(String::as_str).collect();
            let is_all_broken = columns.is_empty() && text.contains("file_name");
            if !columns.iter().any(|column| is_file_name(column)) && !is_all_broken {
                return Ok(None);
            }
            let caption = if columns.is_empty() { None } else { caption_column(&columns, chosen_column)? };
            json_lines(&text).for_each(|row| metadata.add(row, caption.as_deref()));
        }
        Ok(Some(metadata))
    }

    fn add(&mut self, (line, cells): Row, caption_column: Option<&str>) {
        if let Err(fault) = cells.and_then(|cells| self.insert(cells, caption_column)) {
            self.faults.get_or_insert_with(|| (format!("line {line}: {fault}"), 0)).1 += 1;
        }
    }

    fn insert(&mut self, mut cells: Map<String, Value>, caption_column: Option<&str>) -> Result<(), String> {
        let column = cells.keys().find(|column| is_file_name(column)).cloned();
        let Some(Value::String(file_name)) = column.and_then(|column| cells.remove(&column)) else {
            return Err("it has no file_name".into());
        };
        let path = PathBuf::from(file_name.trim_matches(is_blank).replace('\\', "/"));
        let below = path.strip_prefix(&self.folder).unwrap_or(&path);
        let record = Record::new(cells, caption_column);
        match self.records.entry(name::normalize(below.as_os_str().as_bytes())) {
            Entry::Vacant(entry) => _ = entry.insert((Arc::new(record), false)),
            Entry::Occupied(entry) if *entry.get().0 == record => {}
            Entry::Occupied(_) => return Err(format!("an earlier line describes {file_name} too")),
        }
        Ok(())
    }

    /// The record of `image`, an absolute path.
    pub fn record(&mut self, image: &Path) -> Option<Arc<Record>> {
        let (record, met) =
            self.records.get_mut(image.strip_prefix(&self.folder).ok()?.as_os_str().as_bytes())?;
        *met = true;
        Some(Arc::clone(record))
    }

    /// What is wrong with the rows that were not taken. The others are used all the same.
    pub fn fault(&self) -> Option<String> {
        self.faults.as_ref().map(|(first, count)| match count {
            1 => first.clone(),
            _ => format!("{first}; {count} lines are left out in all"),
        })
    }

    /// How many rows name an image that has not been met.
    pub fn unmatched(&self) -> u64 {
        self.records.values().filter(|(_, met)| !met).count() as u64
    }
}

pub(super) fn is_metadata(file_name: &[u8]) -> bool {
    FILE_NAMES.iter().any(|known| file_name.eq_ignore_ascii_case(known.as_bytes()))
}

/// The names of a folder's metadata files, in whatever case they were saved.
pub(super) fn names_in(folder: &Path) -> Vec<OsString> {
    let mut names = match folder.read_dir() {
        Ok(entries) => Vec::from_iter(
            entries.flatten().map(|entry| entry.file_name()).filter(|name| is_metadata(name.as_bytes())),
        ),
        // A folder that cannot be listed may still let its files be read.
        Err(_) => FILE_NAMES.map(OsString::from).into(),
    };
    names.retain(|name| folder.join(name).is_file());
    names.sort();
    names
}

/// `file_name`, also as people type it: `File name`, `filename`.
fn is_file_name(column: &str) -> bool {
    let letters = column.chars().filter(|letter| letter.is_alphanumeric());
    letters.map(|letter| letter.to_ascii_lowercase()).eq("filename".chars())
}

fn json_lines(text: &str) -> impl Iterator<Item = Row> {
    let lines = text.lines().flat_map(|line| line.split('\r')).map(|line| line.trim_matches(is_blank));
    let parse = |line| match python_json::parse(line) {
        Ok(Value::Object(cells)) => Ok(cells),
        Ok(_) => Err("not a JSON object".into()),
        Err(error) => Err(format!("not JSON: {error}").replace(" at line 1 column ", " at column ")),
    };
    (1..).zip(lines).filter(|(_, line)| !line.is_empty()).map(move |(number, line)| (number, parse(line)))
}
