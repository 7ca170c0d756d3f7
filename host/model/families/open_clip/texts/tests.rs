//! Against the ids that `scripts/open_clip_texts.py` took from open_clip.

use std::fs;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{check, tokenizer};
use crate::model::files::json::Object;
use crate::model::files::repository::Repository;
use crate::testing::fixture;

/// A tokenizer, and the ids of some texts up to the one that open_clip pools.
#[derive(Deserialize)]
struct Case {
    folder: PathBuf,
    text_cfg: Value,
    ids: Vec<(String, Vec<u32>)>,
}

fn object(value: &Value) -> Object {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, value.to_string()).unwrap();
    Object::read(file.path()).unwrap()
}

#[test]
fn texts_get_the_ids_of_open_clip() {
    let path = std::env::var_os("OPEN_CLIP_TEXTS").map_or(fixture("families/texts.jsonl"), PathBuf::from);
    let (mut right, mut wrong) = (0, 0);
    for line in fs::read_to_string(path).unwrap().lines() {
        let Case { folder, text_cfg, ids } = serde_json::from_str(line).unwrap();
        let tokenizer = tokenizer(&Repository::open(&folder).unwrap(), &object(&text_cfg)).unwrap();
        for (text, expected) in ids {
            if tokenizer.encode(&text).unwrap() == expected {
                right += 1;
            } else {
                println!("{} with {text_cfg}: {text:?}", folder.display());
                wrong += 1;
            }
        }
    }
    assert!(right > 0 && wrong == 0, "{wrong} texts have other ids, and {right} the same");
}

#[test]
fn a_setting_that_is_not_obeyed_is_refused_by_name() {
    for (text_cfg, name) in [
        (json!({"tokenizer_type": "tiktoken"}), "tokenizer_type"),
        (json!({"tokenizer_mode": "clips"}), "tokenizer_mode"),
        (json!({"variable_text": true}), "variable_text"),
        (json!({"tokenizer_kwargs": {"strip_sep_token": true}}), "tokenizer_kwargs.strip_sep_token"),
        (json!({"tokenizer_kwargs": {"reduction_mask": "syntax"}}), "tokenizer_kwargs.reduction_mask"),
        (json!({"tokenizer_kwargs": {"bpe_path": "other.gz"}}), "tokenizer_kwargs.bpe_path"),
        (json!({"tokenizer_kwargs": {"clean": "upper"}}), "tokenizer_kwargs.clean"),
        (json!({"pool_type": "first"}), "pool_type"),
        (json!({"no_causal_mask": true}), "pool_type"),
        (json!({"pool_type": "eos"}), "eos_id"),
        (json!({"pool_type": "last", "no_causal_mask": true, "use_pad_mask": true}), "use_pad_mask"),
    ] {
        let error = check(&object(&text_cfg)).unwrap_err().to_string();
        assert!(error.contains(&format!(": {name}: ")), "{text_cfg} gave {error}");
    }
}

#[test]
fn an_end_token_that_the_tokenizer_does_not_add_is_an_error() {
    let text_cfg = json!({"hf_tokenizer_name": "facebook/xlm-v-base", "pool_type": "eos", "eos_id": 3});
    let repository = Repository::open(fixture("families/open-clip-worldwide")).unwrap();
    let error = tokenizer(&repository, &object(&text_cfg)).err().unwrap().to_string();
    assert!(error.ends_with("eos_id: the tokenizer does not end a text with 3"), "{error}");
}
