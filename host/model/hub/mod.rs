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
use ureq::http::{HeaderMap, Method, Response, Uri};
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
        let (url, head) = self.describe(name)?;
        // A large file is a redirect to its storage, with `x-linked-` headers that describe it.
        let etag = header(&head, "x-linked-etag").or_else(|| header(&head, "etag"));
        let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"').to_owned());
        let size = header(&head, "x-linked-size").or_else(|| header(&head, "content-length"));
        let size = size.and_then(|size| size.parse().ok());
        let no_such_file = header(&head, "x-error-code").is_none_or(|code| code == "EntryNotFound");
        match (head.status().as_u16(), commit_of(&head), etag.filter(|etag| is_plain_name(etag)), size) {
            (200..=399, Some(commit), Some(etag), Some(size)) => {
                self.cache.add(name, &commit, &etag, |file| self.copy(name, url, size, file)).map(Some)
            }
            (200..=399, ..) => {
                Err(self.unreachable(name, format!("{} does not answer as a hub does", self.endpoint)))
            }
            (404, Some(commit), ..) if no_such_file => {
                self.cache.note_missing(name, &commit);
                Ok(None)
            }
            // Mirrors give no commit with a 404. If other files have come, the model does exist.
            (404, ..) if no_such_file && self.cache.commit().is_some() => Ok(None),
            (status @ (401 | 403 | 404), ..) => {
                let hub = &self.endpoint;
                let cause = format!("no such folder, and {hub} has no such model or wants a valid HF_TOKEN");
                Err(Error::Unreachable {
                    model: self.id.clone(),
                    cause: format!("{cause} (HTTP {status} for {name})"),
                })
            }
            (status, ..) => Err(self.unreachable(name, format!("{} answered HTTP {status}", self.endpoint))),
        }
    }

    /// A file's URL and its headers, at the latest commit unless the cache holds an older one.
    fn describe(&self, name: &str) -> Result<(String, Response<Body>)> {
        let at = |revision: &str| {
            let url = format!("{}/{}/resolve/{revision}/{name}", self.endpoint, self.id);
            self.request(Method::HEAD, name, url.clone()).map(|head| (url, head))
        };
        let (url, head) = at("main")?;
        match (self.cache.commit(), commit_of(&head)) {
            (Some(cached), Some(latest)) if cached != latest => at(&cached),
            _ => Ok((url, head)),
        }
    }

    /// Follows redirects here, not in the agent, so that the token goes to the hub's own origin alone.
    /// A `HEAD` does not go on to a large file's storage.
    fn request(&self, method: Method, name: &str, mut url: String) -> Result<Response<Body>> {
        let fail = |cause: String| self.unreachable(name, cause);
        let hub = origin(&self.endpoint)
            .ok_or_else(|| fail(format!("HF_ENDPOINT {:?} is not a URL", self.endpoint)))?;
        let mut said = HeaderMap::new();
        for _ in 0..=MOST_REDIRECTS {
            let server = origin(&url).ok_or_else(|| fail(format!("{hub} redirects to no valid URL")))?;
            let mut request =
                if method == Method::HEAD { self.agent.head(&url) } else { self.agent.get(&url) };
            if let Some(token) = self.token.as_ref().filter(|_| server == hub) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            let mut response =
                request.call().map_err(|error| fail(format!("{server} cannot be reached: {error}")))?;
            // What the hub says of a file along with a redirect holds for the answer at its end.
            for field in ["x-repo-commit", "x-linked-etag"] {
                if let Some(value) = said.get(field) {
                    response.headers_mut().insert(field, value.clone());
                }
            }
            said.clone_from(response.headers());
            let described = method == Method::HEAD && header(&response, "x-linked-size").is_some();
            let follow = response.status().is_redirection() && !described;
            url = match header(&response, "location").filter(|_| follow) {
                Some(path) if path.starts_with('/') => server + &path,
                Some(url) => url,
                None => return Ok(response),
            };
        }
        Err(fail(format!("{hub} redirects too many times")))
    }

    fn copy(&self, name: &str, url: String, size: u64, file: &mut dyn Write) -> Result<()> {
        let response = self.request(Method::GET, name, url)?;
        if !response.status().is_success() {
            return Err(
                self.unreachable(name, format!("its download failed with HTTP {}", response.status()))
            );
        }
        let progress = progress_bar(name, size);
        let mut body = progress.wrap_read(response.into_body().into_reader());
        let mut buffer = vec![0; 1 << 18];
        let cause = loop {
            match body.read(&mut buffer) {
                Ok(0) if progress.position() == size => return Ok(()),
                Ok(0) => break "the connection closed".to_owned(),
                Ok(count) => file.write_all(&buffer[..count]).map_err(|error| self.cache.error(error))?,
                Err(error) => break error.to_string(),
            }
        };
        let copied = progress.position();
        Err(self.unreachable(name, format!("its download broke off at {copied} of {size} bytes: {cause}")))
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

fn commit_of(response: &Response<Body>) -> Option<String> {
    header(response, "x-repo-commit").filter(|commit| is_plain_name(commit))
}

fn header(response: &Response<Body>, name: &str) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.to_owned())
}

/// A bar on standard error, if that is a terminal.
fn progress_bar(name: &str, size: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")
        .expect("the template is valid");
    ProgressBar::new(size)
        .with_style(style)
        .with_message(format!("downloading {name}"))
        .with_finish(ProgressFinish::AndClear)
}
