//! The job behind `embed --out` and `index`: embeds the inputs that a store does not have yet.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use half::f16;
use half::vec::HalfFloatVecExt;

use super::digests::DigestSet;
use crate::input::source::{Failure, Inputs, Origin, Sample, Shard};
use crate::input::text::decode_caption;
use crate::jobs::samples::{self, Embeddings, Image, Item};
use crate::model::Identity;
use crate::path::path_text;
use crate::store::{FailureList, Fields, Location, ModelRecord, Row, Writer, parse_fields};
use crate::{Engine, Error, Result};

/// How far a job has come. Any thread may watch it.
#[derive(Debug, Default)]
pub struct Tally {
    /// Images embedded by this run.
    pub done: AtomicU64,
    /// Images that the store had already.
    pub skipped: AtomicU64,
    /// Files that are in the list of failures.
    pub failed: AtomicU64,
}

/// What a store records of `model`.
pub fn model_record(engine: &Engine) -> ModelRecord {
    let Identity { name, fingerprint_v1: fingerprint, .. } = engine.identity();
    ModelRecord { name, fingerprint, dimensions: engine.dimension() }
}

/// Opens or creates the store in `folder`, to add to `shard`.
pub fn open_writer(folder: &Path, engine: &Engine, shard: Shard) -> Result<Writer> {
    Writer::open(folder, model_record(engine), shard.index, shard.count)
}

/// Adds `inputs` to the store, each once. A bad input is listed and told to `report`, and the job
/// goes on; an error means that the device or the store itself has failed.
pub fn collect(
    mut writer: Writer,
    engine: &Engine,
    inputs: &Inputs,
    tally: &Arc<Tally>,
    mut report: impl FnMut(Error),
) -> Result<()> {
    let roots = inputs.roots();
    let (mut stored, mut moved) = (DigestSet::default(), DigestSet::default());
    for part in writer.parts()? {
        for row in writer.store.table(part.number)?.rows() {
            let row = row?;
            if !roots.cover(&row.location.file()) && row.has_moved() {
                moved.insert(row.image_path);
            }
            stored.insert(row.location);
        }
    }
    let (stored, moved) = (stored.sealed(), moved.sealed());

    let retries = |at: &Location, embedded| roots.cover(&at.file()) && !(embedded && stored.contains(at));
    let mut failures = FailureList::open(&writer, retries)?;
    let mut fail = |failure: Failure, embedded| {
        let Failure { origin, cause } = &failure;
        failures.add(path_text(&origin.name()), location(origin), cause.clone(), embedded)?;
        tally.failed.fetch_add(1, Relaxed);
        report(failure.into());
        Ok(())
    };

    let skips = Arc::clone(tally);
    let samples = inputs.samples(move |origin| {
        let known = stored.contains(location(origin)) || moved.contains(path_text(&origin.name()));
        skips.skipped.fetch_add(known.into(), Relaxed);
        !known
    });
    let outcome = samples::embed(engine, samples.map(item), |pending, embeddings| match embeddings {
        Err(error) => fail(pending.origin.failure(cause(error)), false),
        Ok(embeddings) => {
            // Listed before the row is stored, as no later run looks at this image again.
            let (row, fields) = pending.into_row(&mut |flaw| fail(flaw, true))?;
            let Embeddings { image, text, .. } = embeddings;
            let half = |values: Vec<f32>| Vec::<f16>::from_f32_slice(&values);
            writer.push(&row, &fields, &half(image), text.map(half).as_deref())?;
            tally.done.fetch_add(1, Relaxed);
            Ok(())
        }
    });
    // What was embedded before a device failed is as good as any.
    let finished = writer.finish();
    outcome.and(finished)
}

fn location(origin: &Origin) -> Location {
    Location::new(&origin.file, origin.member.as_deref())
}

/// A sample on its way through the engine.
struct Pending {
    origin: Origin,
    stamp: String,
    caption: Option<Result<String>>,
    json: Option<Vec<u8>>,
}

fn item(found: Result<Sample, Failure>) -> Item<Pending> {
    match found {
        Ok(Sample { origin, bytes, caption, json, stamp }) => {
            let caption = caption.and_then(|caption| sidecar_text(&caption));
            Item {
                tag_bytes: json.as_ref().map_or(0, Vec::len),
                image: Ok(Image::new(origin.name(), bytes)),
                caption: caption.as_ref().and_then(|caption| caption.as_ref().ok()).cloned(),
                tag: Pending { origin, stamp, caption, json },
            }
        }
        Err(failure) => Item {
            tag_bytes: 0,
            tag: Pending { origin: failure.origin.clone(), stamp: String::new(), caption: None, json: None },
            image: Err(failure.into()),
            caption: None,
        },
    }
}

impl Pending {
    /// A caption or JSON that makes no sense is told to `flawed`, but does not cost the image its row.
    fn into_row(self, flawed: &mut impl FnMut(Failure) -> Result<()>) -> Result<(Row, Fields)> {
        let Self { origin, stamp, caption, json } = self;
        let mut sound = |extension: &str, text: Option<Result<String>>| match text.transpose() {
            Ok(text) => Ok(text),
            Err(error) => {
                let name = origin.name().with_extension(extension);
                let name = path_text(name.file_name().unwrap_or_default().as_ref());
                flawed(origin.failure(format!("embedded without {name}: {}", cause(error)))).map(|()| None)
            }
        };
        let mut fields = Fields::new();
        let parsed = |json: Result<String>| {
            let json = json?;
            fields = parse_fields(&json).map_err(|error| Error::Invalid(format!("not JSON: {error}")))?;
            Ok(json)
        };
        let caption = sound("txt", caption)?;
        let json = sound("json", json.and_then(|json| sidecar_text(&json)).map(parsed))?;
        Ok((
            Row { image_path: path_text(&origin.name()), caption, location: location(&origin), stamp, json },
            fields,
        ))
    }
}

/// An empty file is as good as none.
fn sidecar_text(bytes: &[u8]) -> Option<Result<String>> {
    decode_caption(bytes, "").map(|text| Some(text).filter(|text| !text.is_empty())).transpose()
}

/// An error's message without the name of its file.
pub(super) fn cause(error: Error) -> String {
    match error {
        Error::File { cause, .. } => cause,
        other => other.to_string(),
    }
}
