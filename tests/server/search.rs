//! `--index`: the JSON route and the thumbnails. `clients.py` tests the page itself.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::client::{Reply, Server, cosine, request};
use crate::harness::{CAT, IMAGES, ROCKET, TEXT, expected, ferroclip, file, serve};

const CAPTION: &str = "<b>a \"cat\"</b> & 猫";

/// An index of [`IMAGES`], of which the cat is in a tar with a caption, and its server.
fn indexed(options: &[&str]) -> (TempDir, Server) {
    let folder = tempfile::tempdir().unwrap();
    let [photos, index] = ["photos", "index"].map(|name| folder.path().join(name));
    fs::create_dir(&photos).unwrap();
    IMAGES
        .iter()
        .filter(|&&name| name != CAT)
        .for_each(|name| fs::write(photos.join(name), file(name)).unwrap());
    let mut tar = tar::Builder::new(Vec::new());
    for (name, bytes) in [(CAT.into(), file(CAT)), (CAT.replace("jpg", "txt"), CAPTION.into())] {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        tar.append_data::<String, _>(&mut header, name, &bytes[..]).unwrap();
    }
    let shard = folder.path().join("shard.tar");
    fs::write(&shard, tar.into_inner().unwrap()).unwrap();
    let made = ferroclip(&["embed"]).args([&photos, &shard]).arg("--out").arg(&index).output().unwrap();
    assert!(made.status.success(), "{made:?}");

    // With no `--model`: the index says which.
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_ferroclip"));
    command
        .args(["serve", "--device", "cpu", "--index"])
        .arg(&index)
        .args(options)
        .env_remove("FERROCLIP_API_KEY");
    (folder, Server::start(&mut command))
}

fn results(reply: Reply) -> Vec<Value> {
    serde_json::from_value(reply.json(200)["results"].take()).unwrap()
}

fn name(result: &Value) -> &str {
    result["image"].as_str().unwrap().rsplit('/').next().unwrap()
}

fn row(server: &Server, image: &str) -> Value {
    results(server.get("/search", &[])).iter().find(|result| name(result) == image).unwrap()["row"].clone()
}

/// The results are all the images, in the order and at the cosines that transformers gives for these terms.
#[track_caller]
fn assert_ranks(reply: Reply, terms: &[&str]) {
    let add = |a: Vec<f32>, b: Vec<f32>| a.iter().zip(b).map(|(a, b)| a + b).collect();
    let sum = terms.iter().map(|term| expected(term)).reduce(add).unwrap();
    let mut right = IMAGES.map(|image| (image, cosine(&sum, &expected(image)) / cosine(&sum, &sum).sqrt()));
    right.sort_by(|a, b| b.1.total_cmp(&a.1));
    let results = results(reply);
    assert_eq!(Vec::from_iter(results.iter().map(name)), right.map(|(image, _)| image));
    for (result, (_, cosine)) in results.iter().zip(right) {
        assert!((result["cosine"].as_f64().unwrap() - f64::from(cosine)).abs() < 2e-3, "{result}: {cosine}");
    }
}

#[test]
fn a_text_a_row_and_an_image_rank_as_transformers_does() {
    let (_folder, server) = indexed(&[]);
    let (text, rocket) = (TEXT.replace(' ', "+"), row(&server, ROCKET));
    let post =
        |terms: &str| server.connect().ask(&request(&format!("POST /search?{terms}"), &[], &file(CAT)));
    assert_ranks(server.get(&format!("/search?text={text}"), &[]), &[TEXT]);
    assert_ranks(server.get(&format!("/search?row={rocket}"), &[]), &[ROCKET]);
    assert_ranks(post(""), &[CAT]);
    assert_ranks(post(&format!("text={text}&row={rocket}")), &[TEXT, ROCKET, CAT]);

    let best = results(post("top=1"));
    assert_eq!((best.len(), &best[0]["caption"]), (1, &CAPTION.into()));
    assert_eq!(server.get("/search?top=1", &[]).json(200)["rows"], 4);
    assert_eq!(
        Vec::from_iter(results(server.get("/search", &[])).iter().map(|each| &each["row"])),
        [0, 1, 2, 3]
    );
    server.assert_works();
}

#[test]
fn a_wrong_search_is_told_its_fault() {
    let (_folder, server) = indexed(&[]);
    server.get("/search?row=4", &[]).assert_refuses(404, "no row 4");
    server.get("/search?row=cat.jpg", &[]).assert_refuses(400, "row");
    server.get("/search?like=cat.jpg", &[]).assert_refuses(400, "unknown field `like`");
    for top in [0, 1001] {
        server.get(&format!("/search?top={top}"), &[]).assert_refuses(400, "from 1 to 1000");
    }
    let post = |image| server.connect().ask(&request("POST /search", &[], &file(image)));
    post("cut-in-half.jpg").assert_refuses(400, "cut off");
    post("claims-90000x90000.png").assert_refuses(413, "90000x90000");
}

#[test]
fn thumbnails_are_of_the_indexs_images_and_of_nothing_else() {
    let (folder, server) = indexed(&[]);
    let thumbnail = |image| server.get(&format!("/thumbnails/{}", row(&server, image)), &[]);
    for image in IMAGES {
        let reply = thumbnail(image);
        assert_eq!((reply.status, &*reply.headers["content-type"]), (200, "image/jpeg"));
        assert!(image::load_from_memory(&reply.body).unwrap().width() <= 400);
        let found = results(server.connect().ask(&request("POST /search", &[], &reply.body)));
        assert_eq!(name(&found[0]), image);
    }
    server.get("/thumbnails/4", &[]).assert_refuses(404, "no row 4");
    for path in ["-1", "grey.jpg", "..%2Fphotos%2Fgrey.jpg"] {
        server.get(&format!("/thumbnails/{path}"), &[]).assert_refuses(400, "only by their row");
    }
    fs::write(folder.path().join("photos/grey.jpg"), "a secret").unwrap();
    thumbnail("grey.jpg").assert_refuses(404, "not a");
    fs::remove_file(folder.path().join("photos").join(ROCKET)).unwrap();
    thumbnail(ROCKET).assert_refuses(404, "No such file");
}

#[test]
fn the_key_guards_the_index_but_not_the_page() {
    let (_folder, server) = indexed(&["--api-key", "sesame"]);
    for path in ["/search", "/thumbnails/0"] {
        server.get(path, &[]).assert_refuses(401, "missing or wrong");
        assert_eq!(server.get(path, &["Authorization: Bearer sesame"]).status, 200);
    }
    assert!(server.get("/", &[]).headers["content-security-policy"].starts_with("default-src 'none'"));
    server.get("/", &["Host: other.test"]).assert_refuses(403, "--allow-host");
}

#[test]
fn there_is_no_page_without_an_index_and_no_server_with_another_model() {
    serve(&[]).get("/", &[]).assert_refuses(404, "--index");
    let (folder, _server) = indexed(&[]);
    let mut other = std::process::Command::new(env!("CARGO_BIN_EXE_ferroclip"));
    other.args(["serve", "--port", "0", "--model", "tests/fixtures/tiny-siglip", "--index"]);
    let output = other.arg(folder.path().join("index")).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("made with another model"), "{output:?}");
}
