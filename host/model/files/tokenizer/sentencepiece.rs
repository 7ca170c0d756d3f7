//! A tokenizer from SentencePiece's own file, which is all that transformers saves of the first SigLIP's.
//!
//! The file is a protocol buffer: SentencePiece's `ModelProto`.

use std::path::Path;

use prost::Message;
use tokenizers::models::unigram::Unigram;
use tokenizers::normalizers::replace::ReplacePattern;
use tokenizers::normalizers::{Precompiled, Replace, Sequence};
use tokenizers::pre_tokenizers::metaspace::Metaspace;
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::processors::template::TemplateProcessing;
use tokenizers::{AddedToken, ModelWrapper, NormalizerWrapper, Tokenizer, pre_tokenizers};

use super::vocabulary::invalid;
use crate::{Error, Result};

const START: &str = "<s>";
const END: &str = "</s>";
const UNKNOWN_TOKEN: &str = "<unk>";
/// In the order of their ids in XLM-R, where the last comes after all other pieces.
const SPECIAL: [&str; 5] = [START, "<pad>", END, UNKNOWN_TOKEN, "<mask>"];
const DAMAGED: &str = "cut off or damaged";

// Values of `Piece::kind` and `Trainer::algorithm`.
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const BYTE: i32 = 6;
const UNIGRAM: i32 = 1;

/// How transformers numbers the pieces, and what it puts around a text.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// As in the file, with an end token.
    Plain,
    /// Four special tokens in place of the file's first three and a mask token last, with a start token too.
    XlmRoberta,
}

#[derive(Message)]
struct Model {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<Piece>,
    #[prost(message, optional, tag = "2")]
    trainer: Option<Trainer>,
    #[prost(message, optional, tag = "3")]
    normalizer: Option<Normalizer>,
}

#[derive(Message)]
struct Piece {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(float, tag = "2")]
    score: f32,
    #[prost(int32, tag = "3")]
    kind: i32,
}

#[derive(Message)]
struct Trainer {
    #[prost(int32, optional, tag = "3")]
    algorithm: Option<i32>,
}

#[derive(Message)]
struct Normalizer {
    #[prost(bytes = "vec", tag = "2")]
    character_map: Vec<u8>,
}

pub fn read(path: &Path, layout: Layout) -> Result<Tokenizer> {
    let file = std::fs::read(path).map_err(|error| Error::file(path, error))?;
    build(&file, layout).map_err(|error| invalid(path, error))
}

fn build(file: &[u8], layout: Layout) -> tokenizers::Result<Tokenizer> {
    let Model { mut pieces, trainer, normalizer } = Model::decode(file).map_err(|_| DAMAGED)?;
    let character_map = normalizer.ok_or(DAMAGED)?.character_map;
    if trainer.and_then(|trainer| trainer.algorithm).is_some_and(|algorithm| algorithm != UNIGRAM) {
        return Err("only SentencePiece's unigram models are supported".into());
    }
    if layout == Layout::XlmRoberta {
        let kind = |text| if text == UNKNOWN_TOKEN { UNKNOWN } else { CONTROL };
        let [first @ .., mask] =
            SPECIAL.map(|text| Piece { text: text.into(), score: 0.0, kind: kind(text) });
        pieces.splice(..pieces.len().min(3), first);
        pieces.push(mask);
    }
    let end = pieces.iter().position(|piece| piece.text == END).ok_or("it has no end token")?;
    let unknown = pieces.iter().position(|piece| piece.kind == UNKNOWN);
    let has_bytes = pieces.iter().any(|piece| piece.kind == BYTE);
    let pieces = pieces.into_iter().map(|piece| (piece.text, f64::from(piece.score))).collect();

    let mut steps = Vec::new();
    if !character_map.is_empty() {
        steps.push(Precompiled::from(&character_map)?.into());
    }
    steps.push(Replace::new(ReplacePattern::Regex(" {2,}".into()), " ")?.into());
    let template = if layout == Layout::XlmRoberta { vec![START, "$A", END] } else { vec!["$A", END] };
    let ending = TemplateProcessing::builder()
        .try_single(template)?
        .special_tokens(vec![(START, 0), (END, end as u32)])
        .build()?;

    let mut tokenizer = Tokenizer::new(Unigram::from(pieces, unknown, has_bytes)?);
    tokenizer.with_normalizer(Some(Sequence::new(steps)))?;
    tokenizer.with_pre_tokenizer(Some(Metaspace::default()));
    tokenizer.with_post_processor(Some(ending));
    Ok(tokenizer)
}

/// Keeps only the pieces and the map of characters. Words are then split at any white space, what the pieces
/// cannot spell is unknown, and the special tokens are recognised in a text.
pub fn rebuild(tokenizer: &mut Tokenizer) -> tokenizers::Result<()> {
    let ModelWrapper::Unigram(model) = tokenizer.get_model() else {
        return Err("its tokenizer_class needs a unigram model".into());
    };
    if model.byte_fallback() {
        let unknown = tokenizer.token_to_id(UNKNOWN_TOKEN).map(|id| id as usize);
        let pieces = model.iter().cloned().collect();
        tokenizer.with_model(Unigram::from(pieces, unknown, false)?);
    }
    let steps = match tokenizer.get_normalizer() {
        Some(NormalizerWrapper::Sequence(steps)) => steps.as_ref(),
        step => step.map(std::slice::from_ref).unwrap_or_default(),
    };
    let character_map = steps.iter().find(|step| matches!(step, NormalizerWrapper::Precompiled(_))).cloned();
    tokenizer.with_normalizer(character_map)?;
    let words = vec![WhitespaceSplit.into(), Metaspace::default().into()];
    tokenizer.with_pre_tokenizer(Some(pre_tokenizers::sequence::Sequence::new(words)));

    let added = tokenizer.get_added_vocabulary().get_vocab();
    let is_unmarked = |token: &&str| tokenizer.token_to_id(token).is_some() && !added.contains_key(*token);
    let unmarked: Vec<&str> = SPECIAL.into_iter().filter(is_unmarked).collect();
    tokenizer.add_special_tokens(unmarked.into_iter().map(|token| AddedToken::from(token, true)))?;
    Ok(())
}
