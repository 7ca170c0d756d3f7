//! A Hugging Face hub client that shares its cache with Python's.

mod cache;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use self::cache::Cache;
use crate::{Error, Result};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const MOST_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a server may stay silent, unless `HF_HUB_DOWNLOAD_TIMEOUT` says otherwise.
const READ_TIMEOUT_SECONDS: u32 = 60;

/// Whether `name` has the form `model` or `owner/model`.
pub fn is_model_id(name: &str) -> bool {
    name.split('/').count() <= 2 && name.split('/').all(is_plain_name)
}

/// Whether `name` can stand as it is for one part of a path or of a URL.
pub fn is_plain_name(name: &str) -> bool {
    name.starts_with(|first| first != '.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// One model on the hub.
pub struct Hub {
    id: String,
    endpoint: String,
    token: Option<String>,
    offline: bool,
    cache: Cache,
    agent: Agent,
}

/// The end of a chain of redirects, with what the hub said of the file on the way.
struct Reply {
    response: Response<Body>,
    commit: Option<String>,
    etag: Option<String>,
    size: Option<u64>,
}

impl Hub {
    /// Takes its settings from the variables that `environment` looks up.
    pub fn new(id: &str, environment: impl Fn(&str) -> Option<OsString>) -> Result<Self> {
        let path = |name: &str| environment(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let text = |name: &str| path(name).map(|value| value.to_string_lossy().trim().to_owned());
        let folder = |name: &str| {
            let folder = path(name)?;
            Some(
                folder
                    .strip_prefix("~")
                    .ok()
                    .and_then(|rest| Some(path("HOME")?.join(rest)))
                    .unwrap_or(folder),
            )
        };

        let caches = folder("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
        let home = folder("HF_HOME").or(caches.map(|caches| caches.join("huggingface")));
        let cache = folder("HF_HUB_CACHE")
            .or_else(|| folder("HUGGINGFACE_HUB_CACHE"))
            .or_else(|| Some(home.as_ref()?.join("hub")))
            .ok_or_else(|| Error::Invalid(format!("{id}: there is nowhere to cache it; set HF_HOME")))?;
        let token = text("HF_TOKEN").or_else(|| {
            let file = folder("HF_TOKEN_PATH").or_else(|| Some(home?.join("token")))?;
            Some(std::fs::read_to_string(file).ok()?.trim().to_owned())
        });
        let is_on = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
        let timeout = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
        Ok(Self {
            id: id.into(),
            endpoint: text("HF_ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT).trim_end_matches('/').into(),
            token: token.filter(|token| !token.is_empty()),
            offline: text("HF_HUB_OFFLINE").or_else(|| text("TRANSFORMERS_OFFLINE")).is_some_and(is_on),
            cache: Cache::new(&cache, id),
            agent: agent(Duration::from_secs(timeout.unwrap_or(READ_TIMEOUT_SECONDS).into())),
        })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn cached(&self, name: &str) -> Option<PathBuf> {
        self.cache.file(name)
    }

    /// Fetches a file into the cache, from the commit that the cached files are of. Returns `None` if
    /// the model has no such file.
    pub fn download(&self, name: &str) -> Result<Option<PathBuf>> {
        if self.cache.is_known_missing(name) {
            return Ok(None);
        }
        if self.offline {
            return Err(self.unreachable(name, "HF_HUB_OFFLINE is set"));
        }
        let pinned = self.cache.commit();
        let url =
            format!("{}/{}/resolve/{}/{name}", self.endpoint, self.id, pinned.as_deref().unwrap_or("main"));
        let Reply { response, commit, etag, size } =
            self.get(url).map_err(|cause| self.unreachable(name, cause))?;
        let commit = pinned.or(commit);
        match (response.status().as_u16(), commit, etag) {
            (200, Some(commit), Some(etag)) => {
                let body = response.into_body().into_reader();
                self.cache.add(name, &commit, &etag, |file| self.copy(name, body, size, file)).map(Some)
            }
            (200, ..) => {
                Err(self.unreachable(name, format!("{} does not answer as a hub does", self.endpoint)))
            }
            (404, Some(commit), _)
                if header(&response, "x-error-code").is_none_or(|code| code == "EntryNotFound") =>
            {
                self.cache.note_missing(name, &commit);
                Ok(None)
            }
            (status @ (401 | 403 | 404), ..) => Err(Error::Unreachable {
                model: self.id.clone(),
                cause: format!(
                    "no such folder, and {} has no such model, or it needs a valid HF_TOKEN (HTTP {status} for {name})",
                    self.endpoint
                ),
            }),
            (status, ..) => Err(self.unreachable(name, format!("{} answered HTTP {status}", self.endpoint))),
        }
    }

    /// Follows redirects here, not in the agent: a large file's commit and hash come with the redirect
    /// to its storage, and the token must not go there.
    fn get(&self, mut url: String) -> Result<Reply, String> {
        let hub =
            origin(&self.endpoint).ok_or_else(|| format!("HF_ENDPOINT {:?} is not a URL", self.endpoint))?;
        let (mut commit, mut linked_etag, mut linked_size) = (None, None, None);
        for _ in 0..=MOST_REDIRECTS {
            let server =
                origin(&url).ok_or_else(|| format!("{hub} redirects to something that is not a URL"))?;
            let mut request = self.agent.get(&url);
            if let Some(token) = self.token.as_ref().filter(|_| server == hub) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            let response = request.call().map_err(|error| format!("{server} cannot be reached: {error}"))?;
            commit = commit.or_else(|| header(&response, "x-repo-commit"));
            linked_etag = linked_etag.or_else(|| header(&response, "x-linked-etag"));
            linked_size = linked_size.or_else(|| header(&response, "x-linked-size"));
            url = match header(&response, "location").filter(|_| response.status().is_redirection()) {
                Some(path) if path.starts_with('/') => server + &path,
                Some(url) => url,
                None => {
                    let etag = linked_etag.or_else(|| header(&response, "etag"));
                    let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"').to_owned());
                    let size = linked_size.or_else(|| header(&response, "content-length"));
                    let chunked = header(&response, "transfer-encoding").is_some();
                    if response.status().is_success() && size.is_none() && !chunked {
                        return Err(format!(
                            "{server} gives no length, so a cut-off file would pass for whole"
                        ));
                    }
                    return Ok(Reply {
                        response,
                        commit: commit.filter(|commit| is_plain_name(commit)),
                        etag: etag.filter(|etag| is_plain_name(etag)),
                        size: size.and_then(|size| size.parse().ok()),
                    });
                }
            };
        }
        Err(format!("{hub} redirects too many times"))
    }

    fn copy(&self, name: &str, mut body: impl Read, size: Option<u64>, file: &mut dyn Write) -> Result<()> {
        let progress = progress_bar(name, size);
        let mut buffer = vec![0; 1 << 18];
        let mut copied = 0;
        let cause = loop {
            match body.read(&mut buffer) {
                Ok(0) if size.is_none_or(|size| size == copied) => return Ok(()),
                Ok(0) => break "it has the wrong length".to_owned(),
                Ok(count) => {
                    file.write_all(&buffer[..count]).map_err(|error| self.cache.error(error))?;
                    copied += count as u64;
                    progress.set_position(copied);
                }
                Err(error) => break error.to_string(),
            }
        };
        Err(self.unreachable(name, format!("its download broke off after {copied} bytes: {cause}")))
    }

    fn unreachable(&self, name: &str, cause: impl std::fmt::Display) -> Error {
        Error::Unreachable {
            model: self.id.clone(),
            cause: format!("{name} is not in the cache, and {cause}"),
        }
    }
}

fn agent(read_timeout: Duration) -> Agent {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds far faster than aws-lc")]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .build();
    Agent::config_builder()
        .tls_config(tls)
        .user_agent(concat!("ferroclip/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_resolve(Some(CONNECT_TIMEOUT))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(read_timeout))
        .build()
        .new_agent()
}

/// The scheme, host and port of a URL.
fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    Some(format!("{}://{}", uri.scheme()?, uri.authority()?))
}

fn header(response: &Response<Body>, name: &str) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.to_owned())
}

/// A bar on standard error, if that is a terminal.
fn progress_bar(name: &str, size: Option<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")
        .expect("the template is valid");
    size.map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style)
        .with_message(format!("downloading {name}"))
        .with_finish(ProgressFinish::AndClear)
}
