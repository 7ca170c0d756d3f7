//! Texts to token ids, as transformers gives them.

mod clip;
mod sentencepiece;

use std::path::{Path, PathBuf};

use tokenizers::ModelWrapper;
use tokenizers::normalizers::{Sequence, Strip};

use super::config::{Config, Family};
use super::json::{Object, read_text};
use super::repository::Repository;
use crate::{Error, Result};

/// A tokenizer is in the first of these that a model has.
const FILE_NAMES: [&str; 3] = ["tokenizer.json", "vocab.json", "spiece.model"];

pub struct Tokenizer {
    path: PathBuf,
    inner: tokenizers::Tokenizer,
    cleaning: Cleaning,
    ending: Ending,
    vocabulary: usize,
}

/// What transformers does to a text beyond what the tokenizer's file says.
enum Cleaning {
    None,
    Lowercase,
    /// The first SigLIP's: lower case, no ASCII punctuation, single spaces.
    Canonical,
}

enum Ending {
    /// CLIP pools at the first of these tokens, and being causal needs nothing after it.
    StopAt(u32),
    /// SigLIP has no mask, so the padding counts.
    Pad { id: u32, length: usize },
}

/// A tokenizer's files, all on this machine.
struct Files {
    main: PathBuf,
    merges: Option<PathBuf>,
    settings: Option<PathBuf>,
}

impl Files {
    fn fetch(repository: &Repository) -> Result<Self> {
        let main = repository.first_of(&FILE_NAMES)?;
        let merges = main.ends_with("vocab.json").then(|| repository.file("merges.txt")).transpose()?;
        // The defaults serve for the published models.
        Ok(Self { main, merges, settings: repository.file("tokenizer_config.json").ok() })
    }
}

impl Tokenizer {
    /// Downloads the files with the rest of the model, so that it works offline from then on. Images
    /// need none of them, so a failure is only reported by [`Tokenizer::read`].
    pub fn prefetch(repository: &Repository) {
        let _ = Files::fetch(repository);
    }

    pub fn read(repository: &Repository, config: &Config) -> Result<Self> {
        let Files { main: path, merges, settings } = Files::fetch(repository)?;
        let settings = settings.as_deref().map(Object::read).transpose()?.unwrap_or_default();
        let mut inner = match merges {
            Some(merges) => clip::read(&path, &merges)?,
            None if path.ends_with("spiece.model") => sentencepiece::read(&path)?,
            None => read_text(&path)?.parse().map_err(|error| invalid(&path, error))?,
        };

        inner.with_padding(None).with_truncation(None).map_err(|error| invalid(&path, error))?;
        let empty_text = inner.encode_fast("", true).map_err(|error| invalid(&path, error))?;
        if empty_text.len() > config.context {
            return Err(Error::file(path, "its special tokens do not fit in max_position_embeddings"));
        }
        // This cuts the text before the special tokens are added, so a long one keeps its end token.
        let truncation = tokenizers::TruncationParams { max_length: config.context, ..Default::default() };
        inner.with_truncation(Some(truncation)).map_err(|error| invalid(&path, error))?;

        let first_siglip =
            config.family == Family::Siglip && matches!(inner.get_model(), ModelWrapper::Unigram(_));
        let cleaning = match settings.get::<String>("tokenizer_class")?.as_deref() {
            Some("Siglip2Tokenizer") => Cleaning::Lowercase,
            Some("SiglipTokenizer") | None if first_siglip => Cleaning::Canonical,
            _ => Cleaning::None,
        };
        if let Cleaning::Canonical = cleaning {
            // SentencePiece trims last, when invisible characters have become spaces.
            let steps = inner.get_normalizer().cloned().into_iter().chain([Strip::new(true, true).into()]);
            inner
                .with_normalizer(Some(Sequence::new(steps.collect())))
                .map_err(|error| invalid(&path, error))?;
        }
        let ending = match config.family {
            // Not the configuration's eos_token_id, which is wrong in many checkpoints.
            Family::Clip => Ending::StopAt(
                *empty_text.get_ids().last().ok_or_else(|| Error::file(&path, "it adds no end token"))?,
            ),
            Family::Siglip => {
                let token = pad_token(&settings)?
                    .unwrap_or_else(|| if first_siglip { "</s>" } else { "<pad>" }.into());
                let id = inner.token_to_id(&token);
                let id = id.ok_or_else(|| Error::file(&path, format!("it lacks the pad token {token:?}")))?;
                Ending::Pad { id, length: config.context }
            }
        };
        Ok(Self { path, inner, cleaning, ending, vocabulary: config.vocabulary })
    }

    /// The ids of a text, ending with the token that is pooled.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let text = match self.cleaning {
            Cleaning::None => text.to_owned(),
            Cleaning::Lowercase => text.chars().flat_map(char::to_lowercase).collect(),
            Cleaning::Canonical => canonical(text),
        };
        let encoding = self.inner.encode_fast(text, true).map_err(|error| Error::file(&self.path, error))?;
        let mut ids = encoding.get_ids().to_vec();
        match self.ending {
            Ending::StopAt(end) => ids.truncate(ids.iter().take_while(|&&id| id != end).count() + 1),
            Ending::Pad { id, length } => ids.resize(length, id),
        }
        if let Some(id) = ids.iter().find(|&&id| id as usize >= self.vocabulary) {
            let cause = format!("token {id} is outside config.json's vocab_size, {}", self.vocabulary);
            return Err(Error::file(&self.path, cause));
        }
        Ok(ids)
    }
}

fn invalid(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::file(path, format!("not a valid tokenizer: {error}"))
}

/// It is written as a string, or as an object with the string in `content`.
fn pad_token(settings: &Object) -> Result<Option<String>> {
    settings.get("pad_token").or_else(|_| settings.object("pad_token")?.get("content"))
}

fn canonical(text: &str) -> String {
    // Python also takes four control characters for white space, and SentencePiece its own mark.
    let is_space = |letter: char| letter.is_whitespace() || matches!(letter, '\x1c'..='\x1f' | '▁');
    let text = text.to_lowercase().replace(|letter: char| letter.is_ascii_punctuation(), "");
    text.split(is_space).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
