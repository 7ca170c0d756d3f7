//! The numbers in which a model's largest products are made.

use std::fmt;
use std::str::FromStr;

use crate::backend::INT8_ALIGNMENT;
use crate::model::description::{InputWeights, TowerWeights};
use crate::{Error, Result};

/// A precision, written `f16` or `int8`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// f16 with sums in f32 on a GPU, and f32 on the CPU.
    #[default]
    F16,
    /// Signed bytes for each layer's two matmuls that read the residual stream, but for some in the first two
    /// layers. On `hopper`, an image tower's last MLPs also end in FP8. It needs no calibration.
    Int8,
}

impl Precision {
    /// What a tower runs in, if this is asked for. One with no encoder has nothing to round.
    pub(crate) fn of(self, tower: &TowerWeights) -> Result<Self> {
        match tower.config.width {
            _ if tower.layers.is_empty() => Ok(Self::F16),
            width if self == Self::Int8 && !width.is_multiple_of(INT8_ALIGNMENT) => {
                Err(Error::Invalid(format!(
                    "int8 needs a width that is a multiple of {INT8_ALIGNMENT}, and this model has {width}"
                )))
            }
            _ => Ok(self),
        }
    }
}

/// How much of one layer is in eight bits, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
pub(super) enum LayerPrecision {
    F16,
    /// The matmul for queries, keys and values is in signed bytes.
    Int8Qkv,
    /// So is the MLP's first.
    Int8,
    /// The MLP's second matmul is in FP8 too, if the back end has that.
    Int8AndFp8,
}

impl LayerPrecision {
    /// For layer `index` of a tower in eight bits. The earlier a rounding, the more the layers after it magnify it.
    pub(super) fn in_eight_bits(tower: &TowerWeights, index: usize, has_fp8: bool) -> Self {
        const EARLY_LAYERS: usize = 2;
        let layers = tower.layers.len();
        let is_early = index < EARLY_LAYERS.min(layers / 2);
        // A text is often a lone query, which would lose accuracy and gain no speed.
        let takes_fp8 =
            tower.config.activation.is_gated() && !matches!(tower.input, InputWeights::Tokens { .. });
        match index {
            // The trained SigLIPs stay above cosine 0.998 with FP8 or with these layers' QKV in bytes, but not with both.
            _ if is_early && has_fp8 => Self::F16,
            _ if is_early => Self::Int8Qkv,
            // Of twelve layers, six in FP8 would take a trained SigLIP 2 below cosine 0.998.
            _ if index >= layers * 7 / 12 && takes_fp8 => Self::Int8AndFp8,
            _ => Self::Int8,
        }
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "f16" => Ok(Self::F16),
            "int8" => Ok(Self::Int8),
            _ => Err(Error::Invalid(format!("unknown precision {name:?}: expected f16 or int8"))),
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::F16 => "f16",
            Self::Int8 => "int8",
        })
    }
}
