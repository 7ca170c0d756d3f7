//! SigLIP (Zhai et al., 2023), and SigLIP 2 at a fixed resolution, as transformers saves them.
//!
//! An image is pooled by attention from a learned probe. A text is padded to the full context, has no
//! mask, and is pooled at its last position. Each label is judged alone, by a sigmoid.

use super::Description;
use super::scope::Scope;
use super::transformers::{
    self, Config, ImageProcessor, ImageSizes, LAYERS, Preprocessing, TextSettings, TextSizes,
};
use crate::model::description::{
    EncoderShape, HeadWeights, InputWeights, ProbeWeights, Scoring, TowerWeights,
};
use crate::model::files::repository::Repository;
use crate::model::files::tokenizer::{Cleaning, Ending, Side, Tokenizer, Vocabulary};
use crate::resize::{Filter, Resize, Size};
use crate::{Activation, Result};

// transformers' defaults, which are those of B/16.
const ENCODER: EncoderShape = EncoderShape {
    width: 768,
    mlp: 3072,
    heads: 12,
    layers: 12,
    activation: Activation::GeluTanh,
    epsilon: 1e-6,
};
pub const IMAGE: ImageSizes = ImageSizes { encoder: ENCODER, side: 224, patch: 16 };
const TEXT: TextSizes = TextSizes { encoder: ENCODER, vocabulary: 32000, context: 64 };
pub const PROCESSOR: ImageProcessor = ImageProcessor {
    name: "Siglip",
    size: Size::Exact { width: 224, height: 224 },
    crops: false,
    filter: Filter::Bicubic,
    mean: [0.5; 3],
    deviation: [0.5; 3],
};

pub fn describe(repository: &Repository, config: &Config) -> Result<Description> {
    let image = config.image_sizes(IMAGE)?;
    let text = text_sizes(config, &image)?;
    let preprocessing = Preprocessing::read(repository, &PROCESSOR, &image)?;

    let checkpoint = transformers::checkpoint(repository)?;
    let root = Scope::root(&checkpoint);
    let embeddings = root.at("vision_model.embeddings");
    let projection = embeddings.convolution("patch_embedding", 3, image.patch, image.encoder.width)?;
    let input =
        preprocessing.pixels.patches(image.patch, embeddings.with_bias("patch_embedding", projection)?, None);
    let image = image_tower(&root, &image.encoder, input, image.patches())?;
    let description = with_texts(&root, image, &text, preprocessing.pixels.resize)?;
    Ok(Description { sources_v1: transformers::sources_v1(config, preprocessing, checkpoint), ..description })
}

/// The text tower's sizes, if it and the pooling suit this image tower.
pub fn text_sizes(config: &Config, image: &ImageSizes) -> Result<TextSizes> {
    let text = config.text_sizes(TEXT)?;
    let dimension = config.text.size_or("projection_size", text.encoder.width)?;
    if dimension != image.encoder.width {
        let cause = format!("{dimension} is not the image tower's width, {}", image.encoder.width);
        return Err(config.text.error("projection_size", cause));
    }
    config.vision.require("vision_use_head", true)?;
    Ok(text)
}

/// An image tower with a table of so many `positions`, and as many tokens.
pub fn image_tower(
    root: &Scope,
    encoder: &EncoderShape,
    input: InputWeights,
    positions: usize,
) -> Result<TowerWeights> {
    let (tower, width) = (root.at("vision_model"), encoder.width);
    let head = tower.at("head");
    Ok(TowerWeights {
        config: *encoder,
        tokens: positions,
        dimension: width,
        input,
        positions: tower.tensor("embeddings.position_embedding.weight", &[positions, width])?,
        rotary: None,
        first_norm: None,
        causal: false,
        layers: tower.layers(&LAYERS, encoder)?,
        head: HeadWeights::Probe(ProbeWeights {
            norm: tower.norm("post_layernorm", width)?,
            probe: head.tensor("probe", &[1, 1, width])?,
            heads: encoder.heads,
            qkv: head.qkv(&["attention.in_proj_"], width)?,
            out: head.linear("attention.out_proj", width, width)?,
            mlp: head.mlp(["layernorm", "mlp.fc1", "mlp.fc2"], width, encoder.mlp)?,
            projection: None,
        }),
    })
}

/// The whole model around an image tower.
pub fn with_texts(
    root: &Scope,
    image: TowerWeights,
    text: &TextSizes,
    resize: Resize,
) -> Result<Description> {
    let projection = root.linear("text_model.head", text.encoder.width, image.dimension)?;
    Ok(Description {
        family: "SigLIP",
        image,
        text: transformers::text_tower(root, text, projection)?,
        resize,
        scoring: Scoring::Sigmoid {
            scale: root.scalar("logit_scale", f32::exp)?,
            bias: root.scalar("logit_bias", |bias| bias)?,
        },
        read_tokenizer,
        sources_v1: None,
    })
}

fn read_tokenizer(repository: &Repository, tower: &TowerWeights) -> Result<Tokenizer> {
    let (vocabulary, settings) = (Vocabulary::read(repository)?, TextSettings::read(repository)?);
    // The first SigLIP has a unigram model, and SigLIP 2 has Gemma's byte pairs.
    let is_first = vocabulary.is_unigram();
    let class = settings.class()?;
    let class = class.as_deref();
    let is_gemmas = matches!(class, Some("GemmaTokenizer" | "Siglip2Tokenizer"));

    let cleaning = match class {
        // SigLIP 2 was trained on lower case alone, whatever its files say.
        _ if is_gemmas || !is_first => Cleaning::Lowercase,
        Some("SiglipTokenizer") | None => {
            settings.fields.require("do_lower_case", true)?;
            settings.fields.require("sp_model_kwargs", serde_json::Map::new())?;
            settings.require_token("eos_token", &vocabulary, vocabulary.closing.last())?;
            Cleaning::Canonical
        }
        Some(_) => Cleaning::None,
    };
    let usual_side = if is_gemmas { Side::Left } else { Side::Right };
    let ending = Ending::Pad {
        id: settings.pad_id(&vocabulary, if is_first { "</s>" } else { "<pad>" })?,
        side: settings.side("padding_side")?.or(vocabulary.padding_side()).unwrap_or(usual_side),
    };
    settings.tokenizer(vocabulary, tower, cleaning, ending)
}
