//! The program as a user meets it: the demo, `embed`, `classify`, `info` and `completions`.

#[path = "cli/driver.rs"]
mod driver;
#[path = "cli/families.rs"]
mod families;
#[path = "cli/memory.rs"]
mod memory;
#[path = "support/gpu.rs"]
mod real_gpu;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use serde_json::Value;

const PHOTO: &str = "tests/fixtures/inputs/images/plain.png";
const CAT: &str = "tests/fixtures/inputs/images/cat-progressive.jpg";

/// The program, with no GPU in sight whatever the machine has.
fn program(arguments: &[&str]) -> Command {
    let program = std::env::var_os("FERROCLIP_BIN").unwrap_or(env!("CARGO_BIN_EXE_ferroclip").into());
    let mut command = Command::new(program);
    command.args(arguments).env("CUDA_VISIBLE_DEVICES", "");
    command
}

/// The program with a tiny model.
fn ferroclip(model: &str, arguments: &[&str]) -> Command {
    let mut command = program(arguments);
    command.args(["--model", &format!("tests/fixtures/{model}")]);
    command
}

struct Run {
    out: String,
    err: String,
}

#[track_caller]
fn run(command: &mut Command, expected_status: i32) -> Run {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(expected_status), "{err}");
    Run { out, err }
}

impl Run {
    fn json(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn errors(&self) -> Vec<&str> {
        self.err.lines().filter_map(|line| line.strip_prefix("error: ")).collect()
    }
}

/// What transformers gives.
fn expected(model: &str) -> Value {
    serde_json::from_slice(&fs::read(format!("tests/fixtures/{model}/expected.json")).unwrap()).unwrap()
}

fn cosine(a: &Value, b: &Value) -> f64 {
    let (a, b) = (a.as_array().unwrap(), b.as_array().unwrap());
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| a.as_f64().unwrap() * b.as_f64().unwrap()).sum()
}

#[test]
fn the_demo_prints_cosines_the_device_and_times() {
    let Run { out, err } = run(&mut ferroclip("tiny-clip", &[]), 0);
    let answers = expected("tiny-clip");
    let row = out.lines().find_map(|line| line.strip_prefix("a photo of a cat")).unwrap();
    let printed: f64 = row.split([' ', '*']).find_map(|cell| cell.parse().ok()).unwrap();
    let right = cosine(&answers["images"]["cat-progressive.jpg"], &answers["texts"][0]["embedding"]);
    assert!((printed - right).abs() < 1e-4, "{out}");
    for part in ["Device: CPU", "host-to-device copy", "kernels", "device-to-host copy", "total"] {
        assert!(out.contains(part), "{out}");
    }
    assert!(err.starts_with("device: CPU") && err.contains("no usable GPU: "), "{err}");
}

/// The program with no model named, an empty cache, and no network.
fn offline(cache: &tempfile::TempDir, arguments: &[&str]) -> Command {
    let mut command = program(arguments);
    command.env("HF_HUB_CACHE", cache.path()).env("HF_HUB_OFFLINE", "1");
    command
}

#[test]
fn with_no_model_to_be_had_only_the_demo_runs_the_tutorial() {
    let cache = tempfile::tempdir().unwrap();
    let Run { out, err } = run(&mut offline(&cache, &[]), 0);
    for part in
        [ferroclip::DEFAULT_MODEL, "HF_HUB_OFFLINE", "`ferroclip tutorial` instead", "in the simulator"]
    {
        assert!(err.contains(part), "{err}");
    }
    let [cpu, gpu]: [f64; 2] = ["CPU", "GPU"].map(|device| {
        let prefix = format!("{device} cosine similarity: ");
        out.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap().parse().unwrap()
    });
    assert!((cpu - gpu).abs() < 1e-5 && cpu != 0.0, "{out}");
    for part in ["CPU time", "host-to-device copy", "kernels", "device-to-host copy", "total"] {
        assert!(out.contains(part), "{out}");
    }

    let others: [&[&str]; 3] =
        [&["embed", PHOTO], &["--model", "some/model"], &["tutorial", "--device", "cuda"]];
    for arguments in others {
        let outcome = run(&mut offline(&cache, arguments), 1);
        assert_eq!((outcome.errors().len(), &*outcome.out), (1, ""), "{}", outcome.err);
    }
}

