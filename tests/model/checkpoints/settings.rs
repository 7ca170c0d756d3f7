//! A setting that changes embeddings is obeyed or refused.

use std::collections::BTreeMap;

use libtest_mimic::Trial;
use serde::Deserialize;
use serde_json::Value;

use super::{CLIP, CONFIG, OLD, PREPROCESSOR, SIGLIP, TOKENIZER_CONFIG, assert_refused, load, trial};
use crate::answers::Answers;
use crate::fixture;
use crate::folder::Folder;

/// A line of the file that `scripts/setting_fixtures.py` writes.
#[derive(Deserialize)]
struct Obeyed {
    name: String,
    model: String,
    /// For each file, the fields to set.
    edits: BTreeMap<String, BTreeMap<String, Value>>,
    answers: Answers,
}

/// A model, a file, fields to set in it, and words of the error.
const REFUSED: &[(&str, &str, &str, &str)] = &[
    (CLIP, CONFIG, r#"{"quantization_config": {}}"#, "quantization_config"),
    (CLIP, CONFIG, r#"{"transformers_weights": "other.safetensors"}"#, "transformers_weights"),
    (CLIP, CONFIG, r#"{"text_config.is_causal": false}"#, "is_causal"),
    (CLIP, CONFIG, r#"{"vision_config.num_channels": 1}"#, "num_channels"),
    (SIGLIP, CONFIG, r#"{"vision_config.vision_use_head": false}"#, "vision_use_head"),
    (CLIP, PREPROCESSOR, r#"{"size.longest_edge": 40}"#, "size.longest_edge"),
    (CLIP, PREPROCESSOR, r#"{"size": {"max_height": 32, "max_width": 32}}"#, "size.max_height"),
    (CLIP, PREPROCESSOR, r#"{"use_square_size": true}"#, "use_square_size"),
    (CLIP, PREPROCESSOR, r#"{"do_resize": null}"#, "do_resize"),
    (CLIP, PREPROCESSOR, r#"{"do_pad": true, "pad_size": 36}"#, "pad_size"),
    (CLIP, PREPROCESSOR, r#"{"image_processor_type": "ConvNextImageProcessor"}"#, "image_processor_type"),
    (SIGLIP, PREPROCESSOR, r#"{"size": 32, "default_to_square": false}"#, "no fixed size"),
    (CLIP, TOKENIZER_CONFIG, r#"{"padding_side": "left"}"#, "padding_side"),
    (CLIP, TOKENIZER_CONFIG, r#"{"truncation_side": "both"}"#, "truncation_side"),
    (CLIP, TOKENIZER_CONFIG, r#"{"eos_token": "!"}"#, "eos_token"),
    (CLIP, "special_tokens_map.json", r#"{"bos_token": {"content": "!"}}"#, "bos_token"),
    (OLD, "added_tokens.json", r#"{"<toy>": 547}"#, "<toy>"),
    (OLD, TOKENIZER_CONFIG, r#"{"added_tokens_decoder.547.content": "<pet>"}"#, "<pet>"),
    (
        SIGLIP,
        TOKENIZER_CONFIG,
        r#"{"tokenizer_class": "SiglipTokenizer", "do_lower_case": false}"#,
        "do_lower_case",
    ),
];

pub fn trials() -> Vec<Trial> {
    let obeyed = std::fs::read_to_string(fixture("settings.jsonl")).unwrap();
    let obeyed = obeyed.lines().map(|line| {
        let Obeyed { name, model, edits, answers } = serde_json::from_str(line).unwrap();
        trial(format!("obeyed::{name}"), move || {
            let folder = Folder::of(&fixture(&model));
            let before = load(&folder).unwrap().engine().identity();
            edits.into_iter().for_each(|(file, fields)| edit(&folder, &file, fields));
            let mut model = load(&folder).unwrap();
            answers.check(&mut model);
            assert!(!model.engine().identity().matches(&before.fingerprint));
        })
    });
    let refused = REFUSED.iter().map(|&(model, file, fields, words)| {
        trial(format!("refused::{words}"), move || {
            let folder = Folder::of(&fixture(model));
            edit(&folder, file, serde_json::from_str(fields).unwrap());
            assert_refused(load(&folder).and_then(|mut model| model.embed_texts(&["a cat"])), &folder, words);
        })
    });
    obeyed.chain(refused).collect()
}

fn edit(folder: &Folder, file: &str, fields: BTreeMap<String, Value>) {
    if !folder.file(file).exists() {
        folder.write(file, "{}");
    }
    fields.into_iter().for_each(|(field, value)| folder.set(file, &field, value));
}
