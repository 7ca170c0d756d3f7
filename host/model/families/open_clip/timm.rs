//! timm's ViTs that pool by attention: SigLIP, and PE-Core (Bolya et al., 2025).
//!
//! PE-Core adds rotary positions, a class token and a first layernorm. A configuration gives only a tower's
//! name, so its sizes come from the tensors, and the rest from what timm means by that name.

use super::{Common, ImageTower};
use crate::model::description::{EncoderShape, HeadWeights, ProbeWeights, Rotary, TowerWeights};
use crate::model::families::pixels::Pixels;
use crate::model::families::scope::{LayerNames, Scope};
use crate::model::files::json::Object;
use crate::{Activation, Result};

const LAYERS: LayerNames = LayerNames {
    list: "blocks",
    norm: "norm1",
    qkv: &["attn.qkv"],
    out: "attn.proj",
    mlp: ["norm2", "mlp.fc1", "mlp.fc2"],
    scales: None,
};
/// The arguments to timm that we obey. All but the last two show in the tensors.
const ARGUMENTS: [&str; 8] = [
    "img_size",
    "patch_size",
    "embed_dim",
    "depth",
    "mlp_ratio",
    "attn_pool_mlp_ratio",
    "num_heads",
    "ref_feat_shape",
];
const PE_CORE_POOL_HEADS: usize = 8;

/// What the tensors cannot tell of a tower.
#[derive(Clone, Copy)]
struct Architecture {
    head_size: usize,
    activation: Activation,
    /// Only PE-Core has it.
    rotary: Option<Rotary>,
}

impl Architecture {
    fn named(name: &str) -> Option<Self> {
        use Activation::{Gelu, GeluTanh};
        let siglip = |head_size, activation| Self { head_size, activation, rotary: None };
        let pe_core = |head_size, first, span| Self {
            head_size,
            activation: Gelu,
            rotary: Some(Rotary { first, span }),
        };
        // A dot comes before the name of trained weights, and the last number is an image's side.
        let name = name.split('.').next()?.strip_prefix("vit_")?;
        Some(match name.rsplit_once('_')? {
            ("base_patch32_siglip", _) | ("large_patch16_siglip", "512") => siglip(64, GeluTanh),
            ("base_patch16_siglip" | "large_patch16_siglip", _) => siglip(64, Gelu),
            ("so400m_patch14_siglip", _) => siglip(72, Gelu),
            ("so400m_patch16_siglip", _) => siglip(72, GeluTanh),
            ("giantopt_patch16_siglip", _) => siglip(96, GeluTanh),
            ("pe_core_tiny_patch16" | "pe_core_small_patch16" | "pe_core_large_patch14", _) => {
                pe_core(64, 1, 24)
            }
            ("pe_core_base_patch16", _) => pe_core(64, 1, 14),
            ("pe_core_gigantic_patch14", _) => pe_core(96, 0, 32),
            _ => return None,
        })
    }
}

pub struct Timm {
    architecture: Architecture,
    /// If it is not what the architecture's size of a head gives.
    heads: Option<usize>,
    /// The name of the layer after the pool, and whether it has a bias.
    projection: Option<(&'static str, bool)>,
    dimension: usize,
}

impl Timm {
    pub fn read(name: &str, fields: &Object, common: &Common) -> Result<Self> {
        let mut architecture = Architecture::named(name).ok_or_else(|| {
            let cause =
                format!("{name:?} is not supported; of timm's towers, only SigLIP's and PE-Core's ViTs are");
            fields.error("timm_model_name", cause)
        })?;
        let pooling = fields.get_or("timm_pool", "avg".to_owned())?;
        if pooling != "map" {
            return Err(fields.error("timm_pool", format!("{pooling:?} is not supported, only \"map\"")));
        }
        let arguments = fields.object("timm_model_kwargs")?;
        if let Some(other) = arguments.names().find(|name| !ARGUMENTS.contains(name)) {
            return Err(arguments.error(other, "is not supported"));
        }
        let heads = arguments.has("num_heads").then(|| arguments.size_or("num_heads", 0)).transpose()?;
        if heads.is_none() {
            arguments.refuse("embed_dim", "needs num_heads beside it")?;
        }
        match (arguments.get::<[u32; 2]>("ref_feat_shape")?, &mut architecture.rotary) {
            (Some([down, across]), Some(rotary)) if down == across => rotary.span = down,
            _ => arguments.refuse("ref_feat_shape", "is supported only as a square, for PE-Core")?,
        }
        // Left out, it is "linear", but `null` leaves the projection to timm.
        let kind =
            fields.get_or("timm_proj", if fields.is_null("timm_proj") { "" } else { "linear" }.to_owned())?;
        let projection = match kind.as_str() {
            "none" => None,
            "" => Some(("trunk.head", true)),
            "linear" => Some(("head.proj", fields.switch_or("timm_proj_bias", false)?)),
            other => return Err(fields.error("timm_proj", format!("{other:?} is not supported"))),
        };
        Ok(Self { architecture, heads, projection, dimension: common.dimension })
    }

