//! open_clip's own ViT: the image tower of OpenAI's, LAION's, DataComp's, MetaCLIP's and DFN's models.

use super::transformer::Transformer;
use super::{Common, ImageTower};
use crate::Result;
use crate::model::description::{HeadWeights, TowerWeights};
use crate::model::families::pixels::Pixels;
use crate::model::families::scope::Scope;
use crate::model::files::json::Object;

pub struct Vit {
    transformer: Transformer,
    patch: usize,
    has_first_norm: bool,
    dimension: usize,
}

impl Vit {
    pub fn read(fields: &Object, common: &Common, pixels: &Pixels) -> Result<Self> {
        fields.require("pool_type", "tok")?;
        let (width, patch) = (fields.size_or("width", 768)?, fields.size_or("patch_size", 16)?);
        if pixels.count_patches(patch) == 0 {
            return Err(fields.error("patch_size", format!("{patch} is more than image_size")));
        }
        Ok(Self {
            transformer: Transformer::read(fields, common, width, width / fields.size_or("head_width", 64)?)?,
            patch,
            has_first_norm: !fields.switch_or("no_ln_pre", false)?,
            dimension: common.dimension,
        })
    }
}

impl ImageTower for Vit {
    fn family(&self) -> &'static str {
        "open_clip's ViT"
    }

    fn find(&self, visual: &Scope, pixels: &Pixels) -> Result<TowerWeights> {
        let &Self { ref transformer, patch, has_first_norm, dimension } = self;
        let (width, tokens) = (transformer.shape.width, 1 + pixels.count_patches(patch));
        let projection = visual.convolution("conv1", 3, patch, width)?;
        Ok(TowerWeights {
            config: transformer.shape,
            tokens,
            dimension,
            input: pixels.patches(patch, projection, Some(visual.tensor("class_embedding", &[width])?)),
            positions: visual.tensor("positional_embedding", &[tokens, width])?,
            rotary: None,
            first_norm: has_first_norm.then(|| visual.norm("ln_pre", width)).transpose()?,
            causal: false,
            layers: transformer.layers(visual)?,
            head: HeadWeights::Token {
                norm: visual.norm("ln_post", width)?,
                projection: Some(transformer.projection(visual, "proj", dimension)?),
            },
        })
    }
}
