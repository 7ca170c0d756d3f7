//! Finds the parts of a tower in a checkpoint, under the names that a library gives them.

use crate::Result;
use crate::model::description::{EncoderShape, LayerWeights, LinearWeights, MlpWeights, NormWeights};
use crate::model::files::checkpoint::{Checkpoint, Stored};

/// The tensors whose names start with a prefix.
pub struct Scope<'a> {
    checkpoint: &'a Checkpoint,
    prefix: String,
}

/// What a library calls the parts of an encoder.
pub struct LayerNames {
    /// What comes before a layer's number.
    pub list: &'static str,
    pub norm: &'static str,
    /// One layer for all three, or one each.
    pub qkv: &'static [&'static str],
    pub out: &'static str,
    /// Its norm, then its two layers.
    pub mlp: [&'static str; 3],
    pub scales: Option<[&'static str; 2]>,
}

impl<'a> Scope<'a> {
    pub fn root(checkpoint: &'a Checkpoint) -> Self {
        Self { checkpoint, prefix: String::new() }
    }

    /// A dot follows `name`, unless it ends in an underscore as PyTorch's `in_proj_` does.
    pub fn at(&self, name: &str) -> Self {
        let dot = if name.ends_with('_') { "" } else { "." };
        Self { checkpoint: self.checkpoint, prefix: format!("{}{name}{dot}", self.prefix) }
    }

    pub fn has(&self, name: &str) -> bool {
        self.checkpoint.shape(&self.path_of(name)).is_some()
    }

    /// The length of one axis of a tensor, for a size that no configuration gives.
    pub fn length(&self, name: &str, axis: usize) -> Result<usize> {
        let length = self.checkpoint.shape(&self.path_of(name)).and_then(|shape| shape.get(axis));
        length.copied().filter(|&length| length > 0).ok_or_else(|| self.error(name, "is missing or empty"))
    }

    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Stored> {
        self.checkpoint.tensor(&self.path_of(name), shape)
    }

    /// `map` of a single value, which is stored with no axis or with one.
    pub fn scalar(&self, name: &str, map: fn(f32) -> f32) -> Result<f32> {
        let tensor = self.tensor(name, &[]).or_else(|_| self.tensor(name, &[1]))?;
        let value = map(tensor.values()[0]);
        if value.is_finite() { Ok(value) } else { Err(self.error(name, "is out of range")) }
    }

    /// A linear layer with no bias.
    pub fn projection(&self, name: &str, inputs: usize, outputs: usize) -> Result<LinearWeights> {
        Ok(LinearWeights { inputs, weight: self.at(name).tensor("weight", &[outputs, inputs])?, bias: None })
    }

    pub fn linear(&self, name: &str, inputs: usize, outputs: usize) -> Result<LinearWeights> {
        self.with_bias(name, self.projection(name, inputs, outputs)?)
    }

    /// A convolution with a square window and no bias.
    pub fn convolution(
        &self,
        name: &str,
        channels: usize,
        side: usize,
        outputs: usize,
    ) -> Result<LinearWeights> {
        let weight = self.at(name).tensor("weight", &[outputs, channels, side, side])?;
        Ok(LinearWeights { inputs: channels * side * side, weight, bias: None })
    }

    pub fn with_bias(&self, name: &str, layer: LinearWeights) -> Result<LinearWeights> {
        Ok(LinearWeights { bias: Some(self.at(name).tensor("bias", &[layer.outputs()])?), ..layer })
    }

    pub fn norm(&self, name: &str, width: usize) -> Result<NormWeights> {
        let norm = self.at(name);
        Ok(NormWeights { gamma: norm.tensor("weight", &[width])?, beta: norm.tensor("bias", &[width])? })
    }

    /// Queries, keys and values, from layers that each give as many of them.
    pub fn qkv(&self, names: &[&str], width: usize) -> Result<Vec<LinearWeights>> {
        names.iter().map(|name| self.linear(name, width, 3 * width / names.len())).collect()
    }

    pub fn mlp(&self, [norm, up, down]: [&str; 3], width: usize, inner: usize) -> Result<MlpWeights> {
        Ok(MlpWeights {
            norm: self.norm(norm, width)?,
            up: self.linear(up, width, inner)?,
            down: self.linear(down, inner, width)?,
        })
    }

    pub fn layers(&self, names: &LayerNames, config: &EncoderShape) -> Result<Vec<LayerWeights>> {
        let width = config.width;
        let layer = |index| {
            let layer = self.at(&format!("{}.{index}", names.list));
            let scale = |name| layer.tensor(name, &[width]);
            Ok(LayerWeights {
                norm: layer.norm(names.norm, width)?,
                qkv: layer.qkv(names.qkv, width)?,
                out: layer.linear(names.out, width, width)?,
                mlp: layer.mlp(names.mlp, width, config.mlp)?,
                scales: match names.scales {
                    Some([of_attention, of_mlp]) => Some([scale(of_attention)?, scale(of_mlp)?]),
                    None => None,
                },
            })
        };
        (0..config.layers).map(layer).collect()
    }

    pub fn error(&self, name: &str, cause: &str) -> crate::Error {
        self.checkpoint.error(&self.path_of(name), cause)
    }

    fn path_of(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}
