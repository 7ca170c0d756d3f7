//! What other tools find in a store, and what a store refuses.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn two_runs_write_the_same_bytes() {
    let sandbox = Sandbox::new();
    sandbox.write("in.tar", tar(&samples(0..20)));
    let contents = |out: &str| {
        sandbox.run(&format!("embed in.tar --out {out}")).counts(20, 0, 0);
        let files = ["img_emb", "text_emb", "metadata"].map(|name| sandbox.files(format!("{out}/{name}")));
        Vec::from_iter(files.concat().iter().map(|file| fs::read(file).unwrap()))
    };
    assert!(contents("a") == contents("b"));
    assert!(sandbox.path("a/img_emb/img_emb_00000000000.npy").exists());
}

#[test]
fn text_embeddings_are_in_every_part_or_in_none() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.png", image(0));
    sandbox.write("in/a.txt", " \n");
    sandbox.run("embed in --out out").counts(1, 0, 0);
    assert!(!sandbox.path("out/text_emb").exists());

    ["b", "c", "d"].iter().for_each(|name| sandbox.write(format!("in/{name}.png"), image(1)));
    sandbox.write("in/c.txt", "a cat");
    sandbox.run("embed in --out out").counts(3, 1, 0);
    let cat = model().embed_texts(&["a cat"]).unwrap().remove(0);
    for (index, row) in sandbox.rows("out").iter().enumerate() {
        let (caption, text) =
            if index == 2 { (json!("a cat"), cat.clone()) } else { (Value::Null, vec![0.0; cat.len()]) };
        assert!(row.cells["caption"] == caption && same(&row.text, &text), "{row:?}");
    }
}

#[test]
fn json_fields_become_the_same_columns_in_every_shard() {
    let records = [
        r#"{"n": 1, "mixed": 1, "late": null, "caption": "theirs", "exif": {"iso": 100}, "tags": ["a", 2]}"#,
        r#"{"n": 2.5, "mixed": "one", "late": true, "hash": 18446744073709551615, "never": NaN}"#,
        "[1, 2]",
    ];
    let sandbox = Sandbox::new();
    for (shard, record) in records.into_iter().enumerate() {
        sandbox.write(
            format!("{shard}.tar"),
            tar(&vec![("a.png".into(), image(0)), ("a.json".into(), record.into())]),
        );
        sandbox.run(&format!("embed {shard}.tar --out out --shard {shard}/3")).counts(1, 0, 0);
    }
    let rows = sandbox.rows("out");
    let expected = json!({
        "caption": [null, null, null],
        "json.caption": ["theirs", null, null],
        "n": [1.0, 2.5, null],
        "mixed": ["1", "one", null],
        "late": [null, true, null],
        "exif.iso": [100, null, null],
        "tags": ["[\"a\",2]", null, null],
        "hash": [null, "18446744073709551615", null],
        "never": [null, null, null],
        "ferroclip_json": records,
    });
    for (name, column) in expected.as_object().unwrap() {
        assert_eq!(&Value::from_iter(rows.iter().map(|row| row.cells[name].clone())), column, "{name}");
    }
}

#[test]
fn another_model_or_number_of_shards_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write_all("in", &samples(0..2));
    sandbox.run("embed in --out out").counts(2, 0, 0);
    sandbox.write_all("in", &samples(2..4));
    sandbox.link("other", fixture("tiny-siglip").to_str().unwrap());
    for command in ["embed in --out out", "index in --index out", "search cat --index out"] {
        sandbox.run(&format!("{command} --model other")).refused("another model");
    }
    sandbox.run("embed in --out out --shard 0/2").refused("written with --shard I/1");
    sandbox.assert_holds("out", 0..2);

    // The same model in another place is the same model.
    for file in sandbox.files(fixture("tiny-clip")) {
        sandbox.write(sandbox.path("copy").join(file.file_name().unwrap()), fs::read(&file).unwrap());
    }
    sandbox.run("embed in --out out --model copy").counts(2, 2, 0);
}

