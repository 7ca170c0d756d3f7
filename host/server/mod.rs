//! `ferroclip serve`: an [`Engine`] behind HTTP.
//!
//! ```text
//! connection  ->  guard      ->  admission     ->  forms  ->  inputs            ->  embeddings
//! timeouts        Host, key      body, quotas      JSON       base64, the engine    the reply
//! ```
//!
//! The engine does the batching. What is left is to read requests, and to refuse those that would
//! make the server's memory grow without bound. With an index, `search` adds a page and its routes.

mod admission;
mod connection;
mod embeddings;
mod forms;
mod guard;
mod inputs;
mod metrics;
mod refusal;
mod search;

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde_json::json;
use tokio::net::TcpListener;

use self::admission::Quota;
use self::guard::Guard;
use self::metrics::Metrics;
use self::refusal::Refusal;
use crate::store::Snapshot;
use crate::{Engine, Error};

/// What a server allows its clients.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Bytes in one request's body.
    pub body: usize,
    /// Pixels in all the images of one request.
    pub pixels: u64,
    /// Inputs that are accepted and not yet answered.
    pub queue: usize,
    /// Bytes in all the bodies and replies that are in hand.
    pub buffers: usize,
    /// Connections that are open.
    pub connections: usize,
    /// For a client to send its headers, again for its body, and again to take more of its reply.
    pub timeout: Duration,
}

/// How a server is set up.
pub struct Settings {
    /// The rows to search, if any. The engine's model must have made them.
    pub index: Option<Snapshot>,
    /// What it allows its clients.
    pub limits: Limits,
    /// The bearer key that clients must send, if any.
    pub key: Option<String>,
    /// The names, beside its own, by which a server on loopback may be called.
    pub hosts: Vec<String>,
    /// Is told of the failure that makes the server unhealthy.
    pub report: fn(&Error),
}

/// What all requests share.
struct Service {
    engine: Engine,
    model: String,
    limits: Limits,
    guard: Guard,
    queue: Arc<Quota>,
    buffers: Arc<Quota>,
    connections: Arc<Quota>,
    metrics: Metrics,
    /// The engine's first failure. A GPU that has faulted is of no more use to this process.
    failure: OnceLock<Error>,
    report: fn(&Error),
}

/// Answers the clients of `listener` until `stop` comes, and then finishes the requests that it has accepted.
pub async fn serve(
    listener: TcpListener,
    engine: Engine,
    settings: Settings,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let Settings { index, limits, key, hosts, report } = settings;
    let service = Arc::new(Service {
        model: engine.identity().name,
        engine,
        limits,
        guard: Guard::new(listener.local_addr()?.ip(), hosts, key),
        queue: Quota::new(limits.queue, "the queue is full"),
        buffers: Quota::new(limits.buffers, "the memory for requests is full"),
        connections: Quota::new(limits.connections, "there are too many connections"),
        metrics: Metrics::default(),
        failure: OnceLock::new(),
        report,
    });
    connection::accept(listener, routes(service.clone(), index), service, stop).await;
    Ok(())
}

fn routes(service: Arc<Service>, index: Option<Snapshot>) -> Router {
    let no_page = async || Refusal::new(StatusCode::NOT_FOUND, "there is no search page without --index");
    let (page, searches) = match index {
        Some(rows) => (search::page(), search::routes(service.clone(), rows)),
        None => (Router::new().route("/", get(no_page)), Router::new()),
    };
    let guarded = Router::new()
        .route("/v1/embeddings", post(embeddings::create))
        .route("/embeddings", post(embeddings::create))
        .route("/v1/models", get(models))
        .route("/models", get(models))
        .route("/metrics", get(metrics::report))
        .merge(searches)
        .route_layer(axum::middleware::from_fn_with_state(service.clone(), guard::require_key));
    guarded
        .merge(page)
        .route("/health", get(health))
        .fallback(async || Refusal::new(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(async || {
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
        })
        .layer(axum::middleware::from_fn_with_state(service.clone(), guard::every_request))
        .with_state(service)
}

async fn models(State(service): State<Arc<Service>>) -> Response {
    // infinity's client requires `stats`.
    let model =
        json!({"id": service.model, "object": "model", "created": 0, "owned_by": "ferroclip", "stats": {}});
    json_reply(json!({"object": "list", "data": [model]}).to_string())
}

/// It needs no key, so it does not say what failed.
async fn health(State(service): State<Arc<Service>>) -> Result<Response, Refusal> {
    match service.failure.get() {
        None => Ok(json_reply(r#"{"status":"ok"}"#)),
        Some(_) => {
            Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the engine has failed: restart the server"))
        }
    }
}

fn json_reply(json: impl Into<axum::body::Body>) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], json.into()).into_response()
}
