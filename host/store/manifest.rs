//! `manifest.json`: what all parts of a store have in common. It is written once and never changes.

use std::fs;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::staging::{Staging, sync_folder};
use super::{At, if_present};
use crate::{Error, Result};

const FILE: &str = "manifest.json";
const FORMAT: &str = "ferroclip-embeddings";
const VERSION: u64 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    format: String,
    version: u64,
    pub model: ModelRecord,
    pub shards: u32,
}

/// Which model made a store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelRecord {
    /// A hub id or an absolute path: where to look for the model.
    pub name: String,
    /// What decides whether a model is the same one.
    pub fingerprint: String,
    /// The length of an embedding.
    pub dimensions: usize,
}

impl Manifest {
    pub fn new(model: ModelRecord, shards: u32) -> Self {
        Self { format: FORMAT.into(), version: VERSION, model, shards }
    }

    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = &folder.join(FILE);
        let Some(bytes) = if_present(fs::read(path)).at(path)? else { return Ok(None) };
        // The version comes first, as a later one may have other fields.
        let json: serde_json::Value = serde_json::from_slice(&bytes).at(path)?;
        if json["format"] != FORMAT {
            return Err(Error::file(path, "not the manifest of a ferroclip store"));
        }
        if json["version"] != VERSION {
            let cause = format!("format version {}, but this ferroclip reads {VERSION}", json["version"]);
            return Err(Error::file(path, cause));
        }
        let manifest: Self = serde_json::from_value(json).at(path)?;
        if !(1..=1 << 20).contains(&manifest.model.dimensions) {
            return Err(Error::file(path, "model.dimensions is out of range"));
        }
        Ok(Some(manifest))
    }

    /// Does nothing if another shard was first.
    pub fn write_unless_present(&self, folder: &Path, staging: &Staging) -> Result<()> {
        let path = &folder.join(FILE);
        let mut file = staging.file()?;
        writeln!(file, "{}", serde_json::to_string_pretty(self).at(path)?).at(path)?;
        file.as_file().sync_all().at(path)?;
        match file.persist_noclobber(path) {
            Err(failed) if !path.exists() => Err(Error::file(path, failed.error)),
            _ => sync_folder(folder),
        }
    }
}
