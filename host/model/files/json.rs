//! JSON configuration files, with errors that name the file and the field.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Error, Result};

/// Larger than any size in a real model, and small enough that products of a few cannot overflow.
const LARGEST_SIZE: usize = 1 << 20;

/// A text file's contents, without the byte order mark that some editors add.
pub fn read_text(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).map_err(|error| Error::file(path, error))?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

/// An object in a JSON file. A field that is `null` counts as left out.
#[derive(Clone, Default)]
pub struct Object {
    path: PathBuf,
    /// The fields that lead here, each followed by a dot.
    prefix: String,
    fields: Map<String, Value>,
}

impl Object {
    pub fn read(path: &Path) -> Result<Self> {
        let fields = serde_json::from_str(&read_text(path)?)
            .map_err(|error| Error::file(path, format!("not a JSON object: {error}")))?;
        Ok(Self { path: path.into(), prefix: String::new(), fields })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.keys().map(String::as_str).filter(|name| self.has(name))
    }

    pub fn has(&self, name: &str) -> bool {
        self.value(name).is_some()
    }

    pub fn is_null(&self, name: &str) -> bool {
        self.fields.get(name).is_some_and(Value::is_null)
    }

    pub fn value(&self, name: &str) -> Option<&Value> {
        self.fields.get(name).filter(|value| !value.is_null())
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.value(name).map(T::deserialize).transpose().map_err(|error| self.error(name, error))
    }

    pub fn get_or<T: DeserializeOwned>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.get(name)?.unwrap_or(default))
    }

    /// A switch. Unlike any other field, one that is `null` is off, as Python's `None` is.
    pub fn switch_or(&self, name: &str, default: bool) -> Result<bool> {
        self.get_or(name, default && !self.is_null(name))
    }

    /// Fails if a field is there.
    pub fn refuse(&self, name: &str, cause: &str) -> Result<()> {
        if self.has(name) { Err(self.error(name, cause)) } else { Ok(()) }
    }

    /// Fails if a field is there with any but the one value that is supported.
    pub fn require(&self, name: &str, supported: impl Into<Value>) -> Result<()> {
        let supported = supported.into();
        match self.value(name).filter(|&value| *value != supported) {
            Some(value) => Err(self.error(name, format!("{value} is not supported, only {supported}"))),
            None => Ok(()),
        }
    }

    /// Fails if any field but these is there, unless it is a switch that is off.
    pub fn refuse_others(&self, known: &[&str]) -> Result<()> {
        let mut others = self.names().filter(|name| !known.contains(name));
        match others.find(|&name| self.fields[name] != false) {
            Some(name) => Err(self.error(name, "is not supported")),
            None => Ok(()),
        }
    }

    /// A count or a length, which cannot be zero.
    pub fn size_or(&self, name: &str, default: usize) -> Result<usize> {
        match self.get_or(name, default)? {
            size @ 1..=LARGEST_SIZE => Ok(size),
            size => Err(self.error(name, format!("{size} is not between 1 and {LARGEST_SIZE}"))),
        }
    }

    /// A number for each of red, green and blue, or one for all three.
    pub fn channels_or(&self, name: &str, default: [f64; 3]) -> Result<[f64; 3]> {
        match self.value(name).and_then(Value::as_f64) {
            Some(value) => Ok([value; 3]),
            None => self.get_or(name, default),
        }
    }

    /// The object in a field, or an empty one.
    pub fn object(&self, name: &str) -> Result<Self> {
        let fields = self.get(name)?.unwrap_or_default();
        Ok(Self { path: self.path.clone(), prefix: format!("{}{name}.", self.prefix), fields })
    }

    pub fn error(&self, name: &str, cause: impl Display) -> Error {
        Error::file(&self.path, format!("{}{name}: {cause}", self.prefix))
    }

    pub fn to_value(&self) -> Value {
        Value::Object(self.fields.clone())
    }
}
