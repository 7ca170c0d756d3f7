//! From a sample to what the engine embeds, and from its embeddings to a row.

use half::f16;
use half::vec::HalfFloatVecExt;

use crate::input::source::{Failure, Origin, Sample};
use crate::input::text::decode_caption;
use crate::jobs::samples::{Embeddings, Image, Item};
use crate::jobs::{cause, location};
use crate::path::path_text;
use crate::store::{Fields, Row, Stamp, parse_fields};
use crate::{Error, Result};

/// A sample whose image is being embedded.
pub struct Pending {
    origin: Origin,
    stamp: String,
    caption: Option<Result<String>>,
    json: Option<Vec<u8>>,
}

/// What became of a sample.
pub struct Described {
    /// What is wrong with it. A caption or JSON that makes no sense does not cost the image its row.
    pub faults: Vec<Failure>,
    pub record: Option<Record>,
}

/// All that the store keeps of a sample.
pub struct Record {
    pub row: Row,
    pub fields: Fields,
    pub image: Vec<f16>,
    pub text: Option<Vec<f16>>,
}

impl Pending {
    pub fn item(found: Result<Sample, Failure>) -> Item<Self> {
        let (tag, image) = match found {
            Ok(Sample { origin, bytes, caption, json, stamp }) => {
                let image = Image::new(origin.name(), bytes);
                let caption = caption.and_then(|caption| sidecar_text(&caption));
                (Self { origin, stamp, caption, json }, Ok(image))
            }
            Err(failure) => {
                let origin = failure.origin.clone();
                (Self { origin, stamp: String::new(), caption: None, json: None }, Err(failure.into()))
            }
        };
        Item { image, caption: tag.sound_caption().cloned(), tag_bytes: tag.text_bytes(), tag }
    }

    fn sound_caption(&self) -> Option<&String> {
        self.caption.as_ref()?.as_ref().ok()
    }

    pub fn text_bytes(&self) -> usize {
        self.sound_caption().map_or(0, String::len) + self.json.as_ref().map_or(0, Vec::len)
    }

    pub fn describe(self, embeddings: Result<Embeddings>) -> Described {
        let Self { origin, stamp, caption, json } = self;
        let Embeddings { image, text, .. } = match embeddings {
            Ok(embeddings) => embeddings,
            Err(error) => return Described { faults: vec![origin.failure(cause(error))], record: None },
        };

        let mut faults = Vec::new();
        let (image_path, location) = (path_text(&origin.name()), location(&origin));
        let mut row = Row { image_path, caption: None, location, stamp: Stamp(stamp), json: None };
        let mut fields = Fields::new();
        match caption.transpose() {
            Ok(caption) => row.caption = caption,
            Err(error) => faults.push(embedded_without(&origin, "txt", error)),
        }
        match json.and_then(|json| sidecar_text(&json)).map(parsed) {
            Some(Ok((json, parsed))) => (row.json, fields) = (Some(json), parsed),
            Some(Err(error)) => faults.push(embedded_without(&origin, "json", error)),
            None => {}
        }
        let half = |values: Vec<f32>| Vec::<f16>::from_f32_slice(&values);
        Described { faults, record: Some(Record { row, fields, image: half(image), text: text.map(half) }) }
    }
}

/// An empty file is as good as none.
fn sidecar_text(bytes: &[u8]) -> Option<Result<String>> {
    decode_caption(bytes, "").map(|text| Some(text).filter(|text| !text.is_empty())).transpose()
}

fn parsed(json: Result<String>) -> Result<(String, Fields)> {
    let json = json?;
    let fields = parse_fields(&json).map_err(|error| Error::Invalid(format!("not JSON: {error}")))?;
    Ok((json, fields))
}

fn embedded_without(origin: &Origin, extension: &str, error: Error) -> Failure {
    let name = origin.name().with_extension(extension);
    let name = path_text(name.file_name().unwrap_or_default().as_ref());
    origin.failure(format!("embedded without {name}: {}", cause(error)))
}
