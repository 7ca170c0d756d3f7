//! The names that transformers gives to the parts of any tower.

use super::TextSizes;
use crate::Result;
use crate::model::description::{EncoderShape, HeadWeights, InputWeights, LinearWeights, TowerWeights};
use crate::model::families::scope::{LayerNames, Scope};

pub const LAYERS: LayerNames = LayerNames {
    list: "encoder.layers",
    norm: "layer_norm1",
    qkv: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    out: "self_attn.out_proj",
    mlp: ["layer_norm2", "mlp.fc1", "mlp.fc2"],
    scales: None,
};

/// A text tower with no mask, whose last token goes through `projection`.
pub fn text_tower(root: &Scope, sizes: &TextSizes, projection: LinearWeights) -> Result<TowerWeights> {
    let &TextSizes { encoder: encoder @ EncoderShape { width, .. }, vocabulary, context } = sizes;
    let tower = root.at("text_model");
    let table = tower.tensor("embeddings.token_embedding.weight", &[vocabulary, width])?;
    Ok(TowerWeights {
        config: encoder,
        tokens: context,
        dimension: projection.outputs(),
        input: InputWeights::Tokens { vocabulary, table },
        positions: tower.tensor("embeddings.position_embedding.weight", &[context, width])?,
        rotary: None,
        first_norm: None,
        causal: false,
        layers: tower.layers(&LAYERS, &encoder)?,
        head: HeadWeights::Token {
            norm: tower.norm("final_layer_norm", width)?,
            projection: Some(projection),
        },
    })
}
