//! The fingerprints that stores keep.

use ferroclip::unstable::Identity;
use libtest_mimic::Trial;
use serde_json::json;

use super::{CLIP, CONFIG, Change, OLD, PREPROCESSOR, SIGLIP, load, trial};
use crate::folder::Folder;
use crate::{FAMILIES, Place, fixture};

pub fn trials() -> Vec<Trial> {
    vec![
        trial("identity::never_changes".into(), never_changes),
        trial("identity::never_changes_in_any_family".into(), never_changes_in_any_family),
        trial("identity::follows_the_contents".into(), follows_the_contents),
        trial("identity::a_missing_tokenizer_is_no_difference".into(), a_missing_tokenizer_is_no_difference),
    ]
}

fn identity(folder: &Folder) -> Identity {
    load(folder).unwrap().engine().identity()
}

/// The version 1 hashes are from stores that ferroclip 0.1.0 wrote.
fn never_changes() {
    let hashes = [CLIP, SIGLIP, OLD].map(|model| identity(&Folder::of(&fixture(model))));
    assert_eq!(
        hashes.each_ref().map(|hashes| &*hashes.fingerprint_v1),
        ["51f8475c5a5f67bc", "05c01b062750081d", "70b9e21680e6b2c9"]
    );

    let folder = Folder::of(&fixture(CLIP));
    let misread_by_v1 = json!([
        0.9097462559682401,
        2.6592600345611572,
        0.48145467042922974,
        -1.2345678901234567e-7,
        1.2345678901234567e25,
        123456789.12345679,
        1e-30,
        100.0,
        0.0,
        1e16
    ]);
    folder.set(CONFIG, "x", misread_by_v1);
    assert_eq!(identity(&folder).fingerprint_v1, "2800ef54000eb1b8");
    assert_eq!(
        hashes.map(|hashes| hashes.fingerprint),
        [
            "387fdf1e36067cf0-5d95e169d3bfc959",
            "73e2352fe881d53d-9c047addc2291702",
            "25965d976961d76a-2223f7591f899bc4"
        ]
    );
}

/// A store refuses a model whose fingerprint differs, so a change here would shut users out of theirs.
fn never_changes_in_any_family() {
    let of = |family| identity(&Folder::of(&fixture("families").join(family))).fingerprint;
    assert_eq!(
        FAMILIES.map(of),
        [
            "b13f71e1dd5eb8a7-9056588a06d0eca2",
            "c341ac0dfbf12f82-b003c6dda62e560e",
            "3e40712ce422e958-9056588a06d0eca2",
            "b18fac2529b0fe35-0943e6c642d309f0",
            "f6d9658f5dad7e0e-8325207fb2922d28",
            "cd8f17c0da70c0f1-1fef9ce7e24d32ee",
            "baa38058e45fa241-284c7626c4ad3d7e",
            "20cdb4cb3188d209-0943e6c642d309f0",
            "e67f25fde405afe3-ce401006173d8300",
            "e67f25fde405afe3-ce401006173d8300"
        ]
    );
}

fn follows_the_contents() {
    let folder = Folder::of(&fixture(CLIP));
    let first = identity(&folder);
    assert_eq!(Place::Cpu.load(folder.file("."), None).unwrap().engine().identity(), first);

    let changes: [Change; 6] = [
        |folder| folder.set(PREPROCESSOR, "resample", 2),
        |folder| folder.set(PREPROCESSOR, "size.shortest_edge", 33),
        |folder| folder.set(CONFIG, "vision_config.hidden_act", "gelu"),
        |folder| folder.set(CONFIG, "text_config.num_attention_heads", 4),
        |folder| folder.set(CONFIG, "text_config.layer_norm_eps", 1e-3),
        |folder| {
            folder.set("tokenizer.json", "model.vocab.#", 3);
            folder.set("tokenizer.json", "model.vocab.$", 2);
        },
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let changed = Folder::of(folder.path());
        change(&changed);
        assert!(!identity(&changed).matches(&first.fingerprint), "change {index}");
    }

    for model in [CLIP, SIGLIP] {
        let folder = Folder::of(&fixture(model));
        let mut last = identity(&folder);
        for name in folder.tensors().into_keys().filter(|name| !name.starts_with("logit_")) {
            folder.edit_tensors(|tensors| *tensors.get_mut(&name).unwrap().values.last_mut().unwrap() += 1.0);
            let before = std::mem::replace(&mut last, identity(&folder));
            assert!(!last.matches(&before.fingerprint), "{name}");
        }
    }
}

fn a_missing_tokenizer_is_no_difference() {
    let folder = Folder::of(&fixture(CLIP));
    let whole = identity(&folder);
    folder.take("tokenizer.json");
    let for_images = identity(&folder);
    assert!(whole.matches(&for_images.fingerprint) && for_images.matches(&whole.fingerprint));
    assert!(!whole.matches(""));
}