#[test]
fn weights_that_end_in_zeros_store_nothing() {
    let of_transformers = [("tiny-clip", 2), ("tiny-siglip", 2), ("tiny-siglip", 1), ("tiny-clip", 15)];
    for (model, twentieths) in
        [("families/timm-siglip", 2), ("families/pe-core", 2)].into_iter().chain(of_transformers)
    {
        let sandbox = Sandbox::new();
        sandbox.write_all("in", &samples(0..2));
        sandbox.copy(fixture(model), "model");
        let is_weights = |file: &std::path::PathBuf| file.extension().is_some_and(|end| end == "safetensors");
        let file = sandbox.files("model").into_iter().find(is_weights).unwrap();
        let mut weights = fs::read(&file).unwrap();
        let sound = weights.len() - weights.len() / 20 * twentieths;
        weights[sound..].fill(0);
        sandbox.write(file, weights);
        sandbox
            .run("embed in --out out --model model")
            .refused("model.safetensors: damaged: it ends in zeros");
        assert!(sandbox.rows("out").is_empty());
    }
}

#[test]
fn what_ferroclip_did_not_write_is_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.write_all("in", &samples(0..1));
    for (file, contents, cause) in [
        ("a/img_emb/img_emb_00000000000.npy", "theirs", "did not write"),
        ("b/manifest.json", r#"{"name": "a web app"}"#, "not the manifest"),
        ("c/manifest.json", r#"{"format": "ferroclip-embeddings", "version": 3}"#, "format version 3"),
        ("d", "a file", "Not a directory"),
    ] {
        sandbox.write(file, contents);
        sandbox.run(&format!("embed in --out {}", &file[..1])).refused(cause);
        assert_eq!(fs::read_to_string(sandbox.path(file)).unwrap(), contents);
    }
}

#[test]
fn doubles_are_exact_and_a_cut_emoji_costs_one_character() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.png", image(0));
    sandbox
        .write("in/a.json", r#"{"x": 0.9097462559682401, "title": "a cat \ud83d", "whole": "\ud83d\udc08"}"#);
    sandbox.run("embed in --out out").counts(1, 0, 0);
    let cells = &sandbox.rows("out")[0].cells;
    assert_eq!(cells["x"].as_f64(), Some(0.9097462559682401));
    assert_eq!((&cells["title"], &cells["whole"]), (&json!("a cat \u{fffd}"), &json!("🐈")));
}

/// A part's metadata is begun before its last row is known. These records fill its first row group.
#[test]
fn a_column_that_comes_or_widens_late_in_a_part_is_whole() {
    let sandbox = Sandbox::new();
    for id in 0..4 {
        let record = if id < 3 {
            json!({"n": id, "pad": "x".repeat(3 << 20)})
        } else {
            json!({"n": 0.5, "late": true})
        };
        sandbox.write(format!("in/{id}.png"), image(id));
        sandbox.write(format!("in/{id}.json"), record.to_string());
    }
    sandbox.run("embed in --out out").counts(4, 0, 0);
    let cells =
        Value::from_iter(sandbox.rows("out").iter().map(|row| json!([row.cells["n"], row.cells["late"]])));
    assert_eq!(cells, json!([[0.0, null], [1.0, null], [2.0, null], [0.5, true]]));
}

#[cfg(target_os = "linux")]
#[test]
fn memory_does_not_grow_with_large_json() {
    const IMAGES: usize = 1800;
    const RECORD_BYTES: usize = 500_000;
    let sandbox = Sandbox::new();
    sandbox.write("record", json!({"text": "x".repeat(RECORD_BYTES)}).to_string());
    for id in 0..IMAGES {
        sandbox.write(format!("in/{id}.png"), image(id));
        fs::hard_link(sandbox.path("record"), sandbox.path(format!("in/{id}.json"))).unwrap();
    }
    let mut command = sandbox.command("embed in --out out --device cpu");
    let mut job = command.env("RAYON_NUM_THREADS", "2").stderr(std::process::Stdio::null()).spawn().unwrap();
    let mut peak_kib = 0;
    while job.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", job.id())).unwrap();
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")?.trim().parse().ok());
        peak_kib = peak.unwrap_or(peak_kib);
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert!((1..IMAGES * RECORD_BYTES / 3 / 1024).contains(&peak_kib), "{peak_kib} KiB");
    sandbox.run("embed in --out out").counts(0, IMAGES, 0);
}
