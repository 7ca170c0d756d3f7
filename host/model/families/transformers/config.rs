//! `config.json`: the architecture. Published files leave out what equals transformers' defaults.

use crate::model::description::EncoderShape;
use crate::model::files::json::Object;
use crate::model::files::repository::Repository;
use crate::{Activation, Result};

/// The file's fields: its own, and each tower's.
pub struct Config {
    pub root: Object,
    pub vision: Object,
    pub text: Object,
}

pub struct ImageSizes {
    pub encoder: EncoderShape,
    /// The side of an image, in pixels.
    pub side: usize,
    /// The side of a patch, in pixels.
    pub patch: usize,
}

pub struct TextSizes {
    pub encoder: EncoderShape,
    pub vocabulary: usize,
    /// The most tokens in a text.
    pub context: usize,
}

impl Config {
    pub fn read(repository: &Repository) -> Result<Self> {
        let root = Object::read(&repository.file("config.json")?)?;
        root.refuse("quantization_config", "quantised weights are not supported")?;
        root.refuse("transformers_weights", "weights under a name of their own are not supported")?;
        Ok(Self { vision: tower(&root, "vision_config")?, text: tower(&root, "text_config")?, root })
    }

    pub fn image_sizes(&self, default: ImageSizes) -> Result<ImageSizes> {
        let fields = &self.vision;
        let side = fields.size_or("image_size", default.side)?;
        let patch = fields.size_or("patch_size", default.patch)?;
        if patch > side {
            return Err(fields.error("patch_size", format!("{patch} is more than image_size")));
        }
        fields.require("num_channels", 3)?;
        Ok(ImageSizes { encoder: encoder(fields, default.encoder)?, side, patch })
    }

    pub fn text_sizes(&self, default: TextSizes) -> Result<TextSizes> {
        Ok(TextSizes {
            encoder: encoder(&self.text, default.encoder)?,
            vocabulary: self.text.size_or("vocab_size", default.vocabulary)?,
            context: self.text.size_or("max_position_embeddings", default.context)?,
        })
    }
}

impl ImageSizes {
    /// The whole patches in an image.
    pub fn patches(&self) -> usize {
        (self.side / self.patch).pow(2)
    }
}

/// Old files also have `<name>_dict`, which wins, even with the fields that it leaves out.
fn tower(root: &Object, name: &str) -> Result<Object> {
    let old_name = format!("{name}_dict");
    root.object(if root.has(&old_name) { &old_name } else { name })
}

fn encoder(fields: &Object, default: EncoderShape) -> Result<EncoderShape> {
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
    Ok(EncoderShape {
        width,
        mlp: fields.size_or("intermediate_size", default.mlp)?,
        heads,
        layers: fields.size_or("num_hidden_layers", default.layers)?,
        activation,
        epsilon,
    })
}
