//! What the families beyond CLIP and SigLIP refuse, and what a user may choose of them.

use ferroclip::{Model, Options};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use super::{assert_refused, load, trial};
use crate::answers::{Answers, cosine};
use crate::folder::Folder;
use crate::{FAMILIES, Place, fixture};

const OPEN_CLIP: &str = "open_clip_config.json";

/// A model, a field of its configuration, a value, and words of the refusal.
fn refusals() -> Vec<(&'static str, &'static str, Value, &'static str)> {
    vec![
        ("open-clip-vit", "model_cfg.multimodal_cfg", json!({"width": 8}), "CoCa"),
        ("open-clip-vit", "model_cfg.audio_cfg", json!({}), "audio_cfg: is not supported"),
        ("open-clip-vit", "model_cfg.vision_cfg.pool_type", json!("avg"), "pool_type"),
        ("open-clip-vit", "model_cfg.vision_cfg.qk_norm", json!(true), "qk_norm"),
        ("open-clip-vit", "model_cfg.vision_cfg.attentional_pool", json!(true), "attentional_pool"),
        ("open-clip-vit", "model_cfg.vision_cfg.head_width", json!(100), "0 heads"),
        ("open-clip-vit", "model_cfg.vision_cfg.patch_size", json!(33), "patch_size"),
        ("open-clip-vit", "model_cfg.vision_cfg.image_size", json!([0, 32]), "image_size"),
        ("open-clip-vit", "model_cfg.vision_cfg.norm_kwargs", json!({"bias": false}), "norm_kwargs.bias"),
        ("open-clip-vit", "model_cfg.text_cfg.act_kwargs", json!({"approximate": "tanh"}), "approximate"),
        ("open-clip-vit", "model_cfg.text_cfg.hf_model_name", json!("roberta-base"), "roberta-base"),
        ("open-clip-vit", "model_cfg.text_cfg.embed_cls", json!(true), "embed_cls"),
        ("open-clip-vit", "model_cfg.text_cfg.no_causal_mask", json!(true), "pool_type"),
        ("open-clip-vit", "model_cfg.text_cfg.proj_type", json!("none"), "proj_type"),
        ("open-clip-vit", "preprocess_cfg.resize_mode", json!("tile"), "resize_mode"),
        ("open-clip-vit", "preprocess_cfg.std", json!([1, 0, 1]), "std"),
        ("open-clip-resnet", "model_cfg.vision_cfg.image_size", json!(70), "multiple of 32"),
        ("timm-siglip", "model_cfg.vision_cfg.timm_model_name", json!("convnext_base"), "convnext_base"),
        ("timm-siglip", "model_cfg.vision_cfg.timm_pool", json!("avg"), "timm_pool"),
        ("timm-siglip", "model_cfg.vision_cfg.timm_proj", json!("mlp"), "timm_proj"),
        (
            "pe-core",
            "model_cfg.vision_cfg.timm_model_kwargs",
            json!({"use_rot_pos_emb": false}),
            "use_rot_pos_emb",
        ),
    ]
}

pub fn trials() -> Vec<Trial> {
    let checks: [(&str, fn()); 5] = [
        (
            "open_clips_settings_are_refused_before_its_weights",
            open_clips_settings_are_refused_before_its_weights,
        ),
        (
            "other_modules_of_sentence_transformers_are_refused",
            other_modules_of_sentence_transformers_are_refused,
        ),
        ("each_has_its_own_fingerprint", each_has_its_own_fingerprint),
        ("naflex_takes_a_number_of_patches", naflex_takes_a_number_of_patches),
        ("no_other_takes_a_number_of_patches", no_other_takes_a_number_of_patches),
    ];
    checks.map(|(name, check)| trial(format!("families::{name}"), check)).into()
}

fn copy(name: &str) -> Folder {
    Folder::of(&fixture("families").join(name))
}

fn with_patches(folder: &Folder, patches: u32) -> ferroclip::Result<Model> {
    let mut options = Options::default();
    (options.device, options.patches) = (ferroclip::Device::Cpu, Some(patches));
    Model::load_with(folder.path(), &options)
}

fn open_clips_settings_are_refused_before_its_weights() {
    for (model, field, value, words) in refusals() {
        let folder = copy(model);
        folder.take("open_clip_model.safetensors");
        folder.set(OPEN_CLIP, field, value);
        assert_refused(load(&folder), &folder, words);
    }
}

fn other_modules_of_sentence_transformers_are_refused() {
    let module = |path: &str, class: &str| json!({"path": path, "type": format!("sentence_transformers.models.{class}")});
    let (folder, clip) = (copy("sentence-transformers"), module("0_CLIPModel", "CLIPModel"));
    for (modules, words) in [
        (json!([]), "no module"),
        (json!([clip, module("1_Dense", "Dense")]), "Dense"),
        (json!([module("0_Transformer", "Transformer")]), "Transformer"),
        (json!([module("../elsewhere", "CLIPModel")]), "elsewhere"),
    ] {
        folder.write("modules.json", modules.to_string());
        assert_refused(load(&folder), &folder, words);
    }
    folder.write("modules.json", json!([clip, module("1_Normalize", "Normalize")]).to_string());
    Answers::of(folder.path()).check(&mut load(&folder).unwrap());
    folder.set("config_sentence_transformers.json", "default_prompt_name", "query");
    assert_refused(load(&folder), &folder, "default_prompt_name");
}

fn each_has_its_own_fingerprint() {
    let fingerprint = |folder: &Folder| load(folder).unwrap().engine().identity().fingerprint;
    let mut all = FAMILIES.map(|name| fingerprint(&copy(name))).to_vec();
    assert_eq!(all.pop().as_ref(), all.last(), "the last two are one model");
    for (model, field, value) in [
        ("open-clip-vit", "preprocess_cfg.resize_mode", json!("squash")),
        ("open-clip-awkward", "preprocess_cfg.fill_color", json!(0)),
        ("pe-core", "model_cfg.vision_cfg.timm_model_kwargs.ref_feat_shape", json!([8, 8])),
    ] {
        let folder = copy(model);
        folder.set(OPEN_CLIP, field, value);
        all.push(fingerprint(&folder));
    }
    assert_eq!(std::collections::BTreeSet::from_iter(&all).len(), all.len(), "{all:?}");
}

fn naflex_takes_a_number_of_patches() {
    let (usual, changed) = (copy("naflex"), copy("naflex"));
    let answers = Answers::of(usual.path());
    changed.set("preprocessor_config.json", "max_num_patches", 100);
    answers.check(&mut with_patches(&changed, 26).unwrap());

    let mut models = [with_patches(&usual, 100).unwrap(), Place::Cpu.load(changed.path(), None).unwrap()];
    let [by_option, by_file] = models.each_mut().map(|model| model.embed_images(&answers.paths()).unwrap());
    assert_eq!(by_option, by_file);
    assert!(by_option.iter().zip(answers.images.values()).any(|(finer, usual)| cosine(finer, usual) < 0.999));
    for patches in [0, 4097] {
        assert!(with_patches(&usual, patches).unwrap_err().to_string().contains("from 1 to 4096"));
    }
}

fn no_other_takes_a_number_of_patches() {
    for folder in [copy("metaclip2"), copy("pe-core")] {
        assert_refused(with_patches(&folder, 16), &folder, "only a NaFlex model");
    }
}
