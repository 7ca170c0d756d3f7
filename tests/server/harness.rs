//! A server of a tiny model, and the answers that transformers gives for it.

use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::client::{PATIENCE, Reply, Server, cosine, data_uri, embeddings_request, request};

pub const MODEL: &str = "tests/fixtures/tiny-clip";
pub const IMAGES: [&str; 4] = ["rocket-640x427.jpg", "cat-progressive.jpg", "plain.png", "grey.jpg"];
pub const ROCKET: &str = IMAGES[0];
pub const CAT: &str = IMAGES[1];
pub const TEXT: &str = "a photo of a cat";
/// The images in a [`slow_request`].
pub const SLOW_INPUTS: usize = 32;

static EXPECTED: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_slice(&std::fs::read(format!("{MODEL}/expected.json")).unwrap()).unwrap()
});

pub fn ferroclip(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ferroclip"));
    command.args(arguments).args(["--model", MODEL, "--device", "cpu"]);
    command.env_remove("FERROCLIP_API_KEY").env("RAYON_NUM_THREADS", "2");
    command
}

pub fn serve(options: &[&str]) -> Server {
    Server::start(ferroclip(&["serve"]).args(options))
}

pub fn file(name: &str) -> Vec<u8> {
    let folder = if IMAGES.contains(&name) { "images" } else { "broken" };
    std::fs::read(format!("tests/fixtures/inputs/{folder}/{name}")).unwrap()
}

pub fn uri(name: &str) -> String {
    data_uri(&file(name))
}

/// Keeps the server busy for long enough that a test can do something meanwhile.
pub fn slow_request() -> Vec<u8> {
    embeddings_request(&json!({"input": vec![uri(ROCKET); SLOW_INPUTS]}))
}

/// What transformers gives for an image's name or a text.
pub fn expected(input: &str) -> Vec<f32> {
    let text = EXPECTED["texts"].as_array().unwrap().iter().find(|entry| entry["text"] == input);
    serde_json::from_value(text.map_or(&EXPECTED["images"][input], |entry| &entry["embedding"]).clone())
        .unwrap()
}

impl Server {
    pub fn get(&self, path: &str, headers: &[&str]) -> Reply {
        self.connect().ask(&request(&format!("GET {path}"), headers, b""))
    }

    pub fn embed(&self, body: Value) -> Reply {
        self.connect().ask(&embeddings_request(&body))
    }

    #[track_caller]
    pub fn assert_works(&self) {
        self.embed(json!({"input": [TEXT, uri(CAT)]})).assert_embeds(&[TEXT, CAT]);
    }

    #[track_caller]
    pub fn wait_for(&self, metric: &str, wanted: impl Fn(f64) -> bool) {
        wait_until(|| wanted(self.metric(metric)));
    }
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

impl Reply {
    /// Each embedding is transformers', and so nearer to that than to any other image's.
    #[track_caller]
    pub fn assert_embeds(&self, inputs: &[&str]) {
        let embeddings = self.embeddings();
        assert_eq!(embeddings.len(), inputs.len());
        for (embedding, input) in embeddings.iter().zip(inputs) {
            let own = cosine(embedding, &expected(input));
            assert!(own > 0.9999, "{input}: {own}");
            assert!(IMAGES.iter().all(|other| cosine(embedding, &expected(other)) <= own), "{input}");
        }
    }

    /// It is an error in OpenAI's form, with these words in it. Returns the error.
    #[track_caller]
    pub fn assert_refuses(&self, status: u16, words: &str) -> Value {
        let error = self.json(status)["error"].take();
        assert_eq!(Vec::from_iter(error.as_object().unwrap().keys()), ["code", "message", "param", "type"]);
        assert!(error["message"].as_str().unwrap().contains(words), "{error}");
        error
    }
}
