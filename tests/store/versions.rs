//! Stores of every version stay in use, and a store knows its model again.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

fn read_json(sandbox: &Sandbox, path: &str) -> Value {
    serde_json::from_slice(&fs::read(sandbox.path(path)).unwrap()).unwrap()
}

/// `tests/fixtures/store-v1` was written by the first release. Never regenerate it.
#[test]
fn a_version_1_store_can_be_searched_and_added_to() {
    let sandbox = Sandbox::new();
    sandbox.copy(fixture("store-v1"), "out");
    sandbox.link("model", fixture("tiny-clip").to_str().unwrap());
    sandbox.link("like.jpg", fixture("inputs/images/rocket-640x427.jpg").to_str().unwrap());
    let hits =
        json_lines(&sandbox.run("search --like like.jpg --index out --model model --json").succeeded());
    assert_eq!((hits.len(), &hits[0]["image"]), (3, &json!("photos/launches.tar/rocket.jpg")));
    assert!(hits[0]["cosine"].as_f64().unwrap() > 0.9999);

    sandbox.write_all("in", &samples([7]));
    sandbox.run("embed in --out out").counts(1, 0, 0);
    let rows = sandbox.rows("out");
    assert_eq!((&rows[0].cells["caption"], &rows[0].cells["camera.iso"]), (&json!("a cat"), &json!(200)));
    assert_eq!((rows.len(), rows[3].id()), (4, 7));
}

/// The first release wrote `tests/fixtures/store-v1-shards/out` in another folder, with `embed in --out out`
/// as two shards, before the last tar had come. Its rule gives all three tars to shard 1.
#[test]
fn a_version_1_job_resumes_with_its_own_shares_and_stays_version_1() {
    let sandbox = Sandbox::new();
    ["in", "out"]
        .into_iter()
        .for_each(|folder| sandbox.copy(fixture("store-v1-shards").join(folder), folder));
    sandbox.files("in").into_iter().for_each(|file| sandbox.backdate(file));
    let (manifest, before) = (read_json(&sandbox, "out/manifest.json"), sandbox.rows("out"));
    assert_eq!(before.len(), 6);

    sandbox.run("embed in --out out --shard 0/2").counts(0, 1, 0);
    sandbox.run("embed in --out out --shard 1/2").counts(2, 5, 0);
    let after = sandbox.rows("out");
    assert_eq!(after.len(), 8);
    for (mut before, after) in before.into_iter().zip(&after) {
        before.cells.insert("ferroclip_file".into(), after.cells["ferroclip_file"].clone());
        assert_eq!(&before, after);
    }
    assert_eq!(read_json(&sandbox, "out/manifest.json"), manifest);
    assert!(after.iter().all(|row| !row.cells["ferroclip_stamp"].as_str().unwrap().contains('#')));

    // A new store deals the tars out in turn.
    sandbox.run("embed in --out new --shard 0/2").succeeded();
    assert!(sandbox.image_paths("new").iter().any(|path| path.contains(".tar/")));
    assert_eq!(read_json(&sandbox, "new/manifest.json")["version"], 2);
}

#[test]
fn index_updates_a_version_1_store_and_keeps_its_other_rows() {
    let sandbox = Sandbox::new();
    sandbox.copy(fixture("store-v1"), "out");
    let before = sandbox.rows("out");
    sandbox.write_all("in", &samples(0..2));
    sandbox.run("index in --index out").counts(2, 0, 0);
    sandbox.remove("in/00000.png");
    sandbox.run("index in --index out").counts(0, 1, 0);
    let after = sandbox.rows("out");
    assert_eq!((after.len(), after[3].id()), (4, 1));
    for (before, after) in before.iter().zip(&after) {
        assert!(before.cells.iter().all(|(name, cell)| after.cells[name] == *cell));
        assert!(before.image == after.image && before.text == after.text);
    }
}

/// `index in --index out` wrote `tests/fixtures/store-v2/out` in another folder. Never regenerate it.
#[test]
fn a_version_2_store_is_searched_followed_and_added_to() {
    let sandbox = Sandbox::new();
    ["in", "out"].into_iter().for_each(|folder| sandbox.copy(fixture("store-v2").join(folder), folder));
    sandbox.link("model", fixture("tiny-clip").to_str().unwrap());
    let (manifest, before) = (read_json(&sandbox, "out/manifest.json"), sandbox.rows("out"));
    let hits =
        json_lines(&sandbox.run("search --like in/6.png --index out --model model --json").succeeded());
    assert_eq!((hits.len(), &hits[0]["caption"]), (before.len(), &json!("photo 6")));
    assert!(hits[0]["cosine"].as_f64().unwrap() > 0.9999);

    sandbox.write_all("in", &samples([7]));
    sandbox.run("index in --index out").counts(1, before.len(), 1);
    let after = sandbox.rows("out");
    assert_eq!((after.len(), after[before.len()].id()), (before.len() + 1, 7));
    for (mut before, after) in before.into_iter().zip(&after) {
        for column in ["ferroclip_file", "ferroclip_stamp"] {
            before.cells.insert(column.into(), after.cells[column].clone());
        }
        assert_eq!(&before, after);
        assert!(
            after.cells["ferroclip_file"].as_str().unwrap().starts_with(sandbox.path("in").to_str().unwrap())
        );
    }
    assert_eq!(read_json(&sandbox, "out/manifest.json"), manifest);
}

