//! CLIP's tokenizer, for folders that have only `vocab.json` and `merges.txt`.

use std::path::Path;

use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::normalizers::replace::ReplacePattern;
use tokenizers::normalizers::{self, Lowercase, NFC, Replace};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::processors::roberta::RobertaProcessing;
use tokenizers::{AddedToken, SplitDelimiterBehavior, Tokenizer};

use super::vocabulary::invalid;
use crate::Result;
use crate::model::files::json::{Object, read_text};

const START: &str = "<|startoftext|>";
const END: &str = "<|endoftext|>";
const WORD: &str =
    r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+";

pub fn read(vocabulary_path: &Path, merges_path: &Path) -> Result<Tokenizer> {
    let vocabulary: Vocab = serde_json::from_str(&read_text(vocabulary_path)?)
        .map_err(|error| invalid(vocabulary_path, error))?;
    let merges = merges(&read_text(merges_path)?);
    let is_unknown = |(left, right): &&(String, String)| {
        right.is_empty() || !vocabulary.contains_key(&format!("{left}{right}"))
    };
    if let Some((left, right)) = merges.iter().find(is_unknown) {
        let line = format!("{left} {right}");
        return Err(invalid(
            merges_path,
            format!("{:?} does not make a token of vocab.json", line.trim_end()),
        ));
    }
    build(vocabulary, merges).map_err(|error| invalid(vocabulary_path, error))
}

/// The pairs in the text of a `merges.txt`.
pub fn merges(text: &str) -> Merges {
    text.lines().filter(|line| !line.is_empty() && !line.starts_with("#version")).map(pair).collect()
}

/// The pairs in a `tokenizer.json`. Older ones write each as a line of `merges.txt`.
pub fn merges_in_json(path: &Path) -> Result<Merges> {
    let model = Object::read(path)?.object("model")?;
    let lines = || Ok(model.get_or("merges", Vec::<String>::new())?.iter().map(|line| pair(line)).collect());
    model.get_or("merges", Merges::new()).or_else(|_| lines())
}

fn pair(line: &str) -> (String, String) {
    let (left, right) = line.split_once(' ').unwrap_or((line, ""));
    (left.into(), right.into())
}

fn build(vocabulary: Vocab, merges: Merges) -> tokenizers::Result<Tokenizer> {
    let spaces = Replace::new(ReplacePattern::Regex(r"\s+".into()), " ")?;
    let normalizer = normalizers::Sequence::new(vec![NFC.into(), spaces.into(), Lowercase.into()]);
    let words = Split::new(SplitPattern::Regex(WORD.into()), SplitDelimiterBehavior::Removed, true)?;
    let bytes = ByteLevel::default().add_prefix_space(false);

    let mut tokenizer = byte_pairs(vocabulary, merges, [START, END])?;
    tokenizer.with_normalizer(Some(normalizer))?;
    tokenizer.with_pre_tokenizer(Some(Sequence::new(vec![words.into(), bytes.into()])));
    Ok(tokenizer)
}

/// Merges the bytes of each word, and puts the text between two special tokens. It does not yet find words.
pub fn byte_pairs(
    vocabulary: Vocab,
    merges: Merges,
    [start, end]: [&str; 2],
) -> tokenizers::Result<Tokenizer> {
    let special =
        |token: &str| vocabulary.get(token).map(|&id| (token.into(), id)).ok_or(format!("no {token}"));
    let ends = RobertaProcessing::new(special(end)?, special(start)?).trim_offsets(false);
    let model = BPE::builder()
        .vocab_and_merges(vocabulary, merges)
        .unk_token(end.into())
        .end_of_word_suffix("</w>".into())
        .build()?;

    let mut tokenizer = Tokenizer::new(model);
    tokenizer.with_post_processor(Some(ends));
    tokenizer.add_special_tokens([start, end].map(|token| AddedToken::from(token, true)))?;
    Ok(tokenizer)
}
