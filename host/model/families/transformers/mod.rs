//! What all families have in common when Hugging Face's transformers has saved them.

mod config;
mod preprocessing;
mod tensors;
mod texts;

pub use self::config::{Config, ImageSizes, TextSizes};
pub use self::preprocessing::{ImageProcessor, Preprocessing};
pub use self::tensors::{LAYERS, text_tower};
pub use self::texts::TextSettings;
use crate::model::files::checkpoint::Checkpoint;
use crate::model::files::json::Object;
use crate::model::files::repository::Repository;
use crate::model::files::tokenizer::Vocabulary;
use crate::model::identity::SourcesV1;
use crate::{Error, Result};

/// Maps the weights. They are fetched last, so a model that has them in the cache works offline.
pub fn checkpoint(repository: &Repository) -> Result<Checkpoint> {
    match Vocabulary::fetch(repository).and_then(|_| TextSettings::read(repository)) {
        Err(error @ Error::Unreachable { .. }) if !Checkpoint::is_local(repository) => Err(error),
        // Images need no tokenizer, so any other fault in it waits for the first text.
        _ => Checkpoint::open(repository),
    }
}

pub fn sources_v1(
    config: &Config,
    preprocessing: Preprocessing,
    checkpoint: Checkpoint,
) -> Option<SourcesV1> {
    let (preprocessing, other_preprocessing) = preprocessing.json_v1;
    Some(SourcesV1 { config: config.root.to_value(), preprocessing, other_preprocessing, checkpoint })
}

/// A file of settings that few models have. A cache that another program filled may not say whether this
/// model has it, and must still load where the hub is out of reach.
fn rare_file(repository: &Repository, name: &str) -> Result<Option<Object>> {
    match repository.optional(name) {
        Err(_) if !repository.was_busy() && Checkpoint::is_local(repository) => Ok(None),
        path => path?.as_deref().map(Object::read).transpose(),
    }
}
