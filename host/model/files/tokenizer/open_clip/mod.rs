//! What open_clip does to a text: its cleaning, and its own tokenizer, `SimpleTokenizer`.

mod mojibake;
mod repair;

use std::borrow::Cow;
use std::io::read_to_string;
use std::sync::LazyLock;

use flate2::read::GzDecoder;
use regex::Regex;
use serde::Deserialize;
use tokenizers::Tokenizer;
use tokenizers::models::bpe::Merges;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;

use super::clip;

/// OpenAI's, under `merges.LICENSE`. open_clip ships them too, so a model's folder need not have them.
const CLIP_MERGES: &[u8] = include_bytes!("merges.txt.gz");

const SPECIAL: [&str; 2] = ["<start_of_text>", "<end_of_text>"];
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i:<(?:start|end)_of_text>|'s|'t|'re|'ve|'m|'ll|'d)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+")
});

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
        let mut text = unescape(&unescape(&repair::text(text))).into_owned();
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

/// Decodes HTML entities as Python does: as a browser would, but to nothing if they stand for no text.
fn unescape(text: &str) -> Cow<'_, str> {
    let is_noncharacter =
        |letter| matches!(letter, '\u{fdd0}'..='\u{fdef}') || letter as u32 & 0xfffe == 0xfffe;
    match htmlize::unescape(text) {
        same if same == text => same,
        decoded => decoded.replace(|letter| is_ascii_control(letter) || is_noncharacter(letter), "").into(),
    }
}

/// One that is not white space.
fn is_ascii_control(letter: char) -> bool {
    letter.is_ascii_control() && !letter.is_ascii_whitespace()
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// The text as [`splitter`] needs it.
pub fn words(text: &str) -> String {
    WORD.find_iter(text).map(|word| word.as_str()).collect::<Vec<_>>().join(" ")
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

    let mut tokenizer = clip::byte_pairs(tokens.zip(0..).collect(), merges, SPECIAL)?;
    let to_bytes = ByteLevel::default().add_prefix_space(false).use_regex(false);
    tokenizer.with_pre_tokenizer(Some(Sequence::new(vec![WhitespaceSplit.into(), to_bytes.into()])));
    Ok(tokenizer)
}
