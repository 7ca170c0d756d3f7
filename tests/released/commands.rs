//! Every released command and flag, and the output that scripts read. Never edit this file.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::model::{MODEL, PHOTO, TEXT, cosine, expected};

const OTHER_PHOTO: &str = "tests/fixtures/inputs/images/cat-progressive.jpg";

/// Standard output and standard error, on the CPU with the tiny model.
#[track_caller]
fn run(arguments: &[&str], status: i32) -> [String; 2] {
    let program = std::env::var_os("FERROCLIP_BIN").unwrap_or(env!("CARGO_BIN_EXE_ferroclip").into());
    let output =
        Command::new(program).args(arguments).args(["--model", MODEL, "--device", "cpu"]).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(status), "{arguments:?}: {err}");
    [out, err]
}

#[track_caller]
fn out(arguments: &[&str]) -> String {
    let [out, _] = run(arguments, 0);
    out
}

/// The last line of standard error.
#[track_caller]
fn summary(arguments: &[&str], status: i32) -> String {
    run(arguments, status)[1].lines().last().unwrap().into()
}

fn json(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[track_caller]
fn assert_near(printed: f64, expected: f32) {
    assert!((printed - f64::from(expected)).abs() < 2e-4, "{printed} is not {expected}");
}

/// A folder whose `photos/` holds `a.png`, with a caption, and `b.jpg`.
fn collection() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    let photos = root.path().join("photos");
    fs::create_dir(&photos).unwrap();
    fs::copy(PHOTO, photos.join("a.png")).unwrap();
    fs::write(photos.join("a.txt"), "the caption").unwrap();
    fs::copy(OTHER_PHOTO, photos.join("b.jpg")).unwrap();
    root
}

#[test]
fn embed_prints_json() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("{TEXT}\n")).unwrap();
    let options = ["--kernels", "basic", "--batch-size", "1", "--sync"];
    let lines =
        json(&out(
            &[&["embed", PHOTO, "--text", TEXT, "--texts", text(file.path())][..], &options[..]].concat()
        ));
    let [image, words] = expected();
    let right = [("image", PHOTO, &image), ("text", TEXT, &words), ("text", TEXT, &words)];
    assert_eq!(lines.len(), right.len());
    for (line, (kind, given, embedding)) in lines.iter().zip(right) {
        let printed: Vec<f32> = serde_json::from_value(line["embedding"].clone()).unwrap();
        assert!(line[kind] == given && cosine(&printed, embedding) > 0.9999, "{line}");
    }
}

#[test]
fn the_exit_status_tells_a_bad_input_from_a_bad_command_line() {
    let [out, err] = run(&["embed", "nowhere.jpg", PHOTO], 1);
    assert_eq!(json(&out).len(), 1);
    assert!(err.lines().any(|line| line.starts_with("error: nowhere.jpg: ")), "{err}");
    assert_eq!(run(&["embed", PHOTO, "--batch-size", "0"], 2)[0], "");
}

#[test]
fn classify_prints_a_table_or_json() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "a dog\n").unwrap();
    let [image, words] = expected();
    let lines = json(&out(&["classify", PHOTO, "--label", "a cat", "--labels", text(file.path()), "--json"]));
    let scores = lines[0]["scores"].as_array().unwrap();
    assert!(lines.len() == 1 && lines[0]["image"] == PHOTO && scores.len() == 2);
    let cat = scores.iter().find(|score| score["label"] == "a cat").unwrap();
    assert_near(cat["cosine"].as_f64().unwrap(), cosine(&image, &words));
    assert_near(scores.iter().map(|score| score["probability"].as_f64().unwrap()).sum(), 1.0);
    assert!(scores[0]["cosine"].as_f64() >= scores[1]["cosine"].as_f64());

    let table = out(&["classify", PHOTO, "--label", "cat", "--template", "a photo of a {}"]);
    let [PHOTO, "100.00%", "cosine", printed, "cat"] = table.split_whitespace().collect::<Vec<_>>()[..]
    else {
        panic!("{table}");
    };
    assert_near(printed.parse().unwrap(), cosine(&image, &words));
}

