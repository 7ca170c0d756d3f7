//! Checks a request's texts and images against the limits, and has the engine embed them.

use std::sync::LazyLock;

use axum::http::StatusCode;
use base64::Engine as _;
use base64::engine::general_purpose::PAD_INDIFFERENT;

use super::admission::Share;
use super::forms::Item;
use super::{Refusal, Service};
use crate::input::image::{Decoder, Fault, is_image};
use crate::{Embedding, Engine, Error, Input};

/// Far more than any model reads of a text.
const MOST_TEXT_BYTES: usize = 64 << 10;

const ONLY_INLINE: &str = "not an image in a format that ferroclip reads, as base64 or as a data URI. \
    The server never fetches a URL or opens a path";

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub static BASE64: LazyLock<base64::engine::Simd> =
    LazyLock::new(|| base64::engine::Simd::standard(PAD_INDIFFERENT));
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub static BASE64: LazyLock<base64::engine::GeneralPurpose> =
    LazyLock::new(|| base64::engine::GeneralPurpose::new(&base64::alphabet::STANDARD, PAD_INDIFFERENT));

/// The inputs of one request.
pub struct Inputs<'a> {
    service: &'a Service,
    inputs: Vec<Input>,
    /// The field of the request that each came from.
    params: Vec<String>,
    images: usize,
    pixels: u64,
}

impl<'a> Inputs<'a> {
    pub fn new(service: &'a Service) -> Self {
        Self { service, inputs: Vec::new(), params: Vec::new(), images: 0, pixels: 0 }
    }

    pub fn add_item(&mut self, item: Item, param: String) -> Result<(), Refusal> {
        if !item.is_image() {
            return self.add_text(item.string.into(), param);
        }
        let base64 = item.data().unwrap_or(&item.string);
        // Many encoders break their output into lines.
        let bytes = BASE64.decode(base64).or_else(|_| BASE64.decode(base64.replace(['\r', '\n'], "")));
        match bytes {
            Ok(bytes) if is_image(&bytes) => self.add_image(bytes, param),
            _ => Err(Refusal::invalid(ONLY_INLINE).of(param)),
        }
    }

    pub fn add_text(&mut self, text: String, param: String) -> Result<(), Refusal> {
        if text.len() > MOST_TEXT_BYTES {
            return Err(
                Refusal::too_large(format!("over the limit of {MOST_TEXT_BYTES} bytes in a text")).of(param)
            );
        }
        self.inputs.push(Input::text(text));
        self.params.push(param);
        Ok(())
    }

    /// Only the header is read here, so a small file that claims a vast image costs nothing.
    pub fn add_image(&mut self, bytes: Vec<u8>, param: String) -> Result<(), Refusal> {
        let (width, height) = match Decoder::new(&bytes).map(|decoder| decoder.size()) {
            Ok(size) => size,
            Err(fault @ Fault::TooLarge(..)) => return Err(Refusal::too_large(fault).of(param)),
            Err(fault) => return Err(Refusal::invalid(fault).of(param)),
        };
        self.pixels += u64::from(width) * u64::from(height);
        let limit = self.service.limits.pixels;
        if self.pixels > limit {
            let message = format!("{width}x{height} takes the request over the limit of {limit} pixels");
            return Err(Refusal::too_large(message).of(param));
        }
        self.images += 1;
        self.inputs.push(Input::bytes(bytes));
        self.params.push(param);
        Ok(())
    }

    /// An embedding for each input, or the first one's fault. The `shares` that pay for the inputs come back
    /// with the embeddings.
    pub async fn embed(self, shares: [Share; 2]) -> Result<(Vec<Embedding>, [Share; 2]), Refusal> {
        let Self { service, inputs, params, images, .. } = self;
        let mut deposit = Deposit { engine: &service.engine, shares: Some(shares) };
        let answers = service.engine.request(inputs).await;
        let shares = deposit.shares.take().expect("only its drop takes them");

        let answers = answers.map_err(|error| service.note_failure(error))?;
        let embedding = |(answer, param)| match answer {
            Ok(embedding) => Ok(embedding),
            Err(Error::File { cause, .. }) => Err(Refusal::invalid(cause).of(param)),
            Err(error) => Err(Refusal::internal(error).of(param)),
        };
        let embeddings: Vec<_> = answers.into_iter().zip(params).map(embedding).collect::<Result<_, _>>()?;
        service.metrics.count_inputs(images, embeddings.len() - images);
        Ok((embeddings, shares))
    }
}

/// The shares of a request that is with the engine.
///
/// A client that hangs up calls off its request, but the inputs stay in the engine's line until a worker
/// reaches them. So the shares go back only when a marker at the end of that line has been answered.
struct Deposit<'a> {
    engine: &'a Engine,
    shares: Option<[Share; 2]>,
}

impl Drop for Deposit<'_> {
    fn drop(&mut self) {
        if let Some(shares) = self.shares.take() {
            // An empty file is refused by the worker that takes it, and never reaches the device.
            let marker = self.engine.request([Input::bytes(Vec::new())]);
            tokio::spawn(async move { drop((marker.await, shares)) });
        }
    }
}

impl Service {
    fn note_failure(&self, error: Error) -> Refusal {
        // Another process may soon give back the memory that it took.
        if !matches!(error, Error::OutOfMemory) && self.failure.set(error.clone()).is_ok() {
            (self.report)(&error);
        }
        Refusal::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}
