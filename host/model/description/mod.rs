//! What every family is brought to: each tower as its sizes and the tensors that it is made of.
//!
//! Describing a model checks every tensor's shape, and reads no weights.

mod scoring;
mod shape;
mod tensors;

pub use self::scoring::Scoring;
pub use self::shape::TowerShape;
use super::files::checkpoint::Stored;
use crate::Activation;
use crate::backend::Patches;

/// One tower: an input layer, an encoder, and a head that pools its tokens into an embedding.
#[derive(Clone)]
pub struct TowerWeights {
    pub config: EncoderShape,
    /// The most tokens of an input.
    pub tokens: usize,
    pub dimension: usize,
    pub input: InputWeights,
    /// A row for each token, or a square table that is resized for [`InputWeights::FreePatches`].
    pub positions: Stored,
    pub rotary: Option<Rotary>,
    pub first_norm: Option<NormWeights>,
    pub causal: bool,
    pub layers: Vec<LayerWeights>,
    pub head: HeadWeights,
}

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a model has two")]
pub enum InputWeights {
    /// Every image has one size. The projection's inputs are in (channel, y, x) order.
    Patches {
        /// For one image.
        geometry: Patches,
        normalisation: Normalisation,
        projection: LinearWeights,
        class_token: Option<Stored>,
    },
    /// Each image has its own grid of patches. The projection's inputs are in (y, x, channel) order.
    FreePatches {
        patch: usize,
        normalisation: Normalisation,
        projection: LinearWeights,
    },
    /// The tokens are the mean of a ResNet's last feature map, then that map's pixels.
    ResNet(ResNetWeights),
    Tokens {
        vocabulary: usize,
        table: Stored,
    },
}

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a model has two")]
pub enum HeadWeights {
    /// Normalises one token, an image's first or a text's last, and may project it.
    Token { norm: NormWeights, projection: Option<LinearWeights> },
    /// Normalises all tokens, and attends to them from a learned query.
    Probe(ProbeWeights),
    /// Attends to all tokens from the first. It follows a ResNet, with no encoder between them.
    Attention { qkv: Vec<LinearWeights>, out: LinearWeights },
}

#[derive(Clone)]
pub struct ProbeWeights {
    pub norm: NormWeights,
    pub probe: Stored,
    pub heads: usize,
    pub qkv: Vec<LinearWeights>,
    pub out: LinearWeights,
    pub mlp: MlpWeights,
    pub projection: Option<LinearWeights>,
}

#[derive(Clone)]
pub struct LayerWeights {
    pub norm: NormWeights,
    /// Queries, keys and values, in one layer or in several.
    pub qkv: Vec<LinearWeights>,
    pub out: LinearWeights,
    pub mlp: MlpWeights,
    /// Learned factors on what the attention, and what the MLP, adds to the stream.
    pub scales: Option<[Stored; 2]>,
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

#[derive(Clone)]
pub struct ResNetWeights {
    /// The side of an image, a multiple of [`ResNetWeights::REDUCTION`].
    pub side: usize,
    pub normalisation: Normalisation,
    /// 3x3 convolutions. The first has a stride of 2, and a 2x2 average pool follows the last.
    pub stem: [ConvolutionWeights; 3],
    pub blocks: Vec<BottleneckWeights>,
}

/// `relu(widen(mix(narrow(x))) + shortcut(x))`, where `mix` is 3x3 and the others are 1x1.
#[derive(Clone)]
pub struct BottleneckWeights {
    pub narrow: ConvolutionWeights,
    pub mix: ConvolutionWeights,
    /// Whether a 2x2 average pool comes before `widen` and before `shortcut`.
    pub halves: bool,
    pub widen: ConvolutionWeights,
    /// Left out where `x` has the output's shape already.
    pub shortcut: Option<ConvolutionWeights>,
}

/// A convolution, and the batch norm that follows it.
#[derive(Clone)]
pub struct ConvolutionWeights {
    /// Channels in the convolution's input.
    pub channels: usize,
    /// Its inputs are in (channel, y, x) order.
    pub layer: LinearWeights,
    pub norm: NormWeights,
    pub mean: Stored,
    pub variance: Stored,
}

/// For each channel, a model takes `scale * byte + shift`.
#[derive(Clone, Copy)]
pub struct Normalisation {
    pub scale: [f64; 3],
    pub shift: [f64; 3],
}

/// Rotary positions in two dimensions, for [`InputWeights::Patches`]. Patch `i` of `n` along an axis is at
/// `(first + i) / n * span`.
#[derive(Clone, Copy)]
pub struct Rotary {
    pub first: u32,
    pub span: u32,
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

impl Normalisation {
    /// `(rescale * byte - mean) / deviation`
    pub fn new(rescale: f64, mean: [f64; 3], deviation: [f64; 3]) -> Self {
        Self {
            scale: deviation.map(|deviation| rescale / deviation),
            shift: std::array::from_fn(|channel| -mean[channel] / deviation[channel]),
        }
    }

    /// What gives the same, with a `rescale` of 1/255.
    pub fn mean_and_deviation(self) -> [[f64; 3]; 2] {
        let deviation = self.scale.map(|scale| 1.0 / (255.0 * scale));
        [std::array::from_fn(|channel| -self.shift[channel] * deviation[channel]), deviation]
    }
}

impl TowerWeights {
    /// That of an image tower.
    pub fn normalisation(&self) -> Option<Normalisation> {
        match self.input {
            InputWeights::Patches { normalisation, .. }
            | InputWeights::FreePatches { normalisation, .. }
            | InputWeights::ResNet(ResNetWeights { normalisation, .. }) => Some(normalisation),
            InputWeights::Tokens { .. } => None,
        }
    }
}

impl LinearWeights {
    pub fn outputs(&self) -> usize {
        self.weight.count() / self.inputs
    }
}

impl ResNetWeights {
    /// How many times an image's side is that of the last feature map.
    pub const REDUCTION: usize = 32;
}
