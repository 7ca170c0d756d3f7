//! With `--index`: the search page, its JSON route, and thumbnails by row.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::admission::{Buffer, Share};
use super::inputs::Inputs;
use super::{Refusal, Service, json_reply};
use crate::jobs::{self, Hit, Original};
use crate::store::{Detail, Snapshot};
use crate::{Embedding, Result};

const DEFAULT_RESULTS: usize = 10;
const MOST_RESULTS: usize = 1000;
/// One search already runs on all cores.
const SEARCHES_AT_ONCE: usize = 2;

/// The page may load only its own files, and runs no script that is written inline.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// Path, type and content. They hold nothing of the index, so they need no key.
const FILES: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/page.js", "text/javascript; charset=utf-8", include_str!("page/page.js")),
    ("/page.css", "text/css", include_str!("page/page.css")),
    ("/gallery.css", "text/css", jobs::GALLERY_STYLE),
];

/// A store's rows as they were when the server started, so a row's number keeps its meaning.
struct Index {
    service: Arc<Service>,
    rows: Snapshot,
    searches: Arc<Semaphore>,
    thumbnails: Arc<Semaphore>,
}

pub fn page() -> Router<Arc<Service>> {
    FILES.into_iter().fold(Router::new(), |router, (path, kind, content)| {
        let headers = [(header::CONTENT_TYPE, kind), (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY)];
        router.route(path, get(move || std::future::ready((headers.clone(), content))))
    })
}

pub fn routes(service: Arc<Service>, rows: Snapshot) -> Router<Arc<Service>> {
    let [searches, thumbnails] =
        [SEARCHES_AT_ONCE, jobs::THUMBNAILS_AT_ONCE].map(|n| Arc::new(Semaphore::new(n)));
    Router::new()
        .route("/search", get(search).post(search))
        .route("/thumbnails/{row}", get(thumbnail))
        .with_state(Arc::new(Index { service, rows, searches, thumbnails }))
}

/// The body, if there is one, is a third term: an image file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Terms {
    text: Option<String>,
    row: Option<usize>,
    top: Option<usize>,
}

#[derive(Serialize)]
struct Results<'a> {
    /// In the whole index.
    rows: usize,
    results: Vec<Found<'a>>,
}

#[derive(Serialize)]
struct Found<'a> {
    row: usize,
    image: &'a str,
    caption: Option<&'a str>,
    cosine: f32,
}

async fn search(
    State(index): State<Arc<Index>>,
    terms: Result<Query<Terms>, QueryRejection>,
    body: Body,
) -> Result<Response, Refusal> {
    let service = &*index.service;
    let Buffer { bytes: image, share } = service.read(body).await?;
    let place = service.queue.take(1)?;
    let Query(Terms { text, row, top }) = terms.map_err(Refusal::invalid)?;
    let top = top.unwrap_or(DEFAULT_RESULTS);
    if !(1..=MOST_RESULTS).contains(&top) {
        return Err(Refusal::invalid(format!("it must be from 1 to {MOST_RESULTS}")).of("top"));
    }
    let example = row.map(|row| index.check(row).map(|()| index.embedding(row))).transpose()?;

    let mut inputs = Inputs::new(service);
    if let Some(text) = text {
        inputs.add_text(text, "text".into())?;
    }
    if !image.is_empty() {
        inputs.add_image(image, "image".into())?;
    }
    let (terms, [place, mut share]) = inputs.embed([place, share]).await?;
    let add = |a: Embedding, b: Embedding| a.iter().zip(b).map(|(a, b)| a + b).collect();
    let query = match terms.into_iter().chain(example).reduce(add) {
        Some(sum) => jobs::direction(&sum).map_err(Refusal::invalid)?,
        // All rows tie with this, which leaves them in the store's order.
        None => vec![0.0; service.engine.dimension()],
    };

    let hits = index.in_turn(&index.searches, place, move |rows| jobs::search(rows, &query, top)).await?;
    let results = Results { rows: index.rows.len(), results: hits.iter().map(Found::of).collect() };
    let bytes = serde_json::to_vec(&results).expect("results are plain data");
    share.grow(bytes.capacity())?;
    Ok(json_reply(Buffer { bytes, share }.into_body()))
}

impl<'a> Found<'a> {
    fn of(hit: &'a Hit) -> Self {
        Self { row: hit.row, image: &hit.image, caption: hit.caption.as_deref(), cosine: hit.cosine }
    }
}

/// The pixels are encoded afresh, so no byte of the file itself, such as its GPS position, goes out.
async fn thumbnail(
    State(index): State<Arc<Index>>,
    row: Result<Path<usize>, PathRejection>,
) -> Result<Response, Refusal> {
    let Path(row) =
        row.map_err(|_| Refusal::invalid("images are served only by their row's number").of("row"))?;
    index.check(row)?;
    let make = move |rows: &Snapshot| {
        let original = Original::of(&rows.select(&[row], Detail::Names)?[0]);
        Ok(Original::thumbnails(&[&original], jobs::THUMBNAIL_SIDE).remove(0))
    };
    let jpeg = index.in_turn(&index.thumbnails, index.service.queue.take(1)?, make).await?;
    let jpeg = jpeg.map_err(|error| Refusal::new(StatusCode::NOT_FOUND, jobs::cause(error)))?;
    // After a restart, the same number may be another image's.
    Ok(([(header::CONTENT_TYPE, "image/jpeg"), (header::CACHE_CONTROL, "no-store")], jpeg).into_response())
}

impl Index {
    fn check(&self, row: usize) -> Result<(), Refusal> {
        let missing = || Refusal::new(StatusCode::NOT_FOUND, format!("the index has no row {row}"));
        (row < self.rows.len()).then_some(()).ok_or_else(missing)
    }

    fn embedding(&self, row: usize) -> Embedding {
        self.rows.embedding(row).iter().map(|value| value.to_f32()).collect()
    }

    /// Runs slow `work` on a thread of its own. It keeps its turn and its `place` in the queue to the end,
    /// even if the client has gone.
    async fn in_turn<T: Send + 'static>(
        self: &Arc<Self>,
        turns: &Arc<Semaphore>,
        place: Share,
        work: impl FnOnce(&Snapshot) -> Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (turn, index) = (turns.clone().acquire_owned().await, self.clone());
        let outcome = tokio::task::spawn_blocking(move || {
            let _held = (turn, place);
            work(&index.rows)
        });
        outcome.await.map_err(Refusal::internal)?.map_err(Refusal::internal)
    }
}
