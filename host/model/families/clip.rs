//! CLIP (Radford et al., 2021), as transformers saves it, and MetaCLIP 2 (Chuang et al., 2025), which
//! differs from it in its tokenizer.
//!
//! An image is pooled at a class token, and a text at its end token. Labels compete in a softmax.

use super::Description;
use super::pixels::Pixels;
use super::scope::Scope;
use super::transformers::{
    self, Config, ImageProcessor, ImageSizes, LAYERS, Preprocessing, TextSettings, TextSizes,
};
use crate::model::description::{EncoderShape, HeadWeights, Scoring, TowerWeights};
use crate::model::files::repository::Repository;
use crate::model::files::tokenizer::{Ending, Tokenizer, Vocabulary};
use crate::resize::{Filter, Size};
use crate::{Activation, Result};

// transformers' defaults, which are those of ViT-B/32.
const ENCODER: EncoderShape = EncoderShape {
    width: 768,
    mlp: 3072,
    heads: 12,
    layers: 12,
    activation: Activation::QuickGelu,
    epsilon: 1e-5,
};
const IMAGE: ImageSizes = ImageSizes { encoder: ENCODER, side: 224, patch: 32 };
const TEXT: TextSizes = TextSizes {
    encoder: EncoderShape { width: 512, mlp: 2048, heads: 8, ..ENCODER },
    vocabulary: 49408,
    context: 77,
};
pub const PROCESSOR: ImageProcessor = ImageProcessor {
    name: "CLIP",
    size: Size::ShortSide(224),
    crops: true,
    filter: Filter::Bicubic,
    mean: [0.48145466, 0.4578275, 0.40821073],
    deviation: [0.26862954, 0.26130258, 0.27577711],
};

pub fn describe(repository: &Repository, config: &Config) -> Result<Description> {
    let (image, text) = (config.image_sizes(IMAGE)?, config.text_sizes(TEXT)?);
    let dimension = config.root.size_or("projection_dim", 512)?;
    config.text.require("is_causal", true)?;
    let preprocessing = Preprocessing::read(repository, &PROCESSOR, &image)?;

    let checkpoint = transformers::checkpoint(repository)?;
    let root = Scope::root(&checkpoint);
    Ok(Description {
        family: "CLIP",
        image: image_tower(&root, &image, &preprocessing.pixels, dimension)?,
        text: text_tower(&root, &text, dimension)?,
        resize: preprocessing.pixels.resize,
        scoring: Scoring::Softmax { scale: root.scalar("logit_scale", f32::exp)? },
        // Not at the configuration's eos_token_id, which is wrong in many checkpoints.
        read_tokenizer: |repository, tower| tokenizer(repository, tower, None),
        sources_v1: transformers::sources_v1(config, preprocessing, checkpoint),
    })
}

pub fn describe_metaclip_2(repository: &Repository, config: &Config) -> Result<Description> {
    let read_tokenizer = |repository: &Repository, tower: &TowerWeights| {
        // Here transformers does pool at the configuration's end token.
        let end = Config::read(repository)?.text.get_or("eos_token_id", 49407)?;
        tokenizer(repository, tower, Some(end))
    };
    Ok(Description {
        family: "MetaCLIP 2",
        read_tokenizer,
        sources_v1: None,
        ..describe(repository, config)?
    })
}

fn image_tower(root: &Scope, sizes: &ImageSizes, pixels: &Pixels, dimension: usize) -> Result<TowerWeights> {
    let &ImageSizes { encoder: encoder @ EncoderShape { width, .. }, patch, .. } = sizes;
    let tokens = 1 + sizes.patches();
    let tower = root.at("vision_model");
    let embeddings = tower.at("embeddings");
    let projection = embeddings.convolution("patch_embedding", 3, patch, width)?;
    let class_token = embeddings.tensor("class_embedding", &[width])?;
    Ok(TowerWeights {
        config: encoder,
        tokens,
        dimension,
        input: pixels.patches(patch, projection, Some(class_token)),
        positions: embeddings.tensor("position_embedding.weight", &[tokens, width])?,
        rotary: None,
        // The checkpoints spell it so.
        first_norm: Some(tower.norm("pre_layrnorm", width)?),
        causal: false,
        layers: tower.layers(&LAYERS, &encoder)?,
        head: HeadWeights::Token {
            norm: tower.norm("post_layernorm", width)?,
            projection: Some(root.projection("visual_projection", width, dimension)?),
        },
    })
}

fn text_tower(root: &Scope, sizes: &TextSizes, dimension: usize) -> Result<TowerWeights> {
    let head = root.projection("text_projection", sizes.encoder.width, dimension)?;
    Ok(TowerWeights { causal: true, ..transformers::text_tower(root, sizes, head)? })
}

/// A text is pooled at the token that the tokenizer ends it with, which must be `pooled` if that is given.
fn tokenizer(repository: &Repository, tower: &TowerWeights, pooled: Option<u32>) -> Result<Tokenizer> {
    let (vocabulary, settings) = (Vocabulary::read(repository)?, TextSettings::read(repository)?);
    // The pad token is the end token, so padding in front would be pooled instead of the text.
    settings.fields.require("padding_side", "right")?;
    settings.require_token("bos_token", &vocabulary, vocabulary.opening.first())?;
    settings.require_token("eos_token", &vocabulary, vocabulary.closing.last())?;
    let end = *vocabulary.closing.last().ok_or_else(|| vocabulary.error("it adds no end token"))?;
    if let Some(pooled) = pooled.filter(|&pooled| pooled != end) {
        return Err(
            vocabulary.error(format!("its end token, {end}, is not config.json's eos_token_id, {pooled}"))
        );
    }
    settings.tokenizer(vocabulary, tower, settings.cleaning()?, Ending::StopAt(end))
}
