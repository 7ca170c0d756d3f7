//! What open_clip does to a text: its cleaning, and its own tokenizer, `SimpleTokenizer`.

mod mojibake;
mod repair;

use std::io::read_to_string;

use flate2::read::GzDecoder;
use serde::Deserialize;
use tokenizers::models::bpe::Merges;
use tokenizers::normalizers::Replace;
use tokenizers::normalizers::replace::ReplacePattern;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::{AddedToken, Tokenizer};

use super::clip;

/// OpenAI's, under `merges.LICENSE`. open_clip ships them too, so a model's folder need not have them.
const CLIP_MERGES: &[u8] = include_bytes!("merges.txt.gz");

const SPECIAL: [&str; 2] = ["<start_of_text>", "<end_of_text>"];
const WORD: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+";
/// The `<` of a special token that follows punctuation. open_clip reads it as more of that punctuation.
const SWALLOWED: &str = r"<(?<=[^\s\p{L}\p{N}]<)(?<!_of_text><)(?=(?:start|end)_of_text>)";

/// The values of open_clip's setting `clean`. Each repairs the text, and leaves single spaces.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Clean {
    Whitespace,
    /// Underscores become spaces.
    WhitespaceUnderscore,
    Lower,
    /// Lower case, with underscores as spaces and no other ASCII punctuation.
    Canonicalize,
}

impl Clean {
    pub(super) fn apply(self, text: &str) -> String {
        let mut text = htmlize::unescape(htmlize::unescape(repair::text(text))).into_owned();
        // Python's decoder of entities gives nothing for these, and the repair has removed any others.
        text.retain(|letter| !repair::is_ascii_control(letter));
        if matches!(self, Self::WhitespaceUnderscore | Self::Canonicalize) {
            text = text.replace('_', " ");
        }
        if self == Self::Canonicalize {
            text.retain(|letter| !letter.is_ascii_punctuation());
        }
        if matches!(self, Self::Lower | Self::Canonicalize) {
            text = text.to_lowercase();
        }
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

pub fn clip_merges() -> Merges {
    clip::merges(&read_to_string(GzDecoder::new(CLIP_MERGES)).expect("the file is gzipped text"))
}

/// The merges alone make the vocabulary: every byte, every byte that ends a word, each merge, and two
/// special tokens.
pub fn splitter(merges: Merges) -> tokenizers::Result<Tokenizer> {
    let mut bytes: Vec<char> = ByteLevel::alphabet().into_iter().collect();
    bytes.sort_unstable();
    let tokens = (bytes.iter().map(char::to_string))
        .chain(bytes.iter().map(|byte| format!("{byte}</w>")))
        .chain(merges.iter().map(|(left, right)| format!("{left}{right}")))
        .chain(SPECIAL.map(String::from));

    let mut tokenizer = clip::byte_pairs(tokens.zip(0..).collect(), merges, WORD, SPECIAL)?;
    tokenizer.with_normalizer(Some(Replace::new(ReplacePattern::Regex(SWALLOWED.into()), "< ")?))?;
    tokenizer.add_special_tokens(SPECIAL.map(|token| AddedToken::from(token, true).normalized(true)))?;
    Ok(tokenizer)
}
