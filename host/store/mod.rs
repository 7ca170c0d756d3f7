//! Embeddings on disk, in clip-retrieval's layout, and exact search over them.
//!
//! A store is a manifest and any number of parts. A part is up to three files that match row for row:
//! image embeddings, text embeddings and metadata. `docs/storage.md` defines the format.
//!
//! [`Writer`] adds parts so that a crash loses only the part in hand, and [`Store`] reads them.
//! Nothing here knows of models or of images: `jobs` brings them together.

mod draft;
mod failures;
mod fields;
mod manifest;
mod mounts;
mod npy;
mod part;
mod row;
mod search;
mod staging;
mod table;
mod writer;

use std::path::{Path, PathBuf};

pub(crate) use failures::FailureList;
pub(crate) use fields::{Fields, parse as parse_fields};
pub use manifest::ModelRecord;
pub(crate) use row::{Location, Row};
pub use writer::Writer;

use crate::error::At;
use crate::{Error, Result};
use manifest::Manifest;

/// A store that exists, open for reading.
#[derive(Clone, Debug)]
pub struct Store {
    folder: PathBuf,
    manifest: Manifest,
}

impl Store {
    /// Opens the store in `folder`, which must hold one.
    pub fn open(folder: &Path) -> Result<Self> {
        folder.read_dir().at(folder)?;
        let cause = "holds no embeddings: make them with `ferroclip index` or `ferroclip embed --out`";
        Self::find(folder)?.ok_or_else(|| Error::file(folder, cause))
    }

    /// Opens the store in `folder`, if there is one.
    pub fn find(folder: &Path) -> Result<Option<Self>> {
        Ok(Manifest::read(folder)?.map(|manifest| Self { folder: folder.into(), manifest }))
    }

    /// The model that made the embeddings.
    pub fn model(&self) -> &ModelRecord {
        &self.manifest.model
    }

    /// Refuses any model but the store's own, since embeddings of two models cannot be compared.
    pub fn check_model(&self, offered: &ModelRecord) -> Result<()> {
        let own = self.model();
        if (&own.fingerprint, own.dimensions) == (&offered.fingerprint, offered.dimensions) {
            return Ok(());
        }
        let cause = if own.name == offered.name {
            format!("made with another model: {} has changed since", own.name)
        } else {
            format!("made with another model: {}, not {}", own.name, offered.name)
        };
        Err(Error::file(&self.folder, cause))
    }
}

/// Turns "not found" into `None`.
fn if_present<T>(result: std::io::Result<T>) -> std::io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
