//! `manifest.json`: what all parts of a store have in common. It is written once and never changes.

use std::fs;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::staging::{Staging, sync_folder};
use super::{At, if_present};
use crate::store_layout::{FORMAT, MANIFEST};
use crate::{Error, Result};

/// The version of a new store. An older one keeps its own, so the release that made it can still use it.
const VERSION: u64 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    format: String,
    pub version: u64,
    pub model: ModelRecord,
    pub shards: u32,
}

/// Which model made a store, and whatever else decides its embeddings. A field that this release does
/// not know could be such a thing, so it is refused.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelRecord {
    /// A hub id or an absolute path: where to look for the model.
    pub name: String,
    /// The commit on the hub at which to look.
    pub revision: Option<String>,
    /// What decides whether a model is the same one.
    pub fingerprint: String,
    /// The length of an embedding.
    pub dimensions: usize,
    /// The number format in which the model ran, if that is narrower than 16 bits.
    pub precision: Option<String>,
    /// The most patches of an image, for a model that leaves the choice.
    pub patches: Option<u32>,
}

impl ModelRecord {
    /// Why the embeddings of `offered` cannot be compared with this model's, if they cannot.
    pub(super) fn mismatch(&self, offered: &Self) -> Option<String> {
        fn differs<T: PartialEq + ToString>(
            what: &str,
            own: &Option<T>,
            other: &Option<T>,
        ) -> Option<String> {
            let [from, to] =
                [own, other].map(|value| value.as_ref().map_or("the default".into(), T::to_string));
            (own != other).then(|| format!("made with another {what}: {from}, not {to}"))
        }
        if (&self.fingerprint, self.dimensions) == (&offered.fingerprint, offered.dimensions) {
            return differs("precision", &self.precision, &offered.precision)
                .or_else(|| differs("number of patches", &self.patches, &offered.patches));
        }
        let name = &self.name;
        let which = match (&self.revision, &offered.revision) {
            _ if *name != offered.name => format!("{name}, not {}", offered.name),
            (Some(own), Some(other)) if own != other => format!("{name} at revision {own}, not {other}"),
            _ => format!("{name} has changed since"),
        };
        Some(format!("made with another model: {which}"))
    }
}

impl Manifest {
    pub fn new(model: ModelRecord, shards: u32) -> Self {
        Self { format: FORMAT.into(), version: VERSION, model, shards }
    }

    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = &folder.join(MANIFEST);
        let Some(bytes) = if_present(fs::read(path)).at(path)? else { return Ok(None) };
        // The version comes first, as a later one may have other fields.
        let json: serde_json::Value = serde_json::from_slice(&bytes).at(path)?;
        if json["format"] != FORMAT {
            return Err(Error::file(path, "not the manifest of a ferroclip store"));
        }
        if !json["version"].as_u64().is_some_and(|version| (1..=VERSION).contains(&version)) {
            let cause =
                format!("format version {}, but this ferroclip reads 1 to {VERSION}", json["version"]);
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
        let path = &folder.join(MANIFEST);
        let mut file = staging.file()?;
        writeln!(file, "{}", serde_json::to_string_pretty(self).at(path)?).at(path)?;
        file.as_file().sync_all().at(path)?;
        match file.persist_noclobber(path) {
            Err(failed) if !path.exists() => Err(Error::file(path, failed.error)),
            _ => sync_folder(folder),
        }
    }
}
