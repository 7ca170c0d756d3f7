//! open_clip's text tower: CLIP's, which is causal, or SigLIP's, which has no mask.

use super::Common;
use super::transformer::Transformer;
use crate::Result;
use crate::model::description::{HeadWeights, InputWeights, TowerWeights};
use crate::model::families::scope::Scope;
use crate::model::files::json::Object;

/// The fields that we obey, here or in the tokenizer, and those that make no difference. Any other is refused.
const FIELDS: &[&str] = &[
    "text_arch",
    "context_length",
    "vocab_size",
    "hf_tokenizer_name",
    "tokenizer_mode",
    "tokenizer_kwargs",
    "tokenizer_type",
    "width",
    "heads",
    "layers",
    "mlp_ratio",
    "ls_init_value",
    "pad_id",
    "bos_id",
    "eos_id",
    "no_causal_mask",
    "final_ln_after_pool",
    "pool_type",
    "proj_bias",
    "proj_type",
    "output_tokens",
    "act_kwargs",
    "norm_kwargs",
    "block_type",
    "hf_model_pretrained",
    "hf_proj_type",
    "hf_pooler_type",
];

pub struct TextTower {
    transformer: Transformer,
    vocabulary: usize,
    context: usize,
    causal: bool,
    dimension: usize,
    projection: Projection,
}

enum Projection {
    None,
    Matrix,
    WithBias,
}

impl TextTower {
    pub fn read(fields: &Object, common: &Common) -> Result<Self> {
        if let Some(name) = fields.get::<String>("hf_model_name")? {
            return Err(fields.error("hf_model_name", format!("the text tower {name:?} is not supported")));
        }
        fields.require("text_arch", "clip")?;
        fields.refuse_others(FIELDS)?;
        let causal = !fields.switch_or("no_causal_mask", false)?;
        let width = fields.size_or("width", 512)?;
        let projection = match fields.get::<String>("proj_type")?.as_deref() {
            Some("none") if width == common.dimension => Projection::None,
            Some("none") => {
                return Err(fields.error("proj_type", "\"none\" needs a width equal to embed_dim"));
            }
            None | Some("linear") if fields.switch_or("proj_bias", false)? => Projection::WithBias,
            None | Some("linear") => Projection::Matrix,
            Some(other) => return Err(fields.error("proj_type", format!("{other:?} is not supported"))),
        };
        Ok(Self {
            transformer: Transformer::read(fields, common, width, fields.size_or("heads", 8)?)?,
            vocabulary: fields.size_or("vocab_size", 49408)?,
            context: fields.size_or("context_length", 77)?,
            causal,
            dimension: common.dimension,
            projection,
        })
    }

    pub fn find(&self, root: &Scope) -> Result<TowerWeights> {
        let &Self { ref transformer, vocabulary, context, causal, dimension, .. } = self;
        // open_clip takes the tensors from either place, whatever `custom_text` says.
        let nested = root.at("text");
        let (tower, width) =
            (if nested.has("positional_embedding") { &nested } else { root }, transformer.shape.width);
        let projection = match self.projection {
            Projection::None => None,
            Projection::Matrix => Some(transformer.projection(tower, "text_projection", dimension)?),
            Projection::WithBias => Some(tower.linear("text_projection", width, dimension)?),
        };
        let table = tower.tensor("token_embedding.weight", &[vocabulary, width])?;
        Ok(TowerWeights {
            config: transformer.shape,
            tokens: context,
            dimension,
            input: InputWeights::Tokens { vocabulary, table },
            positions: tower.tensor("positional_embedding", &[context, width])?,
            rotary: None,
            first_norm: None,
            causal,
            layers: transformer.layers(tower)?,
            head: HeadWeights::Token { norm: tower.norm("ln_final", width)?, projection },
        })
    }
}
