//! What a writer remembers of the input's folders from one run to the next, in `.ferroclip/`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::row::{decode, encode};
use super::staging::publish;
use super::{At, PRIVATE_FOLDER, Writer, if_present};
use crate::Result;

const MOUNTS: &str = "mounts.json";
const MOVES: &str = "moves.json";

/// The new path of each folder that has moved, by its old one.
pub(crate) type FolderMoves = BTreeMap<PathBuf, PathBuf>;

impl Writer {
    /// The folders that were on another disk than their parent.
    pub(crate) fn mounts(&self) -> Result<BTreeSet<PathBuf>> {
        Ok(self.recall::<Vec<String>>(MOUNTS)?.iter().map(|mount| decode(mount)).collect())
    }

    pub(crate) fn set_mounts(&self, mounts: &BTreeSet<PathBuf>) -> Result<()> {
        self.remember(MOUNTS, Vec::from_iter(mounts.iter().map(|mount| encode(mount))))
    }

    /// The folders that have moved, and below whose old paths there are still rows.
    pub(crate) fn folder_moves(&self) -> Result<FolderMoves> {
        let moves = self.recall::<BTreeMap<String, String>>(MOVES)?;
        Ok(moves.iter().map(|(old, new)| (decode(old), decode(new))).collect())
    }

    pub(crate) fn set_folder_moves(&self, moves: &FolderMoves) -> Result<()> {
        self.remember(MOVES, BTreeMap::from_iter(moves.iter().map(|(old, new)| (encode(old), encode(new)))))
    }

    fn recall<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let path = &self.store.folder.join(PRIVATE_FOLDER).join(name);
        let bytes = if_present(fs::read(path)).at(path)?;
        bytes.map_or(Ok(T::default()), |bytes| serde_json::from_slice(&bytes).at(path))
    }

    /// Writes nothing if nothing has changed.
    fn remember<T: Serialize + DeserializeOwned + Default + PartialEq>(
        &self,
        name: &str,
        value: T,
    ) -> Result<()> {
        if self.recall::<T>(name)? == value {
            return Ok(());
        }
        let (path, file) = (self.store.folder.join(PRIVATE_FOLDER).join(name), self.staging.file()?);
        serde_json::to_writer(&file, &value).at(&path)?;
        publish(vec![(file, path)])
    }
}
