//! `config.json`: the architecture. Published files leave out what equals transformers' defaults.

use std::path::Path;

use super::json::Object;
use crate::{Activation, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Clip,
    /// The first SigLIP, and SigLIP 2 at a fixed resolution.
    Siglip,
}

pub struct Config {
    pub family: Family,
    pub image: Encoder,
    pub text: Encoder,
    /// The side of an image, in pixels.
    pub image_size: usize,
    /// The side of a patch, in pixels.
    pub patch: usize,
    pub vocabulary: usize,
    /// The most tokens in a text.
    pub context: usize,
    /// The length of an embedding.
    pub dimension: usize,
    pub canonical_json: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Encoder {
    pub width: usize,
    pub mlp: usize,
    pub heads: usize,
    pub layers: usize,
    pub activation: Activation,
    pub epsilon: f32,
}

const SIGLIP: Encoder =
    Encoder { width: 768, mlp: 3072, heads: 12, layers: 12, activation: Activation::GeluTanh, epsilon: 1e-6 };
const CLIP_IMAGE: Encoder = Encoder { activation: Activation::QuickGelu, epsilon: 1e-5, ..SIGLIP };
const CLIP_TEXT: Encoder = Encoder { width: 512, mlp: 2048, heads: 8, ..CLIP_IMAGE };

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let root = Object::read(path)?;
        let family = family(&root)?;
        let (vision_fields, text_fields) = (tower(&root, "vision_config")?, tower(&root, "text_config")?);
        let (image, text, patch, vocabulary, context) = match family {
            Family::Clip => (CLIP_IMAGE, CLIP_TEXT, 32, 49408, 77),
            Family::Siglip => (SIGLIP, SIGLIP, 16, 32000, 64),
        };
        let (image, text) = (Encoder::read(&vision_fields, image)?, Encoder::read(&text_fields, text)?);

        let image_size = vision_fields.size_or("image_size", 224)?;
        let patch = vision_fields.size_or("patch_size", patch)?;
        if patch > image_size {
            return Err(vision_fields.error("patch_size", format!("{patch} is more than image_size")));
        }
        if vision_fields.size_or("num_channels", 3)? != 3 {
            return Err(vision_fields.error("num_channels", "only RGB images are supported"));
        }
        let dimension = match family {
            Family::Clip => root.size_or("projection_dim", 512)?,
            Family::Siglip => text_fields.size_or("projection_size", text.width)?,
        };
        if family == Family::Siglip && dimension != image.width {
            let cause = format!("{dimension} is not the image tower's width, {}", image.width);
            return Err(text_fields.error("projection_size", cause));
        }
        Ok(Self {
            family,
            image,
            text,
            image_size,
            patch,
            vocabulary: text_fields.size_or("vocab_size", vocabulary)?,
            context: text_fields.size_or("max_position_embeddings", context)?,
            dimension,
            canonical_json: root.canonical(),
        })
    }

    /// The whole patches in an image.
    pub fn patches(&self) -> usize {
        (self.image_size / self.patch).pow(2)
    }
}

fn family(root: &Object) -> Result<Family> {
    let cause = match root.get::<String>("model_type")?.as_deref() {
        Some("clip") => return Ok(Family::Clip),
        Some("siglip") => return Ok(Family::Siglip),
        Some("siglip2") => {
            "unsupported architecture \"siglip2\" (NaFlex); take a fixed-resolution SigLIP 2".into()
        }
        Some(other) => format!("unsupported architecture {other:?}; expected \"clip\" or \"siglip\""),
        None => "missing; expected \"clip\" or \"siglip\"".into(),
    };
    Err(root.error("model_type", cause))
}

/// Old files also have `<name>_dict`, which wins, even with the fields that it leaves out.
fn tower(root: &Object, name: &str) -> Result<Object> {
    let old_name = format!("{name}_dict");
    root.object(if root.has(&old_name) { &old_name } else { name })
}

impl Encoder {
    fn read(fields: &Object, default: Self) -> Result<Self> {
        let width = fields.size_or("hidden_size", default.width)?;
        let heads = fields.size_or("num_attention_heads", default.heads)?;
        if !width.is_multiple_of(heads) {
            return Err(fields.error("num_attention_heads", format!("{heads} does not divide {width}")));
        }
        let activation = match fields.get::<String>("hidden_act")?.as_deref() {
            None => default.activation,
            Some("quick_gelu") => Activation::QuickGelu,
            Some("gelu" | "gelu_python") => Activation::Gelu,
            Some("gelu_pytorch_tanh" | "gelu_python_tanh" | "gelu_new" | "gelu_fast") => Activation::GeluTanh,
            Some("relu") => Activation::Relu,
            Some("silu" | "swish") => Activation::Swish,
            Some(other) => {
                return Err(fields.error("hidden_act", format!("unsupported activation {other:?}")));
            }
        };
        let epsilon = fields.get_or("layer_norm_eps", default.epsilon)?;
        if epsilon < 0.0 {
            return Err(fields.error("layer_norm_eps", "cannot be negative"));
        }
        Ok(Self {
            width,
            mlp: fields.size_or("intermediate_size", default.mlp)?,
            heads,
            layers: fields.size_or("num_hidden_layers", default.layers)?,
            activation,
            epsilon,
        })
    }
}
