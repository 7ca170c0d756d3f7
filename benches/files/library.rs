//! Embeds folders of images through the public API, as one side of `collection.py`'s race.
//!
//! `cargo run --release --example library -- DEVICE MODEL FOLDER...`

use std::error::Error;
use std::path::PathBuf;

use ferroclip::{Embedding, Engine, Input, Options};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args_os().skip(1).map(PathBuf::from);
    let (device, model) =
        arguments.next().zip(arguments.next()).ok_or("usage: library DEVICE MODEL FOLDER...")?;
    let mut options = Options::default();
    options.device = device.to_string_lossy().parse()?;
    let engine = Engine::load_with(model, &options)?;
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
