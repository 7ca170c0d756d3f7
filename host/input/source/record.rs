//! A row of a table that describes an image: one column is its caption, and the rest are its fields.

use serde_json::{Map, Value};

const CAPTION_COLUMNS: [&str; 3] = ["caption", "text", "txt"];

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Record {
    pub caption: Option<String>,
    /// A JSON object that is not empty.
    pub json: Option<String>,
}

impl Record {
    /// Of a list of captions the first is taken, and the list stays a field.
    pub fn new(mut fields: Map<String, Value>, caption_column: Option<&str>) -> Self {
        let cell = caption_column.and_then(|column| fields.get(column));
        let caption = match cell {
            Some(Value::Array(captions)) => captions.first().and_then(Value::as_str).map(String::from),
            Some(Value::Object(_)) | None => None,
            Some(_) => caption_column.and_then(|column| fields.remove(column)).and_then(text),
        };
        Self { caption, json: (!fields.is_empty()).then(|| Value::Object(fields).to_string()) }
    }

    pub fn bytes(&self) -> u64 {
        [&self.caption, &self.json].into_iter().flatten().map(|text| text.len() as u64).sum()
    }
}

fn text(cell: Value) -> Option<String> {
    match cell {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    }
}

/// Which of `columns` holds captions, in any letter case. One that the user has `chosen` must be there.
pub(super) fn caption_column(columns: &[&str], chosen: Option<&str>) -> Result<Option<String>, String> {
    let find = |name: &str| {
        let exact = columns.iter().find(|column| **column == name);
        exact
            .or_else(|| columns.iter().find(|column| column.eq_ignore_ascii_case(name)))
            .map(|name| name.to_string())
    };
    let Some(chosen) = chosen else { return Ok(CAPTION_COLUMNS.into_iter().find_map(find)) };
    let missing =
        || format!("no column is named {chosen}, as --caption-column says, but only {}", columns.join(", "));
    find(chosen).ok_or_else(missing).map(Some)
}
