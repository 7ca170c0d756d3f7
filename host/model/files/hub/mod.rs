//! A Hugging Face hub client that shares its cache with Python's.
//!
//! The first file that is found fixes the commit, and every other is asked for at that commit.

mod cache;
mod client;
mod settings;
#[cfg(test)]
mod tests;
mod transfer;

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ureq::http::Method;

use self::cache::Cache;
use self::client::{Client, Failure, Response, header};
pub use self::settings::Settings;
use self::transfer::Remote;
use crate::{Error, Result};

/// Every model has one of these files.
pub const CONFIGURATIONS: [&str; 3] = ["config.json", "open_clip_config.json", "modules.json"];

/// Whether `name` has the form `model` or `owner/model`.
pub fn is_model_id(name: &str) -> bool {
    name.split('/').count() <= 2 && name.split('/').all(is_plain_name)
}

/// Whether `name` can stand as it is for one part of a path or of a URL.
pub fn is_plain_name(name: &str) -> bool {
    name.starts_with(|first| first != '.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// One model on the hub, at one commit.
pub struct Hub {
    id: String,
    /// A branch, a tag or a commit.
    revision: String,
    commit: OnceLock<String>,
    cache: Cache,
    client: Client,
    /// Whether a download has failed that may well succeed later.
    was_busy: AtomicBool,
}

impl Hub {
    pub fn new(id: &str, revision: Option<&str>, settings: Settings) -> Result<Self> {
        let revision = revision.unwrap_or("main");
        if !revision.split('/').all(is_plain_name) {
            return Err(Error::Invalid(format!(
                "{id}: {revision:?} is not the name of a branch, tag or commit"
            )));
        }
        let Some(root) = &settings.cache else {
            return Err(Error::Invalid(format!("{id}: there is nowhere to cache it; set HF_HOME")));
        };
        let cache = Cache::new(root, id);
        let is_commit = revision.len() == 40 && revision.bytes().all(|digit| digit.is_ascii_hexdigit());
        let commit = if is_commit { Some(revision.to_lowercase()) } else { cache.commit(revision) };
        let commit = commit.map(OnceLock::from).unwrap_or_default();
        Ok(Self {
            id: id.into(),
            revision: revision.into(),
            commit,
            cache,
            client: Client::new(settings),
            was_busy: false.into(),
        })
    }

    /// The model at each commit in the cache, offline.
    pub fn cached_commits(&self) -> impl Iterator<Item = Self> {
        let settings = Settings { offline: true, ..self.client.settings.clone() };
        let at = move |commit: String| Self::new(&self.id, Some(&commit), settings.clone()).ok();
        self.cache.commits().into_iter().filter_map(at)
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn commit(&self) -> Option<&str> {
        self.commit.get().map(String::as_str)
    }

    pub fn was_busy(&self) -> bool {
        self.was_busy.load(Relaxed)
    }

    pub fn cached(&self, name: &str) -> Option<PathBuf> {
        self.cache.file(self.commit()?, name)
    }

    /// Fetches a file into the cache. Returns `None` only if the hub says that there is no such file.
    pub fn download(&self, name: &str) -> Result<Option<PathBuf>> {
        if self.commit().is_some_and(|commit| self.cache.is_known_missing(commit, name)) {
            return Ok(None);
        }
        let fetched = self.fetch(name);
        self.was_busy.fetch_or(matches!(fetched, Err(Failure::Passing { .. })), Relaxed);
        fetched.map_err(|failure| match failure {
            Failure::Passing { cause, .. } | Failure::Lasting(cause) => Error::Unreachable {
                model: self.id.clone(),
                cause: format!("{name} is not in the cache, and {cause}"),
            },
            Failure::Cache(error) => self.cache.error(error),
        })
    }

    fn fetch(&self, name: &str) -> Result<Option<PathBuf>, Failure> {
        if self.client.settings.offline {
            return Err(Failure::Lasting("HF_HUB_OFFLINE is set".into()));
        }
        let Some(remote) = self.describe(name)? else {
            self.commit().inspect(|commit| self.cache.note_missing(commit, name));
            return Ok(None);
        };
        let url = self.url(name);
        let path = self.cache.add(name, &remote, |file| remote.copy(&self.client, &url, name, file))?;
        self.cache.note_commit(&self.revision, &remote.commit).map_err(Failure::Cache)?;
        Ok(Some(path))
    }

    fn describe(&self, name: &str) -> Result<Option<Remote>, Failure> {
        let endpoint = &self.client.settings.endpoint;
        let head = self.head(name)?;
        let commit = header(&head, "x-repo-commit").filter(|commit| is_plain_name(commit));
        if let Some(commit) = commit {
            let own = self.commit.get_or_init(|| commit.into());
            if own != commit {
                return Err(Failure::Lasting(format!("{endpoint} offers commit {commit} instead of {own}")));
            }
        }
        let cause = match (head.status().as_u16(), header(&head, "x-error-code")) {
            (200..=399, _) => match remote(&head, commit) {
                Some(remote) => return Ok(Some(remote)),
                None => format!("{endpoint} does not answer as a hub does"),
            },
            (404, Some("EntryNotFound") | None) if commit.is_some() || self.serves_commit(name)? => {
                return Ok(None);
            }
            (404, Some("RevisionNotFound")) => {
                format!("{endpoint} has no revision {}", self.asked_revision())
            }
            (status @ (401 | 403 | 404), _) => format!(
                "there is no such folder, and {endpoint} has no such model or revision, or wants a valid HF_TOKEN (HTTP {status})"
            ),
            (status, _) => format!("{endpoint} answered HTTP {status}"),
        };
        Err(Failure::Lasting(cause))
    }

    /// A mirror gives the same 404 for a file, a commit or a model that it lacks. It means the file if
    /// the mirror has another of that commit's.
    fn serves_commit(&self, missing: &str) -> Result<bool, Failure> {
        let files = self.commit().map(|commit| self.cache.files(commit)).unwrap_or_default();
        let cached = files.iter().find(|name| name.ends_with(".json") && is_plain_name(name));
        let others = cached.map_or(CONFIGURATIONS.to_vec(), |name| vec![name]);
        for name in others.into_iter().filter(|&name| name != missing) {
            if self.head(name)?.status().as_u16() < 400 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn head(&self, name: &str) -> Result<Response, Failure> {
        self.client.retrying(|_| self.client.request(Method::HEAD, &self.url(name), 0))
    }

    fn asked_revision(&self) -> &str {
        self.commit().unwrap_or(&self.revision)
    }

    fn url(&self, name: &str) -> String {
        let revision = self.asked_revision().replace('/', "%2F");
        format!("{}/{}/resolve/{revision}/{name}", self.client.settings.endpoint, self.id)
    }
}

fn remote(head: &Response, commit: Option<&str>) -> Option<Remote> {
    // A large file is a redirect to its storage, with `x-linked-` headers that describe it.
    let etag = header(head, "x-linked-etag").or_else(|| header(head, "etag"))?;
    let etag = Some(etag.trim_start_matches("W/").trim_matches('"')).filter(|etag| is_plain_name(etag))?;
    let size = header(head, "x-linked-size").or_else(|| header(head, "content-length"))?.parse().ok()?;
    Some(Remote { commit: commit?.into(), etag: etag.into(), size })
}
