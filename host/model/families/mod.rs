//! One file for each family of models. It turns the family's files into a [`Description`], and nothing
//! else knows one family from another.

mod clip;
mod naflex;
mod open_clip;
mod pixels;
mod scope;
mod sentence_transformers;
mod siglip;
mod transformers;

use self::transformers::Config;
use super::description::{Scoring, TowerWeights};
use super::files::hub::CONFIGURATIONS;
use super::files::json::Object;
use super::files::repository::Repository;
use super::files::tokenizer::Tokenizer;
use super::identity::SourcesV1;
use crate::resize::Resize;
use crate::{Error, Result};

/// The values of `model_type` that transformers' layout may have.
const MODEL_TYPES: [&str; 4] = ["clip", "siglip", "siglip2", "metaclip_2"];

/// Reads the tokenizer that feeds a text tower.
pub type ReadTokenizer = fn(&Repository, &TowerWeights) -> Result<Tokenizer>;

/// What a family makes of a model's files.
pub struct Description {
    pub family: &'static str,
    pub image: TowerWeights,
    pub text: TowerWeights,
    pub resize: Resize,
    pub scoring: Scoring,
    pub read_tokenizer: ReadTokenizer,
    /// For a family that version 1 of the store knew.
    pub sources_v1: Option<SourcesV1>,
}

/// The library whose files a repository is read by.
enum Layout {
    Transformers,
    OpenClip,
    SentenceTransformers,
}

/// Finds a model's family. What that refuses in the configuration, it refuses before fetching weights.
/// `patches` is the most that an image is cut into, for a model that leaves the choice.
pub fn describe(repository: &mut Repository, patches: Option<u32>) -> Result<Description> {
    let require_no_patches = |repository: &Repository| match patches {
        Some(_) => Err(Error::file(repository.name(), "only a NaFlex model takes a number of patches")),
        None => Ok(()),
    };
    match Layout::of(repository)? {
        Layout::OpenClip => {
            return require_no_patches(repository).and_then(|()| open_clip::describe(repository));
        }
        Layout::SentenceTransformers => sentence_transformers::enter(repository)?,
        Layout::Transformers => {}
    }
    let config = Config::read(repository)?;
    let describe = match config.root.get::<String>("model_type")?.as_deref() {
        Some("siglip2") => return naflex::describe(repository, &config, patches),
        Some("siglip") => siglip::describe,
        Some("clip") => clip::describe,
        Some("metaclip_2") => clip::describe_metaclip_2,
        other => {
            let fault = other.map_or("missing".into(), |other| format!("unsupported architecture {other:?}"));
            return Err(config.root.error("model_type", format!("{fault}; expected one of {MODEL_TYPES:?}")));
        }
    };
    require_no_patches(repository)?;
    describe(repository, &config)
}

impl Layout {
    /// transformers' layout wins wherever it holds a model that we know.
    fn of(repository: &Repository) -> Result<Self> {
        let [transformers, open_clip, modules] = CONFIGURATIONS;
        if repository.has_scheme() {
            return Ok(Self::OpenClip);
        }
        let cached = repository.local(open_clip).or_else(|| repository.local(modules));
        let config = match repository.optional(transformers) {
            // A cache that another library filled does not say whether the model has this file.
            Err(_) if !repository.was_busy() && cached.is_some() => None,
            path => path?.as_deref().map(Object::read).transpose()?,
        };
        let Some(config) = config else {
            let path = cached.map_or_else(|| repository.first_of(&CONFIGURATIONS), Ok)?;
            return Ok(if path.ends_with(open_clip) { Self::OpenClip } else { Self::SentenceTransformers });
        };
        let model_type = config.get::<String>("model_type")?.unwrap_or_default();
        // Marqo's files claim one of the types, for code of their own that wraps open_clip.
        let is_known = MODEL_TYPES.contains(&&*model_type) && !config.has("open_clip_model_name");
        let has_other = || matches!(repository.optional(open_clip), Ok(Some(_)));
        Ok(if is_known || !has_other() { Self::Transformers } else { Self::OpenClip })
    }
}
