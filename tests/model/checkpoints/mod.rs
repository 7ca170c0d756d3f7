//! Checkpoints in each form that is published, and broken in each way that they break.

mod downloads;
mod families;
mod identity;
mod mock_hub;
mod settings;

use std::path::Path;

use ferroclip::unstable::Repository;
use ferroclip::{Model, Result};
use libtest_mimic::Trial;
use safetensors::Dtype;
use serde_json::{Value, json};

use crate::answers::Answers;
use crate::folder::{Folder, Tensor, serialize};
use crate::{Place, fixture};

const CLIP: &str = "tiny-clip";
const SIGLIP: &str = "tiny-siglip";
/// `pytorch_model.bin`, `vocab.json` with `merges.txt`, and configuration files in their old forms.
const OLD: &str = "awkward-clip";

const CONFIG: &str = "config.json";
const PREPROCESSOR: &str = "preprocessor_config.json";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const WEIGHTS: &str = "model.safetensors";
const PICKLE: &str = "pytorch_model.bin";

type Change = fn(&Folder);

/// Changes that must leave the embeddings right, and the fingerprint as it was.
const FORMS: &[(&str, &str, Change)] = &[
    ("f32", CLIP, |folder| folder.edit_tensors(|_| {})),
    ("shards", SIGLIP, Folder::shard),
    ("unaligned_data", SIGLIP, |folder| {
        folder.edit(WEIGHTS, |bytes| {
            let length = u64::from_le_bytes(bytes[..8].try_into().unwrap());
            bytes.insert(8 + length as usize, b' ');
            bytes[..8].copy_from_slice(&(length + 1).to_le_bytes());
        });
    }),
    ("pickle_shards", OLD, |folder| {
        folder.write("part.bin", folder.take(PICKLE));
        folder.write("pytorch_model.bin.index.json", r#"{"weight_map": {"logit_scale": "part.bin"}}"#);
    }),
    ("nested_processor_config", SIGLIP, |folder| {
        let fields: Value = serde_json::from_slice(&folder.take(PREPROCESSOR)).unwrap();
        folder.write("processor_config.json", json!({ "image_processor": fields }).to_string());
    }),
    ("unrelated_processor_config", CLIP, |folder| folder.write("processor_config.json", "{}")),
    ("defaults_left_out", SIGLIP, |folder| {
        folder.write(PREPROCESSOR, r#"{"size": [32, 32]}"#);
        for field in ["vision_config.hidden_act", "text_config.layer_norm_eps", "text_config.projection_size"]
        {
            folder.set(CONFIG, field, Value::Null);
        }
    }),
    ("saved_by_another_version", CLIP, |folder| {
        folder.set(CONFIG, "transformers_version", "4.20.0");
        folder.set(CONFIG, "text_config.attention_dropout", 0.1);
        folder.write(
            PREPROCESSOR,
            r#"{"size": 32, "crop_size": 32, "feature_extractor_type": "CLIPFeatureExtractor"}"#,
        );
        folder.edit_tensors(|tensors| {
            drop(tensors.insert("unused".into(), Tensor { shape: vec![], values: vec![1.0] }))
        });
    }),
    ("views_made_contiguous", OLD, |folder| folder.edit_tensors(|_| {})),
    ("wrong_eos_token_id", CLIP, |folder| folder.set(CONFIG, "text_config.eos_token_id", 2)),
    ("tokenizer_that_pads_and_truncates", CLIP, |folder| {
        let padding = json!({"strategy": {"Fixed": 90}, "direction": "Left", "pad_id": 0, "pad_type_id": 0, "pad_token": "!"});
        folder.set("tokenizer.json", "padding", padding);
        folder.set(
            "tokenizer.json",
            "truncation",
            json!({"max_length": 4, "strategy": "LongestFirst", "stride": 0}),
        );
    }),
    ("pad_token_as_an_object", SIGLIP, |folder| {
        folder.set(TOKENIZER_CONFIG, "pad_token", json!({"content": "</s>"}));
    }),
    ("saved_on_windows", OLD, |folder| {
        for name in [CONFIG, PREPROCESSOR, "vocab.json", "merges.txt"] {
            let text = String::from_utf8(folder.take(name)).unwrap();
            folder.write(name, format!("\u{feff}{}", text.replace('\n', "\r\n")));
        }
    }),
];

/// Changes that must be refused at load, in one line that holds these words.
const BROKEN: &[(&str, &str, Change, &str)] = &[
    ("no_config", CLIP, |folder| drop(folder.take(CONFIG)), "has no config.json"),
    ("cut_config", CLIP, |folder| folder.cut_in_half(CONFIG), "config.json: not a JSON object"),
    ("architecture", CLIP, |folder| folder.set(CONFIG, "model_type", "bert"), "architecture \"bert\""),
    ("naflex", SIGLIP, |folder| folder.set(CONFIG, "model_type", "siglip2"), "Siglip2ImageProcessor"),
    (
        "activation",
        CLIP,
        |folder| folder.set(CONFIG, "text_config.hidden_act", "mish"),
        "text_config.hidden_act",
    ),
    ("no_heads", CLIP, |folder| folder.set(CONFIG, "text_config.num_attention_heads", 0), "heads: 0 is not"),
    (
        "odd_heads",
        CLIP,
        |folder| folder.set(CONFIG, "text_config.num_attention_heads", 3),
        "3 does not divide",
    ),
    ("text_for_number", CLIP, |folder| folder.set(CONFIG, "projection_dim", "48"), "projection_dim: invalid"),
    ("huge_patch", CLIP, |folder| folder.set(CONFIG, "vision_config.patch_size", 33), "patch_size: 33"),
    (
        "more_layers",
        CLIP,
        |folder| folder.set(CONFIG, "text_config.num_hidden_layers", 3),
        "model.safetensors: tensor text_model.encoder.layers.2.layer_norm1.weight is missing",
    ),
    (
        "mis_shaped",
        SIGLIP,
        |folder| folder.set(CONFIG, "text_config.intermediate_size", 128),
        "fc1.weight has shape [96, 64], but the configuration needs [128, 64]",
    ),
    ("no_preprocessor", CLIP, |folder| drop(folder.take(PREPROCESSOR)), "has no preprocessor_config.json"),
    ("crop_size", CLIP, |folder| folder.set(PREPROCESSOR, "crop_size", 224), "crop_size: 224x224"),
    ("size", SIGLIP, |folder| folder.set(PREPROCESSOR, "size", "big"), "size: expected a number"),
    ("resample", CLIP, |folder| folder.set(PREPROCESSOR, "resample", 9), "resample: 9"),
    ("zero_deviation", CLIP, |folder| folder.set(PREPROCESSOR, "image_std", 0), "image_std"),
    ("no_weights", CLIP, |folder| drop(folder.take(WEIGHTS)), "has no model.safetensors"),
    ("empty_weights", CLIP, |folder| folder.write(WEIGHTS, ""), "model.safetensors: the file is empty"),
    ("cut_weights", CLIP, |folder| folder.cut_in_half(WEIGHTS), "model.safetensors: cut off"),
    (
        "cut_header",
        CLIP,
        |folder| folder.edit(WEIGHTS, |bytes| bytes.truncate(99)),
        "model.safetensors: cut off",
    ),
    ("web_page", CLIP, |folder| folder.write(WEIGHTS, "<html>Not found</html>"), "not a safetensors file"),
    (
        "lfs_pointer",
        CLIP,
        |folder| folder.write(WEIGHTS, "version https://git-lfs.github.com/spec/v1\n"),
        "Git LFS",
    ),
    (
        "integers",
        CLIP,
        |folder| folder.write(WEIGHTS, serialize(&folder.tensors(), Dtype::I32)),
        "is not f32",
    ),
    (
        "infinite_logit_scale",
        CLIP,
        |folder| folder.edit_tensors(|tensors| tensors.get_mut("logit_scale").unwrap().values[0] = 1e3),
        "logit_scale is out of range",
    ),
    (
        "missing_shard",
        CLIP,
        |folder| {
            folder.shard();
            folder.take("1.safetensors");
        },
        "has no 1.safetensors",
    ),
    (
        "shard_elsewhere",
        CLIP,
        |folder| {
            folder.shard();
            folder.set("model.safetensors.index.json", "weight_map.logit_scale", "../0.safetensors");
        },
        "weight_map: \"../0.safetensors\"",
    ),
    ("cut_pickle", OLD, |folder| folder.cut_in_half(PICKLE), "pytorch_model.bin: cut off"),
    ("bare_pickle", OLD, |folder| folder.write(PICKLE, b"\x80\x02}."), "before 1.6"),
];

/// Changes that leave images working, and must be refused at the first text.
const BROKEN_TOKENIZERS: &[(&str, &str, Change, &str)] = &[
    ("none", CLIP, |folder| drop(folder.take("tokenizer.json")), "has no tokenizer.json"),
    ("cut", SIGLIP, |folder| folder.cut_in_half("tokenizer.json"), "tokenizer.json: not a valid tokenizer"),
    ("no_merges", OLD, |folder| drop(folder.take("merges.txt")), "has no merges.txt"),
    ("foreign_merges", OLD, |folder| folder.write("merges.txt", "x y"), "merges.txt: not a valid tokenizer"),
    ("too_large", OLD, |folder| folder.set("vocab.json", "<|endoftext|>", 9999), "vocab.json: token 9999"),
    ("no_pad_token", SIGLIP, |folder| folder.set(TOKENIZER_CONFIG, "pad_token", "<no>"), "pad token"),
    (
        "cut_spiece",
        SIGLIP,
        |folder| {
            folder.take("tokenizer.json");
            folder.write("spiece.model", b"\x0a\x7f\x0a");
        },
        "spiece.model: not a valid tokenizer: cut off",
    ),
];

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    let mut add = |name: String, model: &'static str, change: Change, check: Box<dyn Fn(&Folder) + Send>| {
        trials.push(trial(name, move || {
            let folder = Folder::of(&fixture(model));
            change(&folder);
            check(&folder);
        }));
    };
    for &(name, model, change) in FORMS {
        let check = move |folder: &Folder| {
            let mut changed = load(folder).unwrap();
            Answers::of(folder.path()).check(&mut changed);
            let original = Place::Cpu.load(fixture(model), None).unwrap();
            assert_eq!(changed.engine().identity().fingerprint, original.engine().identity().fingerprint);
        };
        add(format!("form::{name}"), model, change, Box::new(check));
    }
    for &(name, model, change, words) in BROKEN {
        let check = move |folder: &Folder| assert_refused(load(folder), folder, words);
        add(format!("broken::{name}"), model, change, Box::new(check));
    }
    for &(name, model, change, words) in BROKEN_TOKENIZERS {
        let check = move |folder: &Folder| {
            let mut model = load(folder).unwrap();
            model.embed_images(&[fixture("inputs/images/one-pixel.png")]).unwrap();
            assert_refused(model.embed_texts(&["a cat"]), folder, words);
        };
        add(format!("broken_tokenizer::{name}"), model, change, Box::new(check));
    }
    add("broken::random_bytes_in_pickle".into(), OLD, |_| {}, Box::new(damage_never_panics));
    add("broken::not_a_folder".into(), CLIP, |_| {}, Box::new(not_a_folder));
    trials.extend(
        [downloads::trials(), families::trials(), identity::trials(), settings::trials()]
            .into_iter()
            .flatten(),
    );
    trials
}