#[test]
fn a_setting_that_changes_no_embedding_does_not_make_another_model() {
    let sandbox = Sandbox::new();
    sandbox.copy(fixture("tiny-clip"), "model");
    sandbox.write_all("in", &samples(0..2));
    sandbox.run("embed in --out out --model model").counts(2, 0, 0);
    let mut config = read_json(&sandbox, "model/config.json");
    config["transformers_version"] = "99.0.0".into();
    sandbox.write("model/config.json", config.to_string());
    sandbox.run("search cat --index out").succeeded();
    sandbox.run("embed in --out out --model model").counts(0, 2, 0);

    config["vision_config"]["layer_norm_eps"] = 0.5.into();
    sandbox.write("model/config.json", config.to_string());
    sandbox.run("search cat --index out").refused("has changed since");
}

#[test]
fn a_store_finds_the_commit_that_made_it_after_main_has_moved() {
    let [first, other, absent] = ["a", "b", "c"].map(|digit| digit.repeat(40));
    for version in [1, 2] {
        let sandbox = Sandbox::new();
        let set_main = |commit: &str| sandbox.write("cache/models--some--clip/refs/main", commit);
        let run = |words: &str| {
            Run::from(sandbox.command(words).env("HF_HUB_CACHE", sandbox.path("cache")).output().unwrap())
        };
        let snapshot = |commit: &str| format!("cache/models--some--clip/snapshots/{commit}");
        fs::create_dir_all(sandbox.path(snapshot(""))).unwrap();
        sandbox.copy(fixture("tiny-clip"), &snapshot(&first));
        sandbox.copy(fixture("tiny-siglip"), &snapshot(&other));
        set_main(&first);
        if version == 1 {
            let mut manifest = read_json(&sandbox, fixture("store-v1/manifest.json").to_str().unwrap());
            manifest["model"]["name"] = "some/clip".into();
            sandbox.write("out/manifest.json", manifest.to_string());
        }
        sandbox.write_all("in", &samples(0..2));
        run("embed in --out out --model some/clip").counts(2, 0, 0);

        for main in [&other, &absent] {
            set_main(main);
            run("search cat --index out").succeeded();
            run("embed in --out out --model some/clip").counts(0, 2, 0);
        }
        run(&format!("search cat --index out --revision {other}")).refused("another model");

        // The same model under another commit will do, once its own has left the cache.
        sandbox.rename(&snapshot(&first), &snapshot(&absent));
        run("search cat --index out").succeeded();
    }
}

#[test]
fn a_store_keeps_the_precision_that_began_it() {
    let sandbox = Sandbox::new();
    sandbox.write_all("in", &samples(0..1));
    sandbox.run("embed in --out bytes --precision int8 --device cpu").counts(1, 0, 0);
    sandbox.run("embed in --out halves").counts(1, 0, 0);
    assert_eq!(read_json(&sandbox, "bytes/manifest.json")["model"]["precision"], "int8");

    sandbox.write_all("in", &samples(1..2));
    sandbox.run("embed in --out bytes --precision f16").refused("another precision");
    sandbox.run("embed in --out halves --precision int8 --device cpu").refused("another precision");
    sandbox.run("embed in --out bytes --device cpu").counts(1, 1, 0);
    sandbox.run("embed in --out afresh --precision int8 --device cpu").counts(2, 0, 0);
    assert_eq!(sandbox.rows("bytes")[1].image, sandbox.rows("afresh")[1].image);
    sandbox.run("search cat --index bytes --device cpu").succeeded();
}

#[test]
fn whatever_else_makes_embeddings_differ_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write_all("in", &samples(0..1));
    sandbox.run("embed in --out out").counts(1, 0, 0);
    let manifest = read_json(&sandbox, "out/manifest.json");
    for (field, value, cause) in [
        ("precision", json!("fp8"), "another precision: fp8, not the default"),
        ("patches", json!(576), "only a NaFlex model takes a number of patches"),
        ("crop", json!("none"), "unknown field `crop`"),
    ] {
        let mut changed = manifest.clone();
        changed["model"][field] = value;
        sandbox.write("out/manifest.json", changed.to_string());
        for command in ["embed in --out out", "index in --index out", "search cat --index out"] {
            sandbox.run(command).refused(cause);
        }
    }
}
