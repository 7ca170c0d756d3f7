//! The first SigLIP's tokenizer from `spiece.model`, which is all that transformers saves of it.
//!
//! The file is a protocol buffer: SentencePiece's `ModelProto`.

use std::path::Path;

use prost::Message;
use tokenizers::Tokenizer;
use tokenizers::models::unigram::Unigram;
use tokenizers::normalizers::replace::ReplacePattern;
use tokenizers::normalizers::{Precompiled, Replace, Sequence};
use tokenizers::pre_tokenizers::metaspace::Metaspace;
use tokenizers::processors::template::TemplateProcessing;

use super::vocabulary::invalid;
use crate::{Error, Result};

const END: &str = "</s>";
const DAMAGED: &str = "cut off or damaged";

// Values of `Piece::kind` and `Trainer::algorithm`.
const UNKNOWN: i32 = 2;
const BYTE: i32 = 6;
const UNIGRAM: i32 = 1;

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

pub fn read(path: &Path) -> Result<Tokenizer> {
    let file = std::fs::read(path).map_err(|error| Error::file(path, error))?;
    build(&file).map_err(|error| invalid(path, error))
}

fn build(file: &[u8]) -> tokenizers::Result<Tokenizer> {
    let Model { pieces, trainer, normalizer } = Model::decode(file).map_err(|_| DAMAGED)?;
    let character_map = normalizer.ok_or(DAMAGED)?.character_map;
    if trainer.and_then(|trainer| trainer.algorithm).is_some_and(|algorithm| algorithm != UNIGRAM) {
        return Err("only SentencePiece's unigram models are supported".into());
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
    let ending = TemplateProcessing::builder()
        .try_single(vec!["$A", END])?
        .special_tokens(vec![(END, end as u32)])
        .build()?;

    let mut tokenizer = Tokenizer::new(Unigram::from(pieces, unknown, has_bytes)?);
    tokenizer.with_normalizer(Some(Sequence::new(steps)))?;
    tokenizer.with_pre_tokenizer(Some(Metaspace::default()));
    tokenizer.with_post_processor(Some(ending));
    Ok(tokenizer)
}
