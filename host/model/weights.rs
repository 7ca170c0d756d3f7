//! The four towers, as the tensors that a checkpoint names. Finding them checks every shape and reads
//! no weights.

use super::checkpoint::{Checkpoint, Stored};
use super::config::{self, Config, Family};
use super::preprocessing::Preprocessing;
use crate::Result;
use crate::backend::Patches;

pub struct Weights {
    pub image: TowerWeights,
    pub text: TowerWeights,
    /// A logit is `logit_scale * cosine + logit_bias`.
    pub logit_scale: f32,
    pub logit_bias: f32,
}

pub struct TowerWeights {
    pub config: config::Encoder,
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

#[allow(clippy::large_enum_variant, reason = "a model has two")]
pub enum HeadWeights {
    /// Projects one token: an image's first, or a text's last.
    Token(LinearWeights),
    /// Attends to all tokens from a learned query.
    Probe { probe: Stored, qkv: LinearWeights, out: LinearWeights, mlp: MlpWeights },
}

pub struct LayerWeights {
    pub norm: NormWeights,
    pub qkv: [LinearWeights; 3],
    pub out: LinearWeights,
    pub mlp: MlpWeights,
}

pub struct MlpWeights {
    pub norm: NormWeights,
    pub up: LinearWeights,
    pub down: LinearWeights,
}

pub struct LinearWeights {
    pub inputs: usize,
    pub weight: Stored,
    pub bias: Option<Stored>,
}

pub struct NormWeights {
    pub gamma: Stored,
    pub beta: Stored,
}

impl Weights {
    pub fn find(checkpoint: &Checkpoint, config: &Config, preprocessing: &Preprocessing) -> Result<Self> {
        let root = Scope { checkpoint, prefix: String::new() };
        let image = image_tower(&root, config, preprocessing)?;
        let text = text_tower(&root, config)?;
        let logit_scale = root.scalar("logit_scale", f32::exp)?;
        let logit_bias = match config.family {
            Family::Clip => 0.0,
            Family::Siglip => root.scalar("logit_bias", |bias| bias)?,
        };
        Ok(Self { image, text, logit_scale, logit_bias })
    }
}

fn image_tower(root: &Scope, config: &Config, preprocessing: &Preprocessing) -> Result<TowerWeights> {
    let &Config { image: encoder @ config::Encoder { width, .. }, patch, dimension, .. } = config;
    let clip = config.family == Family::Clip;
    let tokens = config.patches() + usize::from(clip);
    let tower = root.at("vision_model");
    let embeddings = tower.at("embeddings");
    let (image_width, image_height) = preprocessing.resize.output();
    let input = InputWeights::Patches {
        geometry: Patches { images: 1, height: image_height as usize, width: image_width as usize, patch },
        scale: preprocessing.scale,
        shift: preprocessing.shift,
        projection: LinearWeights {
            inputs: 3 * patch * patch,
            weight: embeddings.tensor("patch_embedding.weight", &[width, 3, patch, patch])?,
            bias: (!clip).then(|| embeddings.tensor("patch_embedding.bias", &[width])).transpose()?,
        },
        class_token: clip.then(|| embeddings.tensor("class_embedding", &[width])).transpose()?,
    };
    Ok(TowerWeights {
        config: encoder,
        tokens,
        dimension,
        input,
        positions: embeddings.tensor("position_embedding.weight", &[tokens, width])?,
        first_norm: clip.then(|| tower.norm("pre_layrnorm", width)).transpose()?,
        causal: false,
        layers: tower.layers(&encoder)?,
        last_norm: tower.norm("post_layernorm", width)?,
        head: match config.family {
            Family::Clip => HeadWeights::Token(root.projection("visual_projection", width, dimension)?),
            Family::Siglip => tower.at("head").probe(&encoder)?,
        },
    })
}

fn text_tower(root: &Scope, config: &Config) -> Result<TowerWeights> {
    let &Config { text: encoder @ config::Encoder { width, .. }, vocabulary, context, dimension, .. } =
        config;
    let tower = root.at("text_model");
    let table = tower.tensor("embeddings.token_embedding.weight", &[vocabulary, width])?;
    Ok(TowerWeights {
        config: encoder,
        tokens: context,
        dimension,
        input: InputWeights::Tokens { vocabulary, table },
        positions: tower.tensor("embeddings.position_embedding.weight", &[context, width])?,
        first_norm: None,
        causal: config.family == Family::Clip,
        layers: tower.layers(&encoder)?,
        last_norm: tower.norm("final_layer_norm", width)?,
        head: HeadWeights::Token(match config.family {
            Family::Clip => root.projection("text_projection", width, dimension)?,
            Family::Siglip => tower.linear("head", width, dimension)?,
        }),
    })
}

/// The tensors whose names start with a prefix.
struct Scope<'a> {
    checkpoint: &'a Checkpoint,
    prefix: String,
}

impl Scope<'_> {
    fn at(&self, name: &str) -> Self {
        Self { checkpoint: self.checkpoint, prefix: format!("{}{name}.", self.prefix) }
    }

    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Stored> {
        self.checkpoint.tensor(&format!("{}{name}", self.prefix), shape)
    }

    /// `map` of a single value, which is stored with no axis or with one.
    fn scalar(&self, name: &str, map: fn(f32) -> f32) -> Result<f32> {
        let tensor = self.tensor(name, &[]).or_else(|_| self.tensor(name, &[1]))?;
        let value = map(tensor.values()[0]);
        if value.is_finite() { Ok(value) } else { Err(self.checkpoint.error(name, "is out of range")) }
    }

    fn projection(&self, name: &str, inputs: usize, outputs: usize) -> Result<LinearWeights> {
        Ok(LinearWeights { inputs, weight: self.at(name).tensor("weight", &[outputs, inputs])?, bias: None })
    }

    fn linear(&self, name: &str, inputs: usize, outputs: usize) -> Result<LinearWeights> {
        let projection = self.projection(name, inputs, outputs)?;
        Ok(LinearWeights { bias: Some(self.at(name).tensor("bias", &[outputs])?), ..projection })
    }

    fn norm(&self, name: &str, width: usize) -> Result<NormWeights> {
        let norm = self.at(name);
        Ok(NormWeights { gamma: norm.tensor("weight", &[width])?, beta: norm.tensor("bias", &[width])? })
    }

    fn mlp(&self, norm: &str, config: &config::Encoder) -> Result<MlpWeights> {
        Ok(MlpWeights {
            norm: self.norm(norm, config.width)?,
            up: self.linear("mlp.fc1", config.width, config.mlp)?,
            down: self.linear("mlp.fc2", config.mlp, config.width)?,
        })
    }

    fn layers(&self, config: &config::Encoder) -> Result<Vec<LayerWeights>> {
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

    fn probe(&self, config: &config::Encoder) -> Result<HeadWeights> {
        let width = config.width;
        Ok(HeadWeights::Probe {
            probe: self.tensor("probe", &[1, 1, width])?,
            qkv: LinearWeights {
                inputs: width,
                weight: self.tensor("attention.in_proj_weight", &[3 * width, width])?,
                bias: Some(self.tensor("attention.in_proj_bias", &[3 * width])?),
            },
            out: self.linear("attention.out_proj", width, width)?,
            mlp: self.mlp("layernorm", config)?,
        })
    }
}
