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
use crate::model::files::json::read_text;

const START: &str = "<|startoftext|>";
const END: &str = "<|endoftext|>";
const WORD: &str =
    r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+";

pub fn read(vocabulary_path: &Path, merges_path: &Path) -> Result<Tokenizer> {
    let vocabulary: Vocab = serde_json::from_str(&read_text(vocabulary_path)?)
        .map_err(|error| invalid(vocabulary_path, error))?;
    let mut merges = Merges::new();
    for line in
        read_text(merges_path)?.lines().filter(|line| !line.is_empty() && !line.starts_with("#version"))
    {
        let (left, right) = line
            .split_once(' ')
            .filter(|(left, right)| vocabulary.contains_key(&format!("{left}{right}")))
            .ok_or_else(|| invalid(merges_path, format!("{line:?} does not make a token of vocab.json")))?;
        merges.push((left.into(), right.into()));
    }
    build(vocabulary, merges).map_err(|error| invalid(vocabulary_path, error))
}

fn build(vocabulary: Vocab, merges: Merges) -> tokenizers::Result<Tokenizer> {
    let special =
        |token: &str| vocabulary.get(token).map(|&id| (token.into(), id)).ok_or(format!("no {token}"));
    let ends = RobertaProcessing::new(special(END)?, special(START)?).trim_offsets(false);
    let model = BPE::builder()
        .vocab_and_merges(vocabulary, merges)
        .unk_token(END.into())
        .end_of_word_suffix("</w>".into())
        .build()?;
    let spaces = Replace::new(ReplacePattern::Regex(r"\s+".into()), " ")?;
    let words = Split::new(SplitPattern::Regex(WORD.into()), SplitDelimiterBehavior::Removed, true)?;
    let bytes = ByteLevel::default().add_prefix_space(false);

    let mut tokenizer = Tokenizer::new(model);
    tokenizer.with_normalizer(Some(normalizers::Sequence::new(vec![
        NFC.into(),
        spaces.into(),
        Lowercase.into(),
    ])))?;
    tokenizer.with_pre_tokenizer(Some(Sequence::new(vec![words.into(), bytes.into()])));
    tokenizer.with_post_processor(Some(ends));
    tokenizer.add_special_tokens([START, END].map(|token| AddedToken::from(token, true)))?;
    Ok(tokenizer)
}