fn trial(name: String, check: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        check();
        Ok(())
    })
}

fn load(folder: &Folder) -> Result<Model> {
    Place::Cpu.load(folder.path(), None)
}

fn assert_refused<T>(result: Result<T>, folder: &Folder, words: &str) {
    let message = result.err().expect("it was accepted").to_string();
    let names_the_file = message.starts_with(folder.path().to_str().unwrap());
    assert!(names_the_file && message.contains(words) && !message.contains('\n'), "{message}");
}

fn not_a_folder(folder: &Folder) {
    assert_refused(Place::Cpu.load(folder.file(WEIGHTS), None), folder, "not a file");
    assert_refused(Place::Cpu.load(folder.file("typo"), None), folder, "no such folder");
}

fn damage_never_panics(folder: &Folder) {
    /// The pickle is the zip's first entry, and about this long.
    const PICKLE_BYTES: usize = 8000;
    let (sound, mut random) = (folder.take(PICKLE), fastrand::Rng::with_seed(3));
    let mut refused = 0;
    for _ in 0..200 {
        let mut bytes = sound.clone();
        bytes[random.usize(..PICKLE_BYTES)] = random.u8(..);
        folder.write(PICKLE, bytes);
        match load(folder) {
            Ok(_) => drop(folder.tensors()),
            error => {
                assert_refused(error, folder, PICKLE);
                refused += 1;
            }
        }
    }
    assert!(refused > 100, "only {refused} were refused");
}

/// transformers saves the first SigLIP's tokenizer as `spiece.model` alone.
pub fn spiece_model(place: Place, model: &Path) {
    let (repository, folder) = (Repository::open(model).unwrap(), Folder::empty());
    for name in [CONFIG, PREPROCESSOR, WEIGHTS, "spiece.model"] {
        let file = repository.file(name).unwrap().canonicalize().unwrap();
        std::os::unix::fs::symlink(file, folder.file(name)).unwrap();
    }
    let mut saved = place.load(folder.path(), None).unwrap();
    Answers::trained().check_ids(&mut saved);
    assert_eq!(
        saved.engine().identity().fingerprint,
        place.load(model, None).unwrap().engine().identity().fingerprint
    );
}
