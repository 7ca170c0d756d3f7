//! The first SigLIP's tokenizer from `spiece.model`, which is all that transformers saves of it.
//!
//! The file is a protocol buffer: SentencePiece's `ModelProto`.

use std::path::Path;

use tokenizers::Tokenizer;
use tokenizers::models::unigram::Unigram;
use tokenizers::normalizers::replace::ReplacePattern;
use tokenizers::normalizers::{Precompiled, Replace, Sequence};
use tokenizers::pre_tokenizers::metaspace::Metaspace;
use tokenizers::processors::template::TemplateProcessing;

use super::invalid;
use crate::{Error, Result};

// Field numbers: of the model, of a piece, and of the normaliser.
const PIECE: u64 = 1;
const NORMALIZER: u64 = 3;
const TEXT: u64 = 1;
const SCORE: u64 = 2;
const KIND: u64 = 3;
const CHARACTER_MAP: u64 = 2;
// Kinds of piece.
const UNKNOWN: u8 = 2;
const BYTE: u8 = 6;

const END: &str = "</s>";
const DAMAGED: &str = "cut off or damaged";

pub fn read(path: &Path) -> Result<Tokenizer> {
    let file = std::fs::read(path).map_err(|error| Error::file(path, error))?;
    build(&file).map_err(|error| invalid(path, error))
}

fn build(file: &[u8]) -> tokenizers::Result<Tokenizer> {
    let model = Message::parse(file).ok_or(DAMAGED)?;
    let (mut pieces, mut unknown, mut has_bytes) = (Vec::new(), None, false);
    for piece in model.all(PIECE) {
        let piece = Message::parse(piece).ok_or(DAMAGED)?;
        match piece.get(KIND) {
            Some([UNKNOWN]) => unknown = Some(pieces.len()),
            Some([BYTE]) => has_bytes = true,
            _ => {}
        }
        let score = f32::from_le_bytes(piece.get(SCORE).unwrap_or(&[0; 4]).try_into()?);
        pieces.push((str::from_utf8(piece.get(TEXT).ok_or(DAMAGED)?)?.to_owned(), f64::from(score)));
    }
    let end = pieces.iter().position(|(text, _)| text == END).ok_or("it has no end token")?;

    let mut steps = Vec::new();
    let normalizer = model.get(NORMALIZER).and_then(Message::parse).ok_or(DAMAGED)?;
    if let Some(map) = normalizer.get(CHARACTER_MAP).filter(|map| !map.is_empty()) {
        steps.push(Precompiled::from(map)?.into());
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

/// The fields of a protocol buffer, each as its number and its bytes.
struct Message<'a>(Vec<(u64, &'a [u8])>);

impl<'a> Message<'a> {
    fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let key = varint(&mut bytes)?;
            let length = match key & 7 {
                0 => varint_length(bytes)?,
                1 => 8,
                2 => usize::try_from(varint(&mut bytes)?).ok()?,
                5 => 4,
                _ => return None,
            };
            fields.push((key >> 3, bytes.split_off(..length)?));
        }
        Some(Self(fields))
    }

    fn all(&self, number: u64) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter(move |field| field.0 == number).map(|field| field.1)
    }

    fn get(&self, number: u64) -> Option<&'a [u8]> {
        self.all(number).last()
    }
}

/// A varint has seven bits a byte, lowest first; the top bit is set on all but its last byte.
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let digits = bytes.split_off(..varint_length(bytes)?)?;
    Some(digits.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

fn varint_length(bytes: &[u8]) -> Option<usize> {
    Some(bytes.iter().position(|byte| byte & 0x80 == 0)? + 1)
}
