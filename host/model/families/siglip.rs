//! SigLIP (Zhai et al., 2023), and SigLIP 2 at a fixed resolution, as transformers saves them.
//!
//! An image is pooled by attention from a learned probe. A text is padded to the full context, has no
//! mask, and is pooled at its last position. Each label is judged alone, by a sigmoid.

use super::Description;
use super::transformers::{
    self, Config, ImageProcessor, ImageSizes, Preprocessing, Scope, TextSettings, TextSizes,
};
use crate::model::description::{EncoderShape, HeadWeights, LinearWeights, Scoring, TowerWeights};
use crate::model::files::repository::Repository;
use crate::model::files::tokenizer::{Cleaning, Ending, Side, Tokenizer, Vocabulary};
use crate::resize::Size;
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
const IMAGE: ImageSizes = ImageSizes { encoder: ENCODER, side: 224, patch: 16 };
const TEXT: TextSizes = TextSizes { encoder: ENCODER, vocabulary: 32000, context: 64 };
const PROCESSOR: ImageProcessor = ImageProcessor {
    name: "Siglip",
    size: Size::Exact { width: 224, height: 224 },
    crops: false,
    mean: [0.5; 3],
    deviation: [0.5; 3],
};

pub fn describe(repository: &Repository, config: &Config) -> Result<Description> {
    let (image, text) = (config.image_sizes(IMAGE)?, config.text_sizes(TEXT)?);
    let dimension = config.text.size_or("projection_size", text.encoder.width)?;
    if dimension != image.encoder.width {
        let cause = format!("{dimension} is not the image tower's width, {}", image.encoder.width);
        return Err(config.text.error("projection_size", cause));
    }
    config.vision.require("vision_use_head", true)?;
    let preprocessing = Preprocessing::read(repository, &PROCESSOR, &image)?;

    let checkpoint = transformers::checkpoint(repository)?;
    let root = Scope::root(&checkpoint);
    let text_head = root.linear("text_model.head", text.encoder.width, dimension)?;
    Ok(Description {
        image: image_tower(&root.at("vision_model"), &image, &preprocessing)?,
        text: root.text_tower(&text, text_head, dimension)?,
        resize: preprocessing.resize,
        scoring: Scoring::Sigmoid {
            scale: root.scalar("logit_scale", f32::exp)?,
            bias: root.scalar("logit_bias", |bias| bias)?,
        },
        read_tokenizer,
        sources_v1: transformers::sources_v1(config, preprocessing, checkpoint),
    })
}

fn image_tower(tower: &Scope, sizes: &ImageSizes, preprocessing: &Preprocessing) -> Result<TowerWeights> {
    let &ImageSizes { encoder: encoder @ EncoderShape { width, .. }, patch, .. } = sizes;
    let embeddings = tower.at("embeddings");
    let projection = LinearWeights {
        inputs: 3 * patch * patch,
        weight: embeddings.tensor("patch_embedding.weight", &[width, 3, patch, patch])?,
        bias: Some(embeddings.tensor("patch_embedding.bias", &[width])?),
    };
    Ok(TowerWeights {
        config: encoder,
        tokens: sizes.patches(),
        dimension: width,
        input: preprocessing.patches(patch, projection, None),
        positions: embeddings.tensor("position_embedding.weight", &[sizes.patches(), width])?,
        first_norm: None,
        causal: false,
        layers: tower.layers(&encoder)?,
        last_norm: tower.norm("post_layernorm", width)?,
        head: probe(&tower.at("head"), &encoder)?,
    })
}

fn probe(head: &Scope, encoder: &EncoderShape) -> Result<HeadWeights> {
    let width = encoder.width;
    Ok(HeadWeights::Probe {
        probe: head.tensor("probe", &[1, 1, width])?,
        qkv: LinearWeights {
            inputs: width,
            weight: head.tensor("attention.in_proj_weight", &[3 * width, width])?,
            bias: Some(head.tensor("attention.in_proj_bias", &[3 * width])?),
        },
        out: head.linear("attention.out_proj", width, width)?,
        mlp: head.mlp("layernorm", encoder)?,
    })
}

fn read_tokenizer(repository: &Repository, tower: &TowerWeights) -> Result<Tokenizer> {
    let (vocabulary, settings) = (Vocabulary::read(repository)?, TextSettings::read(repository)?);
    // The first SigLIP has a unigram model, and SigLIP 2 has Gemma's byte pairs.
    let is_first = vocabulary.is_unigram();
    let class = settings.fields.get::<String>("tokenizer_class")?;
    let class = class.as_deref().map(|class| class.trim_end_matches("Fast"));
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