#[test]
fn embed_fills_a_store_by_shards_and_carries_on() {
    let root = collection();
    let [photos, whole, shared] = ["photos", "whole", "shared"].map(|name| root.path().join(name));
    let embed = ["embed", text(&photos), "--out", text(&whole)];
    assert_eq!(summary(&embed, 0), "2 done, 0 skipped, 0 failed");
    fs::write(photos.join("empty.png"), "").unwrap();
    assert_eq!(summary(&embed, 1), "0 done, 2 skipped, 1 failed");
    fs::remove_file(photos.join("empty.png")).unwrap();
    for (folder, extension) in [("img_emb", "npy"), ("text_emb", "npy"), ("metadata", "parquet")] {
        let mut files = fs::read_dir(whole.join(folder)).unwrap().map(|file| file.unwrap().path());
        assert!(files.any(|file| file.extension() == Some(extension.as_ref())), "{folder}");
    }

    for shard in ["0/2", "1/2"] {
        run(&["embed", text(&photos), "--out", text(&shared), "--shard", shard], 0);
    }
    assert_eq!(out(&["search", TEXT, "--index", text(&shared)]).lines().count(), 2);
    let printed = ["0/2", "1/2"].map(|shard| out(&["embed", text(&photos), "--shard", shard]));
    assert_eq!(json(&printed.concat()).len(), 2);
}

#[test]
fn index_and_search() {
    let root = collection();
    let [photos, index, page] = ["photos", "index", "page.html"].map(|name| root.path().join(name));
    let update = ["index", text(&photos), "--index", text(&index)];
    let search = |arguments: &[&str]| out(&[&["search", "--index", text(&index)][..], arguments].concat());
    assert_eq!(summary(&update, 0), "2 done, 0 skipped, 0 failed");

    let hits = json(&search(&["--like", PHOTO, "--top", "1", "--json"]));
    assert!(hits.len() == 1 && hits[0]["image"] == text(&photos.join("a.png")), "{hits:?}");
    assert_near(hits[0]["cosine"].as_f64().unwrap(), 1.0);

    let ([image, words], table) = (expected(), search(&[TEXT]));
    let rest = format!("  {}  the caption", text(&photos.join("a.png")));
    let printed = table.lines().find_map(|line| line.strip_suffix(&rest)).expect(&table);
    assert_near(printed.trim().parse().unwrap(), cosine(&image, &words));

    assert_eq!(search(&[TEXT, "--like", PHOTO, "--html", text(&page)]), "");
    assert!(fs::read_to_string(&page).unwrap().contains("the caption"));

    fs::remove_file(photos.join("b.jpg")).unwrap();
    run(&update, 0);
    assert_eq!(search(&[TEXT]).lines().count(), 1);
    fs::remove_dir_all(&photos).unwrap();
    run(&update, 1);
    run(&[&update[..], &["--forget-missing"][..]].concat(), 0);
    assert_eq!(run(&["search", TEXT, "--index", text(&index)], 1)[0], "");
}

#[test]
fn the_other_commands_run() {
    let commands: [(&[&str], &str); 8] = [
        (&[], "Device: CPU"),
        (&["tutorial"], "CPU cosine similarity: "),
        (&["info"], "\ndevice:   CPU\n"),
        (&["bench", "--batch-size", "1"], " images a second at batch 1: "),
        (&["--version"], "ferroclip "),
        (&["-V"], "ferroclip "),
        (&["--help"], "Usage: "),
        (&["embed", "-h"], "Usage: "),
    ];
    for (arguments, part) in commands {
        assert!(out(arguments).contains(part), "{arguments:?}");
    }
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        assert!(out(&["completions", shell]).contains("batch-size"), "{shell}");
    }
}
