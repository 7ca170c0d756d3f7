//! A model from the hub is the model that a folder of the same files is.

use std::fs;
use std::process::Output;

use libtest_mimic::Trial;
use serde_json::json;

use super::mock_hub::{ID, MockHub, commit};
use super::{CLIP, CONFIG, OLD, PREPROCESSOR, SIGLIP, TOKENIZER_CONFIG, WEIGHTS, trial};
use crate::fixture;
use crate::folder::Folder;

const PROCESSOR: &str = "processor_config.json";
const EMBED: [&str; 5] = ["embed", "tests/fixtures/inputs/images/plain.png", "--text", "A cat!", "--model"];

pub fn trials() -> Vec<Trial> {
    let checks: [(&str, fn()); 7] = [
        ("equals_its_folder_and_then_asks_nothing", equals_its_folder_and_then_asks_nothing),
        ("a_busy_hub_is_an_error", a_busy_hub_is_an_error),
        ("a_revision_names_a_commit", a_revision_names_a_commit),
        ("an_older_cache_loads_without_the_hub", an_older_cache_loads_without_the_hub),
        ("a_scheme_chooses_open_clips_files", a_scheme_chooses_open_clips_files),
        ("a_cache_that_open_clip_filled_loads_offline", a_cache_that_open_clip_filled_loads_offline),
        ("a_refusal_comes_before_the_weights", a_refusal_comes_before_the_weights),
    ];
    checks.map(|(name, check)| trial(format!("hub::{name}"), check)).into()
}

fn embed(hub: &MockHub, offline: bool, model: &[&str]) -> Result<Vec<u8>, String> {
    let Output { status, stdout, stderr } = hub.run(offline, &[&EMBED, model].concat());
    if status.success() { Ok(stdout) } else { Err(String::from_utf8(stderr).unwrap()) }
}

/// What the files of a commit give as a folder.
fn from_folder(hub: &MockHub, index: usize) -> Vec<u8> {
    let folder = hub.state().commits[index].path().to_owned();
    embed(hub, true, &[folder.to_str().unwrap()]).unwrap()
}

/// Its two files of preprocessing disagree.
fn with_two_processors() -> Folder {
    let folder = Folder::of(&fixture(SIGLIP));
    folder.write(PROCESSOR, json!({"image_processor": {"size": [32, 32], "image_mean": 0.1}}).to_string());
    folder
}

fn equals_its_folder_and_then_asks_nothing() {
    let sharded = Folder::of(&fixture(CLIP));
    sharded.shard();
    let others = [OLD, "families/open-clip-vit", "families/timm-siglip", "families/sentence-transformers"];
    let others = others.map(|name| Folder::of(&fixture(name)));
    for files in [with_two_processors(), sharded].into_iter().chain(others) {
        let hub = MockHub::start(files);
        let right = Ok(from_folder(&hub, 0));
        assert_eq!(embed(&hub, false, &[ID]), right);
        hub.state().requests.clear();
        assert_eq!([embed(&hub, false, &[ID]), embed(&hub, true, &[ID])], [right.clone(), right]);
        assert_eq!(hub.state().requests, [""; 0]);
    }
}

fn a_busy_hub_is_an_error() {
    for name in [TOKENIZER_CONFIG, PROCESSOR, "special_tokens_map.json", "tokenizer.json", WEIGHTS] {
        let hub = MockHub::start(with_two_processors());
        hub.state().busy = Some(name);
        let message = embed(&hub, false, &[ID]).unwrap_err();
        assert!(message.contains(name) && message.contains("HTTP 429"), "{message}");
        embed(&hub, true, &[ID]).unwrap_err();
        hub.state().busy = None;
        assert_eq!(embed(&hub, false, &[ID]), Ok(from_folder(&hub, 0)));
    }
}

fn a_revision_names_a_commit() {
    let hub = MockHub::start(Folder::of(&fixture(CLIP)));
    hub.state().commits.push(Folder::of(&fixture(SIGLIP)));
    for offline in [false, true] {
        assert_eq!(embed(&hub, offline, &[ID, "--revision", &commit(0)]), Ok(from_folder(&hub, 0)));
        assert_eq!(embed(&hub, offline, &[ID]), Ok(from_folder(&hub, 1)));
    }
    assert!(embed(&hub, false, &[ID, "--revision", "v9"]).unwrap_err().contains("has no revision v9"));
    let folder = embed(&hub, true, &["tests/fixtures/tiny-clip", "--revision", "main"]);
    assert!(folder.unwrap_err().contains("a folder has no revisions"));
}

/// ferroclip 0.1.0 fetched just these files, and noted no other as missing.
fn an_older_cache_loads_without_the_hub() {
    let hub = MockHub::start(Folder::of(&fixture(SIGLIP)));
    let snapshot = hub.cached(&format!("snapshots/{}", commit(0)));
    [&snapshot, &hub.cached("refs")].into_iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    fs::write(hub.cached("refs/main"), commit(0)).unwrap();
    for name in [CONFIG, PREPROCESSOR, WEIGHTS, "tokenizer.json", TOKENIZER_CONFIG] {
        fs::copy(fixture(SIGLIP).join(name), snapshot.join(name)).unwrap();
    }
    hub.state().busy = Some(PROCESSOR);
    assert_eq!(embed(&hub, true, &[ID]), Ok(from_folder(&hub, 0)));
    assert!(
        embed(&hub, false, &[ID]).unwrap_err().contains("429"),
        "a busy hub does not say that it is absent"
    );
    // Nearly every model has this one, so it is never guessed to be absent.
    fs::remove_file(snapshot.join(TOKENIZER_CONFIG)).unwrap();
    assert!(embed(&hub, true, &[ID]).unwrap_err().contains(TOKENIZER_CONFIG));
}

fn a_scheme_chooses_open_clips_files() {
    let [own, other] = [fixture(CLIP), fixture("families/open-clip-resnet")];
    let both = Folder::of(&own);
    both.add(&other);
    let (in_folder, hub) = (format!("local-dir:{}", both.path().display()), MockHub::start(both));
    let [own, other] = [own, other].map(|folder| embed(&hub, true, &[folder.to_str().unwrap()]).unwrap());
    assert_eq!(embed(&hub, false, &[ID]), Ok(own));
    assert_eq!(embed(&hub, false, &[&format!("hf-hub:{ID}")]), Ok(other.clone()));
    assert_eq!(embed(&hub, true, &[&in_folder]), Ok(other));
}

/// It has no note that the model lacks a `config.json`.
fn a_cache_that_open_clip_filled_loads_offline() {
    let hub = MockHub::start(Folder::of(&fixture("families/open-clip-vit")));
    embed(&hub, false, &[ID]).unwrap();
    fs::remove_dir_all(hub.cached(".no_exist")).unwrap();
    assert_eq!(embed(&hub, true, &[ID]), Ok(from_folder(&hub, 0)));
}

fn a_refusal_comes_before_the_weights() {
    let files = Folder::of(&fixture(CLIP));
    files.set(PREPROCESSOR, "size.longest_edge", 40);
    let hub = MockHub::start(files);
    assert!(embed(&hub, false, &[ID]).unwrap_err().contains("longest_edge"));
    assert!(!hub.state().requests.concat().contains(WEIGHTS));
}
