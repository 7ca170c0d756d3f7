//! open_clip's layout: one kind of text tower, beside an image tower of one of several families.

mod preprocessing;
mod resnet;
mod text_tower;
mod texts;
mod timm;
mod transformer;
mod vit;

use self::resnet::ResNet;
use self::text_tower::TextTower;
use self::timm::Timm;
use self::vit::Vit;
use super::Description;
use super::pixels::Pixels;
use super::scope::Scope;
use crate::model::description::{Scoring, TowerWeights};
use crate::model::files::checkpoint::Checkpoint;
use crate::model::files::json::Object;
use crate::model::files::repository::Repository;
use crate::{Error, Result};

const CONFIG: &str = "open_clip_config.json";
/// In the order that open_clip prefers them. The last two may be another library's.
const WEIGHTS: [&str; 6] = [
    "open_clip_model.safetensors",
    "open_clip_pytorch_model.safetensors",
    "open_clip_pytorch_model.bin",
    "open_clip_pytorch_model.pth",
    "model.safetensors",
    "pytorch_model.bin",
];
const OWN_WEIGHTS: &[&str] = WEIGHTS.split_at(4).0;

/// The fields that we obey, and those that make no difference to an embedding. Any other is refused.
const MODEL_FIELDS: &[&str] = &[
    "embed_dim",
    "vision_cfg",
    "text_cfg",
    "quick_gelu",
    "custom_text",
    "init_logit_scale",
    "init_logit_bias",
    "nonscalar_logit_scale",
    "output_dict",
];
const VISION_FIELDS: &[&str] = &[
    "layers",
    "width",
    "head_width",
    "mlp_ratio",
    "patch_size",
    "image_size",
    "ls_init_value",
    "patch_dropout",
    "attn_pooler_queries",
    "attn_pooler_heads",
    "no_ln_pre",
    "pos_embed_type",
    "final_ln_after_pool",
    "pool_type",
    "output_tokens",
    "act_kwargs",
    "norm_kwargs",
    "block_type",
    "image_seq_len",
    "timm_model_name",
    "timm_model_pretrained",
    "timm_pool",
    "timm_proj",
    "timm_proj_bias",
    "timm_drop",
    "timm_drop_path",
    "timm_model_kwargs",
];

/// What `model_cfg` says of both towers.
struct Common {
    dimension: usize,
    quick_gelu: bool,
}

/// An image tower whose configuration has been accepted.
trait ImageTower {
    fn family(&self) -> &'static str;
    fn find(&self, visual: &Scope, pixels: &Pixels) -> Result<TowerWeights>;
}

pub fn describe(repository: &Repository) -> Result<Description> {
    let config = Object::read(&repository.file(CONFIG)?)?;
    if !config.has("model_cfg") {
        return Err(config.error("model_cfg", "missing"));
    }
    let model = config.object("model_cfg")?;
    model.refuse("multimodal_cfg", "a model that also writes captions, such as CoCa, is not supported")?;
    model.refuse_others(MODEL_FIELDS)?;
    if !model.has("embed_dim") {
        return Err(model.error("embed_dim", "missing"));
    }
    let common = Common {
        dimension: model.size_or("embed_dim", 0)?,
        quick_gelu: model.switch_or("quick_gelu", false)?,
    };

    let vision = model.object("vision_cfg")?;
    let pixels = preprocessing::read(&config.object("preprocess_cfg")?, &vision)?;
    let image = image_tower(&vision, &common, &pixels)?;
    vision.refuse_others(VISION_FIELDS)?;
    let text_cfg = model.object("text_cfg")?;
    let text = TextTower::read(&text_cfg, &common)?;
    texts::check(&text_cfg)?;

    // The weights are fetched last, so a model that has them in the cache works offline.
    let has_weights = || OWN_WEIGHTS.iter().any(|name| repository.local(name).is_some());
    match texts::fetch(repository, &text_cfg) {
        Err(error @ Error::Unreachable { .. }) if !has_weights() => return Err(error),
        // Images need no tokenizer, so any other fault in it waits for the first text.
        _ => {}
    }
    let names = match repository.first_of(OWN_WEIGHTS) {
        Ok(_) => OWN_WEIGHTS,
        Err(Error::File { .. }) => &WEIGHTS,
        Err(error) => return Err(error),
    };
    let checkpoint = Checkpoint::open_first_of(repository, names)?;
    let mut root = Scope::root(&checkpoint);
    // A model that was saved while it trained on several GPUs.
    if root.has("module.logit_scale") {
        root = root.at("module");
    }
    let scale = root.scalar("logit_scale", f32::exp)?;
    Ok(Description {
        family: image.family(),
        image: image.find(&root.at("visual"), &pixels)?,
        text: text.find(&root)?,
        resize: pixels.resize,
        scoring: match model.has("init_logit_bias") {
            true => Scoring::Sigmoid { scale, bias: root.scalar("logit_bias", |bias| bias)? },
            false => Scoring::Softmax { scale },
        },
        read_tokenizer: texts::read_tokenizer,
        sources_v1: None,
    })
}

fn image_tower(vision: &Object, common: &Common, pixels: &Pixels) -> Result<Box<dyn ImageTower>> {
    Ok(match vision.get_or("timm_model_name", String::new())?.as_str() {
        "" if vision.value("layers").is_some_and(|layers| layers.is_array()) => {
            Box::new(ResNet::read(vision, common, pixels)?)
        }
        "" => Box::new(Vit::read(vision, common, pixels)?),
        name => Box::new(Timm::read(name, vision, common)?),
    })
}
