//! One file for each family of models. It turns the family's files into a [`Description`], and nothing
//! else knows one family from another.

mod clip;
#[allow(dead_code, reason = "no family uses it yet")]
mod open_clip;
mod siglip;
mod transformers;

use self::transformers::Config;
use super::description::{Scoring, TowerWeights};
use super::files::repository::Repository;
use super::files::tokenizer::Tokenizer;
use super::identity::SourcesV1;
use crate::Result;
use crate::resize::Resize;

/// Reads the tokenizer that feeds a text tower.
pub type ReadTokenizer = fn(&Repository, &TowerWeights) -> Result<Tokenizer>;

/// What a family makes of a model's files.
pub struct Description {
    pub image: TowerWeights,
    pub text: TowerWeights,
    pub resize: Resize,
    pub scoring: Scoring,
    pub read_tokenizer: ReadTokenizer,
    pub sources_v1: SourcesV1,
}

/// Finds a model's family. What that refuses in the configuration, it refuses before fetching weights.
pub fn describe(repository: &Repository) -> Result<Description> {
    let config = Config::read(repository)?;
    let cause = match config.root.get::<String>("model_type")?.as_deref() {
        Some("clip") => return clip::describe(repository, &config),
        Some("siglip") => return siglip::describe(repository, &config),
        Some("siglip2") => {
            "unsupported architecture \"siglip2\" (NaFlex); take a fixed-resolution SigLIP 2".into()
        }
        Some(other) => format!("unsupported architecture {other:?}; expected \"clip\" or \"siglip\""),
        None => "missing; expected \"clip\" or \"siglip\"".into(),
    };
    Err(config.root.error("model_type", cause))
}
