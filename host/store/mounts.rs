//! `.ferroclip/mounts.json`: the folders that were on another disk than their parent when last seen.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use super::row::{decode, encode};
use super::staging::publish;
use super::writer::PRIVATE_FOLDER;
use super::{At, Writer, if_present};
use crate::Result;

impl Writer {
    fn mounts_file(&self) -> PathBuf {
        self.store.folder.join(PRIVATE_FOLDER).join("mounts.json")
    }

    pub(crate) fn mounts(&self) -> Result<BTreeSet<PathBuf>> {
        let path = &self.mounts_file();
        let Some(bytes) = if_present(fs::read(path)).at(path)? else { return Ok(BTreeSet::new()) };
        Ok(serde_json::from_slice::<Vec<String>>(&bytes)
            .at(path)?
            .iter()
            .map(|mount| decode(mount))
            .collect())
    }

    pub(crate) fn set_mounts(&self, mounts: &BTreeSet<PathBuf>) -> Result<()> {
        let (path, file) = (self.mounts_file(), self.staging.file()?);
        serde_json::to_writer(&file, &Vec::from_iter(mounts.iter().map(|mount| encode(mount)))).at(&path)?;
        publish(vec![(file, path)])
    }
}
