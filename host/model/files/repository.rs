//! A model's files, in a folder or on the hub.

use std::path::{Path, PathBuf};

use super::hub::{self, Hub, Settings};
use crate::{Error, Result};

/// Where a model's files are.
pub struct Repository(Source);

enum Source {
    Folder(PathBuf),
    Hub(Box<Hub>),
}

impl Repository {
    /// Takes `model` as a folder if there is one of that name, and otherwise as a Hugging Face id.
    pub fn open(model: impl AsRef<Path>) -> Result<Self> {
        Self::at(model.as_ref(), None)
    }

    /// As [`Repository::open`], at a branch, tag or commit of the hub.
    pub(crate) fn at(model: &Path, revision: Option<&str>) -> Result<Self> {
        match model.to_str().filter(|name| hub::is_model_id(name)) {
            _ if model.is_dir() && revision.is_some() => {
                Err(Error::file(model, "a folder has no revisions; only a Hugging Face id has"))
            }
            _ if model.is_dir() => Ok(Self(Source::Folder(model.into()))),
            _ if model.exists() => {
                Err(Error::file(model, "a model is a folder with a config.json, not a file"))
            }
            Some(id) => Ok(Self(Source::Hub(Hub::new(id, revision, Settings::of_process())?.into()))),
            None => Err(Error::file(model, "no such folder, and not a Hugging Face id")),
        }
    }

    /// A hub model in this cache, with the hub out of reach.
    #[cfg(test)]
    pub(crate) fn in_cache(id: &str, cache: &Path) -> Self {
        let settings = Settings { cache: Some(cache.into()), offline: true, ..Settings::read(|_| None) };
        Self(Source::Hub(Hub::new(id, None, settings).unwrap().into()))
    }

    /// The model at each of its commits in the cache, with the hub out of reach. A folder has none.
    pub(crate) fn cached_commits(&self) -> Vec<Self> {
        match &self.0 {
            Source::Folder(_) => Vec::new(),
            Source::Hub(hub) => hub.cached_commits().map(|hub| Self(Source::Hub(hub.into()))).collect(),
        }
    }

    /// The hub's commit that the files are of, once one of them has been found. A folder has none.
    pub(crate) fn commit(&self) -> Option<&str> {
        match &self.0 {
            Source::Folder(_) => None,
            Source::Hub(hub) => hub.commit(),
        }
    }

    /// The hub id or the canonical folder.
    pub fn name(&self) -> String {
        match &self.0 {
            Source::Folder(folder) => folder.canonicalize().as_ref().unwrap_or(folder).display().to_string(),
            Source::Hub(hub) => hub.id().into(),
        }
    }

    /// The path of a file, which is downloaded if need be.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        self.first_of(&[name])
    }

    /// As [`Repository::file`], for a file that a model need not have. Not knowing is an error.
    pub(crate) fn optional(&self, name: &str) -> Result<Option<PathBuf>> {
        match (self.local(name), &self.0) {
            (None, Source::Hub(hub)) => hub.download(name),
            (path, _) => Ok(path),
        }
    }

    /// One of several files that would each do: the first that is on this machine, or else the first
    /// that can be downloaded.
    pub(crate) fn first_of(&self, names: &[&str]) -> Result<PathBuf> {
        if let Some(path) = names.iter().find_map(|name| self.local(name)) {
            return Ok(path);
        }
        let missing = format!("has no {}", names.join(" or "));
        match &self.0 {
            Source::Folder(folder) => Err(Error::file(folder, missing)),
            Source::Hub(hub) => names
                .iter()
                .find_map(|name| hub.download(name).transpose())
                .unwrap_or_else(|| Err(Error::file(hub.id(), missing))),
        }
    }

    /// The path of a file, if it is on this machine.
    pub(crate) fn local(&self, name: &str) -> Option<PathBuf> {
        match &self.0 {
            Source::Folder(folder) => Some(folder.join(name)).filter(|path| path.exists()),
            Source::Hub(hub) => hub.cached(name),
        }
    }
}
