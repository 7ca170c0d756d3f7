//! `POST /v1/embeddings`.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use base64::Engine as _;
use serde::Serialize;

use super::admission::Buffer;
use super::forms::{Encoding, Form};
use super::inputs::{BASE64, Inputs};
use super::{Refusal, Service, json_reply};

/// The most that one value takes in a reply, with its comma.
const TEXT_BYTES_A_VALUE: usize = 17;
/// Room for what surrounds each embedding, and all of them.
const FRAME_BYTES: usize = 256;

#[derive(Serialize)]
struct Reply<'a> {
    object: &'static str,
    data: Vec<Entry<'a>>,
    model: &'a str,
    usage: Usage,
}

#[derive(Serialize)]
struct Entry<'a> {
    object: &'static str,
    index: usize,
    embedding: Values<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Values<'a> {
    Floats(&'a [f32]),
    Base64(String),
}

/// Clients require it. It counts inputs, since the engine does not say how many tokens each came to.
#[derive(Serialize)]
struct Usage {
    prompt_tokens: usize,
    total_tokens: usize,
}

pub async fn create(State(service): State<Arc<Service>>, body: Body) -> Result<Response, Refusal> {
    let Buffer { bytes, mut share } = service.read(body).await?;
    let arrived = Instant::now();
    // Taken before any work is done on the body, so that a refusal is cheap.
    let mut places = service.queue.take(1)?;

    let form = Form::parse(&bytes)?;
    let (encoding, dimension) = (form.encoding_format.unwrap_or(Encoding::Float), service.engine.dimension());
    // infinity's client sends 0 for the model's own.
    if form.dimensions.is_some_and(|wanted| wanted != 0 && wanted != dimension) {
        return Err(Refusal::invalid(format!("this model's embeddings have {dimension}")).of("dimensions"));
    }
    let (items, field) = form.items()?;
    let count = items.len();
    let reply_bytes = count * (dimension * TEXT_BYTES_A_VALUE + FRAME_BYTES);
    places.grow(count - 1)?;
    share.grow(reply_bytes + count * dimension * size_of::<f32>())?;

    let mut inputs = Inputs::new(&service);
    for (index, item) in items.into_iter().enumerate() {
        inputs.add_item(item, format!("{field}[{index}]"))?;
    }
    drop(bytes);
    let (embeddings, [_, share]) = inputs.embed([places, share]).await?;

    let entry =
        |(index, embedding)| Entry { object: "embedding", index, embedding: values(embedding, encoding) };
    let reply = Reply {
        object: "list",
        data: embeddings.iter().map(Vec::as_slice).enumerate().map(entry).collect(),
        model: &service.model,
        usage: Usage { prompt_tokens: count, total_tokens: count },
    };
    let mut bytes = Vec::with_capacity(reply_bytes);
    serde_json::to_writer(&mut bytes, &reply).expect("a reply is plain data");
    service.metrics.time_request(arrived.elapsed());
    Ok(json_reply(Buffer { bytes, share }.into_body()))
}

fn values(embedding: &[f32], encoding: Encoding) -> Values<'_> {
    match encoding {
        Encoding::Float => Values::Floats(embedding),
        Encoding::Base64 => {
            let little_endian: Vec<_> = embedding.iter().map(|value| value.to_le_bytes()).collect();
            Values::Base64(BASE64.encode(little_endian.as_flattened()))
        }
    }
}
