//! The encoder that open_clip's own ViT and its text tower share.

use super::Common;
use crate::model::description::{EncoderShape, LayerWeights, LinearWeights};
use crate::model::families::scope::{LayerNames, Scope};
use crate::model::files::json::Object;
use crate::{Activation, Result};

const LAYERS: LayerNames = LayerNames {
    list: "transformer.resblocks",
    norm: "ln_1",
    qkv: &["attn.in_proj_"],
    out: "attn.out_proj",
    mlp: ["ln_2", "mlp.c_fc", "mlp.c_proj"],
    scales: None,
};

pub struct Transformer {
    pub shape: EncoderShape,
    has_scales: bool,
}

impl Transformer {
    pub fn read(fields: &Object, common: &Common, width: usize, heads: usize) -> Result<Self> {
        if heads == 0 || !width.is_multiple_of(heads) {
            return Err(fields.error("width", format!("{width} does not divide into {heads} heads")));
        }
        fields.require("block_type", "default")?;
        let mlp = (width as f64 * fields.get_or("mlp_ratio", 4.0)?) as usize;
        if mlp == 0 {
            return Err(fields.error("mlp_ratio", "leaves the MLP empty"));
        }
        let (activation, norm) = (fields.object("act_kwargs")?, fields.object("norm_kwargs")?);
        activation.refuse_others(if common.quick_gelu { &[] } else { &["approximate"] })?;
        let activation = match activation.get::<String>("approximate")?.as_deref() {
            None if common.quick_gelu => Activation::QuickGelu,
            None | Some("none") => Activation::Gelu,
            Some("tanh") => Activation::GeluTanh,
            Some(other) => return Err(activation.error("approximate", format!("{other:?} is not supported"))),
        };
        if let Some(other) = norm.names().find(|&name| name != "eps") {
            return Err(norm.error(other, "is not supported"));
        }
        let epsilon = norm.get_or("eps", 1e-5)?;
        if epsilon < 0.0 {
            return Err(norm.error("eps", "cannot be negative"));
        }
        let shape =
            EncoderShape { width, mlp, heads, layers: fields.size_or("layers", 12)?, activation, epsilon };
        Ok(Self { shape, has_scales: fields.has("ls_init_value") })
    }

    pub fn layers(&self, tower: &Scope) -> Result<Vec<LayerWeights>> {
        let scales = self.has_scales.then_some(["ls_1.gamma", "ls_2.gamma"]);
        tower.layers(&LayerNames { scales, ..LAYERS }, &self.shape)
    }

    /// A projection that is a bare tensor, with a row for each input.
    pub fn projection(&self, tower: &Scope, name: &str, outputs: usize) -> Result<LinearWeights> {
        let inputs = self.shape.width;
        Ok(LinearWeights { inputs, weight: tower.tensor(name, &[inputs, outputs])?.transposed(), bias: None })
    }
}