    fn encoder(&self, trunk: &Scope) -> Result<EncoderShape> {
        let Architecture { head_size, activation, rotary } = self.architecture;
        let width = trunk.length("pos_embed", 2)?;
        let heads = self.heads.unwrap_or(width.div_ceil(head_size));
        // Rotary positions turn pairs of values, with as many pairs for each axis.
        let whole = if rotary.is_some() { [4 * heads, PE_CORE_POOL_HEADS] } else { [heads, 1] };
        if !whole.iter().all(|&parts| width.is_multiple_of(parts))
            || self.heads.is_none() && width != heads * head_size
        {
            return Err(
                trunk.error("pos_embed", &format!("has a width of {width}, which gives no whole heads"))
            );
        }
        Ok(EncoderShape {
            width,
            mlp: trunk.length("blocks.0.mlp.fc1.weight", 0)?,
            heads,
            layers: (0..).take_while(|index| trunk.has(&format!("blocks.{index}.norm1.weight"))).count(),
            activation,
            epsilon: if rotary.is_some() { 1e-5 } else { 1e-6 },
        })
    }

    fn head(
        &self,
        visual: &Scope,
        &EncoderShape { width, heads, .. }: &EncoderShape,
    ) -> Result<ProbeWeights> {
        let pool = visual.at("trunk.attn_pool");
        let projection = match self.projection {
            Some((name, true)) => Some(visual.linear(name, width, self.dimension)?),
            Some((name, false)) => Some(visual.projection(name, width, self.dimension)?),
            None if width == self.dimension => None,
            None => {
                return Err(
                    pool.error("latent", &format!("has {width} values, not embed_dim's {}", self.dimension))
                );
            }
        };
        Ok(ProbeWeights {
            norm: visual.norm("trunk.norm", width)?,
            probe: pool.tensor("latent", &[1, 1, width])?,
            heads: if self.architecture.rotary.is_some() { PE_CORE_POOL_HEADS } else { heads },
            qkv: vec![pool.linear("q", width, width)?, pool.linear("kv", width, 2 * width)?],
            out: pool.linear("proj", width, width)?,
            mlp: pool.mlp(["norm", "mlp.fc1", "mlp.fc2"], width, pool.length("mlp.fc1.weight", 0)?)?,
            projection,
        })
    }
}

impl ImageTower for Timm {
    fn family(&self) -> &'static str {
        if self.architecture.rotary.is_some() { "PE-Core" } else { "timm's SigLIP" }
    }

    fn find(&self, visual: &Scope, pixels: &Pixels) -> Result<TowerWeights> {
        let (trunk, rotary) = (visual.at("trunk"), self.architecture.rotary);
        let config @ EncoderShape { width, .. } = self.encoder(&trunk)?;
        let patch = trunk.length("patch_embed.proj.weight", 2)?;
        let mut projection = trunk.convolution("patch_embed.proj", 3, patch, width)?;
        if rotary.is_none() {
            projection = trunk.with_bias("patch_embed.proj", projection)?;
        }
        let class_token =
            trunk.has("cls_token").then(|| trunk.tensor("cls_token", &[1, 1, width])).transpose()?;
        let tokens = usize::from(class_token.is_some()) + pixels.count_patches(patch);
        Ok(TowerWeights {
            config,
            tokens,
            dimension: self.dimension,
            input: pixels.patches(patch, projection, class_token),
            positions: trunk.tensor("pos_embed", &[1, tokens, width])?,
            rotary,
            first_norm: rotary.map(|_| trunk.norm("norm_pre", width)).transpose()?,
            causal: false,
            layers: trunk.layers(&LAYERS, &config)?,
            head: HeadWeights::Probe(self.head(visual, &config)?),
        })
    }
}
