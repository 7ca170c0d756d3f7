//! Embeds folders of images through the public API, as one side of `collection.py`'s race.
//!
//! `cargo run --release --example library -- MODEL FOLDER...`

use std::error::Error;
use std::path::PathBuf;

use ferroclip::{Embedding, Engine, Input};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args_os().skip(1).map(PathBuf::from);
    let engine = Engine::load(arguments.next().ok_or("usage: library MODEL FOLDER...")?)?;
    eprintln!("device: {}", engine.device_name());

    let mut paths = Vec::new();
    for folder in arguments {
        for entry in folder.read_dir()? {
            paths.push(entry?.path());
        }
    }
    let mut embeddings: Vec<Embedding> = Vec::new();
    for answer in engine.stream(paths.into_iter().map(Input::file)) {
        // The outer error would be the engine's, and the inner one the file's.
        embeddings.push(answer??);
    }
    eprintln!("{} done", embeddings.len());
    Ok(())
}
