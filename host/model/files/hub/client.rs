//! HTTP as the hub needs it: redirects, the token, and trying again.

use std::io::ErrorKind;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use oxiri::Iri;
use ureq::http::{HeaderMap, Method, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Timeout};

use super::Settings;

pub const MOST_RETRIES: u32 = 5;
const MOST_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The hub counts requests over five minutes, so it never asks for a longer wait.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub type Response = ureq::http::Response<Body>;

/// Why a request or a download failed.
pub enum Failure {
    /// Another try may succeed, though not before the wait that the server asked for.
    Passing {
        cause: String,
        wait: Duration,
    },
    Lasting(String),
    /// The fault is on this machine.
    Cache(std::io::Error),
}

impl Failure {
    pub fn passing(cause: String) -> Self {
        Self::Passing { cause, wait: Duration::ZERO }
    }
}

pub struct Client {
    pub settings: Settings,
    agent: Agent,
    /// How the first request went. Without a network, nothing is retried and nothing more is asked.
    first_contact: OnceLock<Result<(), String>>,
}

impl Client {
    pub fn new(settings: Settings) -> Self {
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds far faster than aws-lc"
        )]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .build();
        let agent = Agent::config_builder()
            .tls_config(tls)
            .user_agent(concat!("ferroclip/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(settings.read_timeout))
            .build()
            .new_agent();
        Self { settings, agent, first_contact: OnceLock::new() }
    }

    /// Repeats `attempt` while its failure is a passing one. It is given the count of retries so far,
    /// which it may reset when it has got somewhere.
    pub fn retrying<T>(&self, mut attempt: impl FnMut(&mut u32) -> Result<T, Failure>) -> Result<T, Failure> {
        let mut retries = 0;
        loop {
            match attempt(&mut retries) {
                Err(Failure::Passing { wait, .. }) if retries < MOST_RETRIES && wait <= LONGEST_PAUSE => {
                    std::thread::sleep(wait.max(self.settings.first_pause * (1 << retries)));
                    retries += 1;
                }
                outcome => return outcome,
            }
        }
    }

    /// Asks for a file from the byte at `start`. Redirects are followed here, not in the agent, so that
    /// the token goes to the hub's own origin alone. A `HEAD` does not go on to a large file's storage.
    pub fn request(&self, method: Method, url: &str, start: u64) -> Result<Response, Failure> {
        let Settings { endpoint, token, .. } = &self.settings;
        let hub = origin(endpoint)
            .ok_or_else(|| Failure::Lasting(format!("HF_ENDPOINT {endpoint:?} is not a URL")))?;
        let (mut url, mut said) = (url.to_owned(), HeaderMap::new());
        for _ in 0..=MOST_REDIRECTS {
            let server =
                origin(&url).ok_or_else(|| Failure::Lasting(format!("{hub} redirects to no valid URL")))?;
            let mut request =
                if method == Method::HEAD { self.agent.head(&url) } else { self.agent.get(&url) };
            request = request.header("accept-encoding", "identity");
            if let Some(token) = token.as_ref().filter(|_| server == hub) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if start > 0 {
                request = request.header("range", format!("bytes={start}-"));
            }
            let mut response = self.send(&server, || request.call())?;
            // What the hub says of a file along with a redirect holds for the answer at its end.
            for field in ["x-repo-commit", "x-linked-etag"] {
                if let Some(value) = said.get(field) {
                    response.headers_mut().insert(field, value.clone());
                }
            }
            said.clone_from(response.headers());
            let described = method == Method::HEAD && header(&response, "x-linked-size").is_some();
            let follow = response.status().is_redirection() && !described;
            let Some(location) = header(&response, "location").filter(|_| follow) else {
                return Ok(response);
            };
            url = Iri::parse_unchecked(url).resolve_unchecked(location).into_inner();
        }
        Err(Failure::Lasting(format!("{hub} redirects too many times")))
    }

    fn send(
        &self,
        server: &str,
        call: impl FnOnce() -> Result<Response, ureq::Error>,
    ) -> Result<Response, Failure> {
        if let Some(Err(cause)) = self.first_contact.get() {
            return Err(Failure::Lasting(cause.clone()));
        }
        let response = call().map_err(|error| {
            let cause = format!("{server} cannot be reached: {error}");
            match self
                .first_contact
                .get_or_init(|| if had_connected(&error) { Ok(()) } else { Err(cause.clone()) })
            {
                Ok(()) => Failure::passing(cause),
                Err(_) => Failure::Lasting(cause),
            }
        })?;
        let _ = self.first_contact.set(Ok(()));
        match response.status().as_u16() {
            status @ (408 | 429 | 500..) => {
                let seconds = header(&response, "retry-after").and_then(|seconds| seconds.parse().ok());
                let wait = Duration::from_secs(seconds.unwrap_or(0));
                Err(Failure::Passing { cause: format!("{server} answered HTTP {status}"), wait })
            }
            _ => Ok(response),
        }
    }
}

fn had_connected(error: &ureq::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    match error {
        ureq::Error::Io(error) => {
            matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
        }
        ureq::Error::Timeout(stage) => !matches!(stage, Timeout::Resolve | Timeout::Connect),
        _ => false,
    }
}

/// The scheme, host and port of a URL.
fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    Some(format!("{}://{}", uri.scheme()?, uri.authority()?))
}

pub fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
