//! CLIP (Radford et al., 2021), as transformers saves it.
//!
//! An image is pooled at a class token, and a text at its end token. Labels compete in a softmax.

use super::Description;
use super::transformers::{
    self, Config, ImageProcessor, ImageSizes, Preprocessing, Scope, TextSettings, TextSizes,
};
use crate::model::description::{EncoderShape, HeadWeights, LinearWeights, Scoring, TowerWeights};
use crate::model::files::repository::Repository;
use crate::model::files::tokenizer::{Cleaning, Ending, Tokenizer, Vocabulary};
use crate::resize::Size;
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
const PROCESSOR: ImageProcessor = ImageProcessor {
    name: "CLIP",
    size: Size::ShortSide(224),
    crops: true,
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
        image: image_tower(&root, &image, &preprocessing, dimension)?,
        text: text_tower(&root, &text, dimension)?,
        resize: preprocessing.resize,
        scoring: Scoring::Softmax { scale: root.scalar("logit_scale", f32::exp)? },
        read_tokenizer,
        sources_v1: transformers::sources_v1(config, preprocessing, checkpoint),
    })
}

fn image_tower(
    root: &Scope,
    sizes: &ImageSizes,
    preprocessing: &Preprocessing,
    dimension: usize,
) -> Result<TowerWeights> {
    let &ImageSizes { encoder: encoder @ EncoderShape { width, .. }, patch, .. } = sizes;
    let tokens = 1 + sizes.patches();
    let tower = root.at("vision_model");
    let embeddings = tower.at("embeddings");
    let weight = embeddings.tensor("patch_embedding.weight", &[width, 3, patch, patch])?;
    let projection = LinearWeights { inputs: 3 * patch * patch, weight, bias: None };
    let class_token = embeddings.tensor("class_embedding", &[width])?;
    Ok(TowerWeights {
        config: encoder,
        tokens,
        dimension,
        input: preprocessing.patches(patch, projection, Some(class_token)),
        positions: embeddings.tensor("position_embedding.weight", &[tokens, width])?,
        // The checkpoints spell it so.
        first_norm: Some(tower.norm("pre_layrnorm", width)?),
        causal: false,
        layers: tower.layers(&encoder)?,
        last_norm: tower.norm("post_layernorm", width)?,
        head: HeadWeights::Token(root.projection("visual_projection", width, dimension)?),
    })
}

fn text_tower(root: &Scope, sizes: &TextSizes, dimension: usize) -> Result<TowerWeights> {
    let head = root.projection("text_projection", sizes.encoder.width, dimension)?;
    Ok(TowerWeights { causal: true, ..root.text_tower(sizes, head, dimension)? })
}

fn read_tokenizer(repository: &Repository, tower: &TowerWeights) -> Result<Tokenizer> {
    let (vocabulary, settings) = (Vocabulary::read(repository)?, TextSettings::read(repository)?);
    // The pad token is the end token, so padding in front would be pooled instead of the text.
    settings.fields.require("padding_side", "right")?;
    settings.require_token("bos_token", &vocabulary, vocabulary.opening.first())?;
    settings.require_token("eos_token", &vocabulary, vocabulary.closing.last())?;
    // Not the configuration's eos_token_id, which is wrong in many checkpoints.
    let end = *vocabulary.closing.last().ok_or_else(|| vocabulary.error("it adds no end token"))?;
    settings.tokenizer(vocabulary, tower, Cleaning::None, Ending::StopAt(end))
}
