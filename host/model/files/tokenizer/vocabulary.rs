//! A tokenizer as its own files give it, in any of their forms.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use tokenizers::{Encoding, ModelWrapper, PaddingDirection, Token, TruncationDirection};

use super::sentencepiece::{self, Layout};
use super::{Side, clip, open_clip};
use crate::model::files::json::read_text;
use crate::model::files::repository::Repository;
use crate::{Error, Result};

/// A tokenizer is in the first of these that a model has.
const FILE_NAMES: [&str; 4] = ["tokenizer.json", "vocab.json", "spiece.model", "sentencepiece.bpe.model"];

/// The tokens, and how a text is split into them.
pub struct Vocabulary {
    path: PathBuf,
    pub(super) splitter: tokenizers::Tokenizer,
    /// The special tokens that go before every text, and after it.
    pub opening: Vec<u32>,
    pub closing: Vec<u32>,
}

impl Vocabulary {
    /// The number of tokens in [`Vocabulary::of_open_clip`] with no files.
    pub const CLIP_SIZE: usize = 49408;

    /// Brings the files to this machine: the main one, and `merges.txt` if that needs it.
    pub fn fetch(repository: &Repository) -> Result<(PathBuf, Option<PathBuf>)> {
        let path = repository.first_of(&FILE_NAMES)?;
        let merges = path.ends_with("vocab.json").then(|| repository.file("merges.txt")).transpose()?;
        Ok((path, merges))
    }

    pub fn read(repository: &Repository) -> Result<Self> {
        let (path, merges) = Self::fetch(repository)?;
        let splitter = match merges {
            Some(merges) => clip::read(&path, &merges)?,
            None if path.ends_with("spiece.model") => sentencepiece::read(&path, Layout::Plain)?,
            None if path.ends_with("sentencepiece.bpe.model") => {
                sentencepiece::read(&path, Layout::XlmRoberta)?
            }
            None => read_text(&path)?.parse().map_err(|error| invalid(&path, error))?,
        };
        Self::new(path, splitter)
    }

    /// open_clip's own tokenizer, with the merges in a model's files or else with CLIP's.
    pub fn of_open_clip(files: Option<&Repository>) -> Result<Self> {
        let (path, merges) = match files.map(Self::fetch).transpose()? {
            Some((_, Some(path))) => (path.clone(), clip::merges(&read_text(&path)?)),
            Some((path, None)) => (path.clone(), clip::merges_in_json(&path)?),
            None => ("CLIP's vocabulary".into(), open_clip::clip_merges()),
        };
        let splitter = open_clip::splitter(merges).map_err(|error| invalid(&path, error))?;
        Self::new(path, splitter)
    }

    fn new(path: PathBuf, splitter: tokenizers::Tokenizer) -> Result<Self> {
        let (opening, closing) = special_tokens(&splitter).map_err(|error| invalid(&path, error))?;
        Ok(Self { path, splitter, opening, closing })
    }

    /// Whether a model has a tokenizer's files. Not knowing is an error.
    pub fn is_in(repository: &Repository) -> Result<bool> {
        if FILE_NAMES.iter().any(|name| repository.local(name).is_some()) {
            return Ok(true);
        }
        Ok(FILE_NAMES.iter().find_map(|name| repository.optional(name).transpose()).transpose()?.is_some())
    }

    /// Treats a unigram model's pieces as transformers' classes for T5 and XLM-R do, whatever the file says.
    pub fn rebuild_unigram(&mut self) -> Result<()> {
        sentencepiece::rebuild(&mut self.splitter).map_err(|error| invalid(&self.path, error))
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.splitter.token_to_id(token)
    }

    pub fn is_unigram(&self) -> bool {
        matches!(self.splitter.get_model(), ModelWrapper::Unigram(_))
    }

    pub fn pad_token(&self) -> Option<&str> {
        self.splitter.get_padding().map(|padding| padding.pad_token.as_str())
    }

    pub fn padding_side(&self) -> Option<Side> {
        self.splitter.get_padding().map(|padding| match padding.direction {
            PaddingDirection::Left => Side::Left,
            PaddingDirection::Right => Side::Right,
        })
    }

    pub fn truncation_side(&self) -> Option<Side> {
        self.splitter.get_truncation().map(|truncation| match truncation.direction {
            TruncationDirection::Left => Side::Left,
            TruncationDirection::Right => Side::Right,
        })
    }

    pub fn error(&self, cause: impl Display) -> Error {
        Error::file(&self.path, cause)
    }
}

/// What the tokenizer puts on either side of a text, found by giving it one that no token can be taken for.
fn special_tokens(splitter: &tokenizers::Tokenizer) -> tokenizers::Result<(Vec<u32>, Vec<u32>)> {
    use tokenizers::PostProcessor;
    const TEXT: u32 = u32::MAX;
    let Some(processor) = splitter.get_post_processor() else { return Ok(Default::default()) };
    let text = Encoding::from_tokens(vec![Token::new(TEXT, String::new(), (0, 0))], 0);
    match processor.process(text, None, true)?.get_ids().split(|&id| id == TEXT).collect::<Vec<_>>()[..] {
        [opening, closing] => Ok((opening.to_vec(), closing.to_vec())),
        _ => Err("its template does not hold the text once".into()),
    }
}

pub(super) fn invalid(path: &Path, error: impl Display) -> Error {
    Error::file(path, format!("not a valid tokenizer: {error}"))
}