#[test]
fn embed_gives_transformers_embeddings() {
    let answers = expected("tiny-siglip");
    let lines =
        run(&mut ferroclip("tiny-siglip", &["embed", PHOTO, CAT, "--text", "a photo of a cat"]), 0).json();
    let right = [
        ("image", PHOTO, &answers["images"]["plain.png"]),
        ("image", CAT, &answers["images"]["cat-progressive.jpg"]),
        ("text", "a photo of a cat", &answers["texts"][0]["embedding"]),
    ];
    assert_eq!(lines.len(), right.len());
    for (line, (kind, given, embedding)) in lines.iter().zip(right) {
        assert_eq!(line[kind], given);
        assert!((cosine(&line["embedding"], embedding) - 1.0).abs() < 1e-5, "{given}");
    }
}

#[test]
fn bad_images_are_named_and_the_rest_is_done() {
    let arguments = ["embed", "tests/fixtures/inputs", "nowhere.jpg", "--text", "a cat"];
    let outcome = run(&mut ferroclip("tiny-clip", &arguments), 1);
    assert_eq!(outcome.json().len(), fs::read_dir("tests/fixtures/inputs/images").unwrap().count() + 1);
    let causes = [
        "claims-90000x90000.png: 90000x90000 is over the limit",
        "cut-in-half.jpg: the image is cut off",
        "empty.png: the file is empty",
        "web-page.jpg: not a JPEG",
        "nowhere.jpg: No such file",
    ];
    assert_eq!(outcome.errors().len(), causes.len(), "{}", outcome.err);
    for (error, cause) in outcome.errors().iter().zip(causes) {
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn each_damaged_file_gets_one_line() {
    let (folder, mut random, mut files) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1), 0);
    for line in fs::read_to_string("tests/fixtures/pillow/images.jsonl").unwrap().lines() {
        let answer: Value = serde_json::from_str(line).unwrap();
        let name = answer["name"].as_str().unwrap();
        // The AV1 decoder adds lines of its own, and cannot be told not to. The unit tests damage its files.
        if name.ends_with(".avif") {
            continue;
        }
        let whole = fs::read(format!("tests/fixtures/pillow/{name}")).unwrap();
        for _ in 0..20 {
            let mut damaged = whole.clone();
            damaged[random.usize(..whole.len())] = random.u8(..);
            fs::write(folder.path().join(format!("{files}-{name}.jpg")), damaged).unwrap();
            files += 1;
        }
    }
    let outcome = run(ferroclip("tiny-clip", &["embed"]).arg(folder.path()), 1);
    assert_eq!(outcome.json().len() + outcome.errors().len(), files);
    assert_eq!(outcome.err.lines().count(), 1 + outcome.errors().len(), "{}", outcome.err);
}

#[test]
fn classify_gives_transformers_probabilities_best_first() {
    for model in ["tiny-clip", "tiny-siglip"] {
        let answers = expected(model);
        let labels: Vec<&str> =
            answers["texts"].as_array().unwrap().iter().map(|text| text["text"].as_str().unwrap()).collect();
        let mut command = ferroclip(model, &["classify", PHOTO, "--template", "{}", "--json"]);
        let lines = run(command.args(labels.iter().flat_map(|label| ["--label", label])), 0).json();

        assert_eq!(lines[0]["image"], PHOTO);
        let scores = lines[0]["scores"].as_array().unwrap();
        assert_eq!(scores.len(), labels.len());
        assert!(scores.is_sorted_by_key(|score| -score["cosine"].as_f64().unwrap()));
        for score in scores {
            let label = labels.iter().position(|&label| score["label"] == label).unwrap();
            let right = answers["probabilities"]["plain.png"][label].as_f64().unwrap();
            assert!((score["probability"].as_f64().unwrap() / right - 1.0).abs() < 1e-3, "{model}: {score}");
        }
    }
}

