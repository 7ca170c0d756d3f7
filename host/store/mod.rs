//! Embeddings on disk, in clip-retrieval's layout, and exact search over them.
//!
//! A store is a manifest and any number of parts. A part is up to three files that match row for row:
//! image embeddings, text embeddings and metadata. `docs/storage.md` defines the format.
//!
//! [`Writer`] adds parts so that a crash loses only the part in hand, and a [`Snapshot`] reads them.
//! Nothing here knows of models or of images: `jobs` brings them together.

mod draft;
mod failures;
mod fields;
mod landmarks;
mod manifest;
mod npy;
mod part;
mod recovery;
mod rewriting;
mod row;
mod search;
mod snapshot;
mod staging;
mod table;
mod writer;

use std::path::{Path, PathBuf};

pub(crate) use failures::FailureList;
pub(crate) use fields::{Fields, parse as parse_fields};
pub(crate) use landmarks::FolderMoves;
pub use manifest::ModelRecord;
pub use row::{Location, Row, Stamp};
pub use search::Match;
pub use snapshot::Snapshot;
pub use table::Detail;
pub use writer::Writer;

use crate::error::At;
use crate::store_layout::PRIVATE_FOLDER;
use crate::{Error, Result};
use manifest::Manifest;

/// A store that exists.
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

    /// The version of the format, which a store keeps for life.
    pub fn version(&self) -> u64 {
        self.manifest.version
    }

    /// The model that made the embeddings.
    pub fn model(&self) -> &ModelRecord {
        &self.manifest.model
    }

    /// Refuses any model but the store's own, since embeddings of two models cannot be compared.
    pub fn check_model(&self, offered: &ModelRecord) -> Result<()> {
        self.model().mismatch(offered).map_or(Ok(()), |cause| Err(Error::file(&self.folder, cause)))
    }
}

/// Turns "not found" into `None`.
fn if_present<T>(result: std::io::Result<T>) -> std::io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
