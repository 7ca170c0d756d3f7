//! The names that transformers gives to the parts of any tower.

use super::TextSizes;
use crate::Result;
use crate::model::description::{
    EncoderShape, HeadWeights, InputWeights, LayerWeights, LinearWeights, MlpWeights, NormWeights,
    TowerWeights,
};
use crate::model::files::checkpoint::{Checkpoint, Stored};

/// The tensors whose names start with a prefix.
pub struct Scope<'a> {
    checkpoint: &'a Checkpoint,
    prefix: String,
}

impl<'a> Scope<'a> {
    pub fn root(checkpoint: &'a Checkpoint) -> Self {
        Self { checkpoint, prefix: String::new() }
    }

    pub fn at(&self, name: &str) -> Self {
        Self { checkpoint: self.checkpoint, prefix: format!("{}{name}.", self.prefix) }
    }

    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Stored> {
        self.checkpoint.tensor(&format!("{}{name}", self.prefix), shape)
    }

    /// `map` of a single value, which is stored with no axis or with one.
    pub fn scalar(&self, name: &str, map: fn(f32) -> f32) -> Result<f32> {
        let tensor = self.tensor(name, &[]).or_else(|_| self.tensor(name, &[1]))?;
        let value = map(tensor.values()[0]);
        if value.is_finite() { Ok(value) } else { Err(self.checkpoint.error(name, "is out of range")) }
    }

    /// A linear layer with no bias.
    pub fn projection(&self, name: &str, inputs: usize, outputs: usize) -> Result<LinearWeights> {
        Ok(LinearWeights { inputs, weight: self.at(name).tensor("weight", &[outputs, inputs])?, bias: None })
    }

    pub fn linear(&self, name: &str, inputs: usize, outputs: usize) -> Result<LinearWeights> {
        let projection = self.projection(name, inputs, outputs)?;
        Ok(LinearWeights { bias: Some(self.at(name).tensor("bias", &[outputs])?), ..projection })
    }

    pub fn norm(&self, name: &str, width: usize) -> Result<NormWeights> {
        let norm = self.at(name);
        Ok(NormWeights { gamma: norm.tensor("weight", &[width])?, beta: norm.tensor("bias", &[width])? })
    }

    pub fn mlp(&self, norm: &str, config: &EncoderShape) -> Result<MlpWeights> {
        Ok(MlpWeights {
            norm: self.norm(norm, config.width)?,
            up: self.linear("mlp.fc1", config.width, config.mlp)?,
            down: self.linear("mlp.fc2", config.mlp, config.width)?,
        })
    }

    pub fn layers(&self, config: &EncoderShape) -> Result<Vec<LayerWeights>> {
        let layer = |index| {
            let layer = self.at(&format!("encoder.layers.{index}"));
            let attention = |name| layer.at("self_attn").linear(name, config.width, config.width);
            Ok(LayerWeights {
                norm: layer.norm("layer_norm1", config.width)?,
                qkv: [attention("q_proj")?, attention("k_proj")?, attention("v_proj")?],
                out: attention("out_proj")?,
                mlp: layer.mlp("layer_norm2", config)?,
            })
        };
        (0..config.layers).map(layer).collect()
    }

    /// A text tower with no mask, whose last token goes through `head`.
    pub fn text_tower(
        &self,
        sizes: &TextSizes,
        head: LinearWeights,
        dimension: usize,
    ) -> Result<TowerWeights> {
        let &TextSizes { encoder: encoder @ EncoderShape { width, .. }, vocabulary, context } = sizes;
        let tower = self.at("text_model");
        let table = tower.tensor("embeddings.token_embedding.weight", &[vocabulary, width])?;
        Ok(TowerWeights {
            config: encoder,
            tokens: context,
            dimension,
            input: InputWeights::Tokens { vocabulary, table },
            positions: tower.tensor("embeddings.position_embedding.weight", &[context, width])?,
            first_norm: None,
            causal: false,
            layers: tower.layers(&encoder)?,
            last_norm: tower.norm("final_layer_norm", width)?,
            head: HeadWeights::Token(head),
        })
    }
}