#[test]
fn a_label_file_from_notepad_reads_like_labels_in_a_template() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "\u{feff}a cat \r\n\r\n café\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    fs::write(&file, text.collect::<Vec<u8>>()).unwrap();
    let saved = run(ferroclip("tiny-clip", &["classify", PHOTO]).arg("--labels").arg(file.path()), 0);
    let typed = ["classify", PHOTO, "--template={}", "--label=a photo of a cat", "--label=a photo of café"];
    assert_eq!(saved.out, run(&mut ferroclip("tiny-clip", &typed), 0).out.replace("a photo of ", ""));
}

#[test]
fn names_never_reach_the_terminal_raw() {
    let folder = tempfile::tempdir().unwrap();
    let named = |name: &[u8]| folder.path().join(OsStr::from_bytes(name));
    fs::copy(PHOTO, named(b"a\x1b[2J\n\xc2\x9b\xe9.png")).unwrap();
    fs::write(named(b"b\x1b[2J\n\xe9.png"), "").unwrap();

    let text = run(ferroclip("tiny-clip", &["classify", "--label", "\x07"]).arg(folder.path()), 1);
    let json = run(ferroclip("tiny-clip", &["embed"]).arg(folder.path()), 1);
    assert!(json.json()[0]["image"].as_str().unwrap().ends_with("/a\x1b[2J\n\u{9b}\\xE9.png"));
    assert!(text.errors()[0].ends_with("/b\\u{1b}[2J\\n\\xE9.png: the file is empty"), "{}", text.err);
    for (printed, lines) in [(text.out, 2), (text.err, 2), (json.out, 1), (json.err, 2)] {
        assert_eq!(printed.matches(char::is_control).collect::<String>(), "\n".repeat(lines), "{printed:?}");
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let many_photos = [&["embed"][..], &[PHOTO; 500]].concat();
    for arguments in [&many_photos[..], &[], &["info"], &["completions", "bash"], &["--help"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let Run { err, .. } = run(ferroclip("tiny-clip", arguments).stdout(writer), 0);
        assert!(err.lines().all(|line| line.starts_with("device: ")), "{err}");
    }
}

#[test]
fn a_full_disk_is_an_error() {
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let outcome = run(ferroclip("tiny-clip", &["embed", PHOTO]).stdout(full), 1);
    assert!(outcome.errors()[0].starts_with("standard output: No space left"), "{}", outcome.err);
}

#[test]
fn bad_requests_get_one_line_and_no_output() {
    let empty = tempfile::tempdir().unwrap();
    let requests: [(&[&str], i32, &str); 10] = [
        (&["embed", PHOTO, "--device", "cuda"], 1, "no usable GPU: "),
        (&["info", "--device", "cuda"], 1, "no usable GPU: "),
        (&["embed", empty.path().to_str().unwrap()], 1, "no images were found"),
        (&["embed", "--texts", "nowhere.txt"], 1, "nowhere.txt: No such file"),
        (&["classify", PHOTO, "--labels", PHOTO], 1, "plain.png: not text"),
        (&["classify", PHOTO, "--labels", "/dev/null"], 1, "/dev/null: the file has no text"),
        (&["classify", PHOTO, "--label", "a", "--template", "a photo"], 2, "it needs a {}"),
        (&["embed", PHOTO, "--batch-size", "0"], 2, "--batch-size"),
        (&["embed", PHOTO, "--kernels", "volta"], 2, "basic, turing, ampere or hopper"),
        (&["embed"], 2, "required arguments"),
    ];
    for (arguments, status, cause) in requests {
        let outcome = run(&mut ferroclip("tiny-clip", arguments), status);
        assert!(matches!(outcome.errors()[..], [error] if error.contains(cause)), "{}", outcome.err);
        assert_eq!(outcome.out, "");
    }
}

#[test]
fn info_says_why_there_is_no_gpu() {
    let Run { out, .. } = run(&mut ferroclip("tiny-clip", &["info"]), 0);
    assert!(out.contains("CPU") && out.contains("no usable GPU: "), "{out}");
}

#[test]
fn help_has_examples_and_completions_know_the_options() {
    for arguments in [&["--help"][..], &["embed", "--help"], &["classify", "--help"]] {
        assert!(run(&mut ferroclip("tiny-clip", arguments), 0).out.contains("Examples:\n  ferroclip"));
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(run(&mut ferroclip("tiny-clip", &["completions", shell]), 0).out.contains("batch-size"));
    }
}
