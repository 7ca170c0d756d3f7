//! Who may ask: the `Host` check and the bearer key.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::{Refusal, Service};

/// Keep a browser from running a reply as a script, and from showing an image on another site's page.
const BROWSER_RULES: [(HeaderName, &str); 2] = [
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

pub struct Guard {
    /// The names that a `Host` may have, beside loopback addresses. `None` allows any.
    hosts: Option<Vec<String>>,
    key: Option<String>,
}

impl Guard {
    /// For a server that listens at `address`.
    pub fn new(address: IpAddr, mut hosts: Vec<String>, key: Option<String>) -> Self {
        hosts.push("localhost".into());
        Self { hosts: address.to_canonical().is_loopback().then_some(hosts), key }
    }

    /// A web page can point its own name at 127.0.0.1 and then read a local server. Its `Host` gives it away.
    fn allows_host(&self, headers: &HeaderMap) -> bool {
        let (Some(names), Some(host)) = (&self.hosts, headers.get(header::HOST)) else { return true };
        let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
        let host = authority.host();
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|address| address.to_canonical().is_loopback())
            || names.iter().any(|name| name.eq_ignore_ascii_case(host))
    }

    fn allows_key(&self, headers: &HeaderMap) -> bool {
        let Some(key) = &self.key else { return true };
        let offered =
            headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        offered.is_some_and(|(scheme, offered)| {
            scheme.eq_ignore_ascii_case("bearer") && offered.trim().as_bytes().ct_eq(key.as_bytes()).into()
        })
    }
}

/// Checks the `Host`, and counts the reply.
pub async fn every_request(State(service): State<Arc<Service>>, request: Request, next: Next) -> Response {
    let mut response = if service.guard.allows_host(request.headers()) {
        next.run(request).await
    } else {
        let message = "this server is on loopback, and the Host is not: --allow-host adds a name";
        Refusal::new(StatusCode::FORBIDDEN, message).into_response()
    };
    response.headers_mut().extend(BROWSER_RULES.map(|(name, value)| (name, HeaderValue::from_static(value))));
    service.metrics.count_reply(response.status());
    response
}

pub async fn require_key(
    State(service): State<Arc<Service>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if !service.guard.allows_key(request.headers()) {
        let message = "the key is missing or wrong: send it as `Authorization: Bearer KEY`";
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, message));
    }
    Ok(next.run(request).await)
}
