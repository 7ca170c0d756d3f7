//! What every family is brought to: each tower as its sizes and the tensors that it is made of.
//!
//! Describing a model checks every tensor's shape, and reads no weights.

use super::files::checkpoint::Stored;
use crate::Activation;
use crate::backend::Patches;

/// One tower: an input layer, an encoder, and a head that pools its tokens into an embedding.
#[derive(Clone)]
pub struct TowerWeights {
    pub config: EncoderShape,
    /// The rows of `positions`: the tokens of an image, or the most of a text.
    pub tokens: usize,
    pub dimension: usize,
    pub input: InputWeights,
    pub positions: Stored,
    pub first_norm: Option<NormWeights>,
    pub causal: bool,
    pub layers: Vec<LayerWeights>,
    pub last_norm: NormWeights,
    pub head: HeadWeights,
}

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a model has two")]
pub enum InputWeights {
    Patches {
        /// For one image.
        geometry: Patches,
        /// For each channel, `projection` takes `scale * byte + shift`.
        scale: [f64; 3],
        shift: [f64; 3],
        projection: LinearWeights,
        class_token: Option<Stored>,
    },
    Tokens {
        vocabulary: usize,
        table: Stored,
    },
}

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a model has two")]
pub enum HeadWeights {
    /// Projects one token: an image's first, or a text's last.
    Token(LinearWeights),
    /// Attends to all tokens from a learned query.
    Probe { probe: Stored, qkv: LinearWeights, out: LinearWeights, mlp: MlpWeights },
}

#[derive(Clone)]
pub struct LayerWeights {
    pub norm: NormWeights,
    pub qkv: [LinearWeights; 3],
    pub out: LinearWeights,
    pub mlp: MlpWeights,
}

#[derive(Clone)]
pub struct MlpWeights {
    pub norm: NormWeights,
    pub up: LinearWeights,
    pub down: LinearWeights,
}

#[derive(Clone)]
pub struct LinearWeights {
    pub inputs: usize,
    pub weight: Stored,
    pub bias: Option<Stored>,
}

#[derive(Clone)]
pub struct NormWeights {
    pub gamma: Stored,
    pub beta: Stored,
}

/// What all of an encoder's layers have in common.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EncoderShape {
    pub width: usize,
    pub mlp: usize,
    pub heads: usize,
    pub layers: usize,
    pub activation: Activation,
    pub epsilon: f32,
}

/// The sizes of a tower.
#[derive(Clone, Copy, Debug)]
pub struct TowerShape {
    /// The tokens of an image, or the most tokens of a text.
    pub tokens: usize,
    /// The width of the residual stream.
    pub width: usize,
    /// The width inside an MLP.
    pub mlp: usize,
    /// Attention heads in a layer.
    pub heads: usize,
    /// Encoder layers.
    pub layers: usize,
    /// Whether a token sees only those before it. Only then may texts be shorter than `tokens`.
    pub causal: bool,
    /// Floating-point operations for one input of `tokens` tokens, as published: with no work skipped.
    pub flops: f64,
}

impl TowerWeights {
    pub fn shape(&self) -> TowerShape {
        let &Self { config: EncoderShape { width, mlp, heads, layers, .. }, tokens, causal, .. } = self;
        let input_products = match &self.input {
            InputWeights::Patches { projection, class_token, .. } => {
                (tokens - usize::from(class_token.is_some())) * projection.inputs * width
            }
            InputWeights::Tokens { .. } => 0,
        };
        let layer_products = tokens * width * (4 * width + 2 * mlp + 2 * tokens);
        let head_products = match self.head {
            HeadWeights::Token(_) => width * self.dimension,
            HeadWeights::Probe { .. } => 2 * width * ((tokens + 1) * width + mlp),
        };
        let flops = 2.0 * (input_products + layers * layer_products + head_products) as f64;
        TowerShape { tokens, width, mlp, heads, layers, causal, flops }
    }

    /// The number of token ids that it reads: none, for an image tower.
    pub fn vocabulary(&self) -> usize {
        match self.input {
            InputWeights::Patches { .. } => 0,
            InputWeights::Tokens { vocabulary, .. } => vocabulary,
        }
    }
}

/// How an image's cosines with some labels become the labels' probabilities.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scoring {
    /// The labels compete: a softmax of `scale * cosine`.
    Softmax { scale: f32 },
    /// Each label is judged alone: the sigmoid of `scale * cosine + bias`.
    Sigmoid { scale: f32, bias: f32 },
}

impl Scoring {
    pub fn probabilities(&self, cosines: &[f32]) -> Vec<f32> {
        match *self {
            Self::Softmax { scale } => {
                let mut values: Vec<f32> = cosines.iter().map(|cosine| scale * cosine).collect();
                crate::vector::softmax(&mut values);
                values
            }
            Self::Sigmoid { scale, bias } => {
                cosines.iter().map(|cosine| 1.0 / (1.0 + (-(scale * cosine + bias)).exp())).collect()
            }
        }
    }
}
