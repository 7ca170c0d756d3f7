//! The token ids that open_clip gives a text, up to the one that its tower pools.
//!
//! A text is cleaned, and then split by open_clip's own tokenizer or by the one of transformers' that
//! `hf_tokenizer_name` names.

#[cfg(test)]
mod tests;

use crate::Result;
use crate::model::description::TowerWeights;
use crate::model::families::transformers::TextSettings;
use crate::model::files::json::Object;
use crate::model::files::repository::Repository;
use crate::model::files::tokenizer::{Clean, Cleaning, Ending, Rules, Side, Tokenizer, Vocabulary};

/// What `text_cfg` says about tokens.
struct Settings {
    /// `hf_tokenizer_name`.
    named: Option<String>,
    clean: Clean,
    pool: Pool,
    context: usize,
    ids: usize,
}

/// The token whose output becomes the embedding.
#[derive(Clone, Copy)]
enum Pool {
    HighestId,
    FirstOf(u32),
    /// The last of the context, which is mostly padding.
    Last,
}

/// Refuses the settings of the tokenizer and of pooling that are not obeyed.
pub fn check(text_cfg: &Object) -> Result<()> {
    Settings::read(text_cfg).map(drop)
}

/// Brings the tokenizer's files to this machine, if it has any.
pub fn fetch(repository: &Repository, text_cfg: &Object) -> Result<()> {
    let Some(name) = Settings::read(text_cfg)?.named else { return Ok(()) };
    let other = other_home(repository, &name)?;
    let home = other.as_ref().unwrap_or(repository);
    Vocabulary::fetch(home)?;
    TextSettings::read(home).map(drop)
}

pub fn read_tokenizer(repository: &Repository, _: &TowerWeights) -> Result<Tokenizer> {
    let config = Object::read(&repository.file("open_clip_config.json")?)?;
    tokenizer(repository, &config.object("model_cfg")?.object("text_cfg")?)
}

fn tokenizer(repository: &Repository, text_cfg: &Object) -> Result<Tokenizer> {
    let settings = Settings::read(text_cfg)?;
    let Some(name) = &settings.named else {
        // open_clip has CLIP's vocabulary built in, and reads no files. Only a smaller one has to be in them.
        let has_own = settings.ids < Vocabulary::CLIP_SIZE && Vocabulary::is_in(repository)?;
        let vocabulary = Vocabulary::of_open_clip(has_own.then_some(repository))?;
        let rules = settings.rules(text_cfg, &vocabulary, Cleaning::Words, 0)?;
        return Tokenizer::new(vocabulary, rules);
    };
    let other = other_home(repository, name)?;
    let home = other.as_ref().unwrap_or(repository);
    let (vocabulary, files) = (Vocabulary::read(home)?, TextSettings::read(home)?);
    let pad = match files.class()?.as_deref() {
        Some("SiglipTokenizer") => "</s>",
        Some("CLIPTokenizer") => "<|endoftext|>",
        _ => "<pad>",
    };
    let rules = settings.rules(text_cfg, &vocabulary, files.cleaning()?, files.pad_id(&vocabulary, pad)?)?;
    files.complete(vocabulary, rules)
}

/// The repository that `hf_tokenizer_name` names, for a model on the hub that has no copy of its files.
/// As in open_clip, a folder must have its own.
fn other_home(repository: &Repository, name: &str) -> Result<Option<Repository>> {
    let is_folder = repository.commit().is_none();
    // Offline, a cache that open_clip filled has only the named one, and cannot tell about the model's own.
    let has_own = is_folder || Vocabulary::is_in(repository).unwrap_or(false);
    if has_own { Ok(None) } else { Repository::open(name).map(Some) }
}

impl Settings {
    fn read(text_cfg: &Object) -> Result<Self> {
        text_cfg.require("tokenizer_type", "")?;
        text_cfg.require("tokenizer_mode", "")?;
        text_cfg.require("variable_text", false)?;
        let arguments = text_cfg.object("tokenizer_kwargs")?;
        for name in arguments.names() {
            match name {
                // open_clip drops the second.
                "clean" | "trust_remote_code" => {}
                "strip_sep_token" => arguments.require(name, false)?,
                "reduction_mask" => arguments.require(name, "")?,
                _ => arguments.refuse(name, "not supported")?,
            }
        }
        let named = text_cfg.get::<String>("hf_tokenizer_name")?.filter(|name| !name.is_empty());
        Ok(Self {
            clean: arguments
                .get_or("clean", if named.is_some() { Clean::Whitespace } else { Clean::Lower })?,
            named,
            pool: Pool::read(text_cfg)?,
            context: text_cfg.size_or("context_length", 77)?,
            ids: text_cfg.size_or("vocab_size", Vocabulary::CLIP_SIZE)?,
        })
    }

    fn rules(
        &self,
        text_cfg: &Object,
        vocabulary: &Vocabulary,
        cleaning: Cleaning,
        pad: u32,
    ) -> Result<Rules> {
        let ending = match self.pool {
            Pool::HighestId => Ending::StopAtHighest { pad },
            Pool::FirstOf(end) if vocabulary.closing.contains(&end) => Ending::StopAt(end),
            Pool::FirstOf(end) => {
                return Err(text_cfg.error("eos_id", format!("the tokenizer does not end a text with {end}")));
            }
            // open_clip pads on the right, whatever the tokenizer's files say.
            Pool::Last => Ending::Pad { id: pad, side: Side::Right },
        };
        Ok(Rules { repair: Some(self.clean), ..Rules::new(cleaning, ending, self.context, self.ids) })
    }
}

impl Pool {
    /// A tower pools its last token. So a text is cut after the one to pool, which only a causal tower allows.
    fn read(text_cfg: &Object) -> Result<Self> {
        let is_causal = !text_cfg.get_or("no_causal_mask", false)?;
        let cause = match text_cfg.get_or("pool_type", String::from("argmax"))?.as_str() {
            "last" if is_causal => return Ok(Self::Last),
            "last" => return text_cfg.require("use_pad_mask", false).map(|()| Self::Last),
            "argmax" if is_causal => return Ok(Self::HighestId),
            "eos" if is_causal => {
                let end = text_cfg.get("eos_id")?.map(Self::FirstOf);
                return end.ok_or_else(|| text_cfg.error("eos_id", "missing, and pool_type is \"eos\""));
            }
            name @ ("argmax" | "eos") => {
                format!("{name:?} is not supported with no_causal_mask, only \"last\"")
            }
            name => format!("{name:?} is not supported, only \"argmax\", \"eos\" or \"last\""),
        };
        Err(text_cfg.error("pool_type", cause))
    }
}
