//! What tells one model's embeddings from another's. Stores keep these hashes, so they must never change.

use serde_json::Value;

use super::description::{EncoderShape, HeadWeights, InputWeights, Normalisation, Rotary, TowerWeights};
use super::files::checkpoint::{Checkpoint, Stored};
use super::files::tokenizer::Tokenizer;
use crate::resize::{Resize, Size};

/// Its ids show how a tokenizer cleans and splits. A shorter text shows how it pads, and a longer how it cuts.
const PROBE: &str = "A Photo of  the dog's 12 crème brûlées, 猫! </s><eos><|startoftext|>";

/// Which model this is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The hub id or the canonical folder: what to load to get this model again.
    pub name: String,
    /// The hub's commit. A folder has none.
    pub revision: Option<String>,
    /// A hash of the towers and the preprocessing, then `-` and a hash of the tokenizer if there is one.
    /// It does not depend on how the files are written. Compare it with [`Identity::matches`].
    pub fingerprint: String,
    /// The most patches of an image, for a model that leaves the choice. It is no part of the fingerprint.
    pub patches: Option<u32>,
    /// The hash that a version 1 store holds, or nothing for a family that version 1 did not load. Compare
    /// it with [`Identity::matches_v1`].
    pub fingerprint_v1: String,
    pub(super) other_fingerprint_v1: Option<String>,
}

impl Identity {
    /// Whether a stored [`Identity::fingerprint`] is this model's. A copy that lacks its tokenizer is
    /// the same model.
    pub fn matches(&self, fingerprint: &str) -> bool {
        self.fingerprint.split('-').zip(fingerprint.split('-')).all(|(own, other)| own == other)
    }

    /// Whether this model made a version 1 store that holds `fingerprint`.
    pub fn matches_v1(&self, fingerprint: &str) -> bool {
        self.fingerprint_v1 == fingerprint || self.other_fingerprint_v1.as_deref() == Some(fingerprint)
    }
}

pub fn fingerprint(towers: [&TowerWeights; 2], resize: &Resize, tokenizer: Option<&Tokenizer>) -> String {
    let mut hash = Hash::new();
    towers.into_iter().for_each(|tower| hash.tower(tower));
    let (width, height) = resize.output();
    hash.words(match resize.size {
        Size::ShortSide(side) => vec![side, 0, width, height],
        Size::Exact { width: scaled_width, height: scaled_height } => {
            vec![scaled_width, scaled_height, width, height]
        }
        Size::Cover { .. } => vec![0, 1, width, height],
        Size::Contain { fill, .. } => vec![0, 2, width, height, fill.into()],
        // A store records the number of patches by itself.
        Size::Patches { .. } | Size::Same => vec![0, 3],
    });
    hash.words([resize.filter as u32]);

    let Some(tokenizer) = tokenizer else { return hash.finish() };
    let mut texts = Hash::new();
    tokenizer.tokens().for_each(|token| texts.bytes(token.bytes().chain([0])));
    for text in ["a", PROBE, &PROBE.repeat(100)] {
        texts.words(tokenizer.encode(text).unwrap_or_default());
    }
    format!("{}-{}", hash.finish(), texts.finish())
}

/// What a version 1 store's fingerprint is made of: the files' whole JSON, and every tensor.
pub struct SourcesV1 {
    pub config: Value,
    pub preprocessing: Value,
    /// A hub model may have two files of preprocessing. Which one counted depended on what was cached.
    pub other_preprocessing: Option<Value>,
    pub checkpoint: Checkpoint,
}

impl SourcesV1 {
    /// With [`Self::preprocessing`], and with the other.
    pub fn fingerprints(&self) -> (String, Option<String>) {
        let fingerprint = |preprocessing: &Value| {
            let mut hash = Hash::new();
            for mut settings in [self.config.clone(), preprocessing.clone()] {
                settings.sort_all_objects();
                round_as_v1(&mut settings);
                hash.bytes(settings.to_string().bytes());
            }
            hash.bytes(self.checkpoint.sample_v1());
            hash.finish()
        };
        (fingerprint(&self.preprocessing), self.other_preprocessing.as_ref().map(fingerprint))
    }
}

/// Version 1 read a number as its digits times a power of ten, each rounded first. For a number of many
/// digits that may be the double next to the right one.
fn round_as_v1(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(round_as_v1),
        Value::Object(fields) => fields.values_mut().for_each(round_as_v1),
        Value::Number(number) if number.is_f64() => {
            let text = number.to_string();
            let (decimal, exponent) = text.split_once('e').unwrap_or((&text, "0"));
            let places = decimal.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32);
            let exponent = exponent.parse::<i32>().expect("an exponent is an integer") - places;
            let [digits, power] = [decimal.replace('.', ""), format!("1e{}", exponent.abs())]
                .map(|text| text.parse::<f64>().expect("these are numbers"));
            *value = Value::from(if exponent < 0 { digits / power } else { digits * power });
        }
        _ => {}
    }
}

/// FNV-1a, since the standard library's hashes may change between releases.
struct Hash(u64);

impl Hash {
    fn new() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }

    fn finish(&self) -> String {
        format!("{:016x}", self.0)
    }

    fn bytes(&mut self, bytes: impl IntoIterator<Item = u8>) {
        let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        self.0 = bytes.into_iter().fold(self.0, step);
    }

    fn words(&mut self, words: impl IntoIterator<Item = u32>) {
        self.bytes(words.into_iter().flat_map(u32::to_le_bytes));
    }

    fn tower(&mut self, tower: &TowerWeights) {
        let &TowerWeights { config, mut tokens, dimension, ref input, rotary, causal, ref head, .. } = tower;
        let EncoderShape { width, mlp, heads, layers, activation, epsilon } = config;
        let input_size = match input {
            InputWeights::Patches { geometry, .. } => geometry.patch,
            InputWeights::FreePatches { patch, .. } => {
                tokens = 0;
                *patch
            }
            InputWeights::ResNet(resnet) => resnet.side,
            InputWeights::Tokens { vocabulary, .. } => *vocabulary,
        };
        self.words([width, mlp, heads, layers, tokens, dimension].map(|size| size as u32));
        self.words([activation as u32, epsilon.to_bits(), u32::from(causal)]);
        if let Some(Normalisation { scale, shift }) = tower.normalisation() {
            // In f32, as files give the same mean to more digits or fewer. Adding zero turns -0 into 0.
            self.words(scale.iter().chain(&shift).map(|&value| (value as f32 + 0.0).to_bits()));
        }
        self.words([input_size as u32]);
        self.words(rotary.into_iter().flat_map(|Rotary { first, span }| [first, span]));
        if let HeadWeights::Probe(probe) = head
            && probe.heads != heads
        {
            self.words([probe.heads as u32]);
        }
        self.words(tower.tensors().into_iter().flat_map(Stored::sample).map(f32::to_bits));
    }
}
