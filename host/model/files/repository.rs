//! A model's files, in a folder or on the hub.

use std::path::{Path, PathBuf};

use super::hub::{self, Hub, Settings};
use crate::{Error, Result};

const HUB_SCHEME: &str = "hf-hub:";
const FOLDER_SCHEME: &str = "local-dir:";

/// Where a model's files are.
pub struct Repository {
    source: Source,
    /// How open_clip names the kind of source, if the user did so too, and otherwise nothing.
    scheme: &'static str,
    /// Where in the source the files are: nothing, or a name and a slash.
    inside: String,
}

enum Source {
    Folder(PathBuf),
    Hub(Box<Hub>),
}

impl Repository {
    /// Takes `model` as a folder if there is one of that name, and otherwise as a Hugging Face id.
    /// `local-dir:` or `hf-hub:` in front of it says which it is, as in open_clip.
    pub fn open(model: impl AsRef<Path>) -> Result<Self> {
        Self::at(model.as_ref(), None)
    }

    /// As [`Repository::open`], at a branch, tag or commit of the hub.
    pub(crate) fn at(model: &Path, revision: Option<&str>) -> Result<Self> {
        let named = [HUB_SCHEME, FOLDER_SCHEME].into_iter().find_map(|scheme| {
            let rest = model.to_str()?.strip_prefix(scheme).filter(|_| !model.exists())?;
            Some((scheme, Path::new(rest)))
        });
        let (scheme, name) = named.unwrap_or(("", model));
        let id = name.to_str().filter(|id| scheme != FOLDER_SCHEME && hub::is_model_id(id));
        let refuse = |cause| Err(Error::file(model, cause));
        let source = match (scheme != HUB_SCHEME && name.exists(), id) {
            (true, _) if !name.is_dir() => {
                return refuse("a model is a folder with a config.json, not a file");
            }
            (true, _) if revision.is_some() => {
                return refuse("a folder has no revisions; only a Hugging Face id has");
            }
            (true, _) => Source::Folder(name.into()),
            (false, Some(id)) => Source::Hub(Hub::new(id, revision, Settings::of_process())?.into()),
            (false, None) if scheme == HUB_SCHEME => return refuse("not a Hugging Face id"),
            (false, None) if scheme == FOLDER_SCHEME => return refuse("no such folder"),
            (false, None) => return refuse("no such folder, and not a Hugging Face id"),
        };
        Ok(Self { source, scheme, inside: String::new() })
    }

    fn on_hub(hub: Hub) -> Self {
        Self { source: Source::Hub(hub.into()), scheme: "", inside: String::new() }
    }

    /// Whether it was named as open_clip names a model.
    pub(crate) fn has_scheme(&self) -> bool {
        !self.scheme.is_empty()
    }

    /// Takes files from this folder of the repository from now on. Its name must be plain.
    pub(crate) fn enter(&mut self, folder: &str) {
        self.inside = format!("{folder}/");
    }

    /// A hub model in this cache, with the hub out of reach.
    #[cfg(test)]
    pub(crate) fn in_cache(id: &str, cache: &Path) -> Self {
        let settings = Settings { cache: Some(cache.into()), offline: true, ..Settings::read(|_| None) };
        Self::on_hub(Hub::new(id, None, settings).unwrap())
    }

    /// The model at each of its commits in the cache, with the hub out of reach. A folder has none.
    pub(crate) fn cached_commits(&self) -> Vec<Self> {
        match &self.source {
            Source::Folder(_) => Vec::new(),
            Source::Hub(hub) => hub.cached_commits().map(Self::on_hub).collect(),
        }
    }

    /// The hub's commit that the files are of, once one of them has been found. A folder has none.
    pub(crate) fn commit(&self) -> Option<&str> {
        match &self.source {
            Source::Folder(_) => None,
            Source::Hub(hub) => hub.commit(),
        }
    }

    /// The hub id or the canonical folder, after its scheme if it was given one.
    pub fn name(&self) -> String {
        let name = match &self.source {
            Source::Folder(folder) => folder.canonicalize().as_ref().unwrap_or(folder).display().to_string(),
            Source::Hub(hub) => hub.id().into(),
        };
        format!("{}{name}", self.scheme)
    }

    /// The path of a file, which is downloaded if need be.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        self.first_of(&[name])
    }

    /// As [`Repository::file`], for a file that a model need not have. Not knowing is an error.
    pub(crate) fn optional(&self, name: &str) -> Result<Option<PathBuf>> {
        match (self.local(name), &self.source) {
            (None, Source::Hub(hub)) => hub.download(&self.path_of(name)),
            (path, _) => Ok(path),
        }
    }

    /// Whether the hub failed in a way that passes. Then it is better to ask again than to guess from the cache.
    pub(crate) fn was_busy(&self) -> bool {
        matches!(&self.source, Source::Hub(hub) if hub.was_busy())
    }

    /// One of several files that would each do: the first that is on this machine, or else the first
    /// that can be downloaded.
    pub(crate) fn first_of(&self, names: &[&str]) -> Result<PathBuf> {
        if let Some(path) = names.iter().find_map(|name| self.local(name)) {
            return Ok(path);
        }
        let missing = format!("has no {}", self.path_of(&names.join(" or ")));
        match &self.source {
            Source::Folder(folder) => Err(Error::file(folder, missing)),
            Source::Hub(hub) => names
                .iter()
                .find_map(|name| hub.download(&self.path_of(name)).transpose())
                .unwrap_or_else(|| Err(Error::file(hub.id(), missing))),
        }
    }

    /// The path of a file, if it is on this machine.
    pub(crate) fn local(&self, name: &str) -> Option<PathBuf> {
        match &self.source {
            Source::Folder(folder) => Some(folder.join(self.path_of(name))).filter(|path| path.exists()),
            Source::Hub(hub) => hub.cached(&self.path_of(name)),
        }
    }

    fn path_of(&self, name: &str) -> String {
        format!("{}{name}", self.inside)
    }
}
