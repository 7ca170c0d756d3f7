//! `ferroclip decode`: reads and decodes images on all cores, and embeds none.

use std::path::PathBuf;
use std::time::Instant;

use ferroclip::unstable::image;
use ferroclip::unstable::source::{Inputs, Sample, Shard};
use rayon::prelude::*;

use crate::output::{self, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// Images, or folders to search for images
    #[arg(required = true)]
    paths: Vec<PathBuf>,
}

pub fn run(args: Args) -> Outcome {
    let inputs = Inputs::new(&args.paths, Shard::default())?;
    let decode = |Sample { origin, bytes, .. }| match bytes {
        Some(bytes) => image::decode(&bytes, origin.name()),
        None => image::open(origin.name()),
    };
    let start = Instant::now();
    let images = inputs
        .images()
        .par_bridge()
        .map(|found| decode(found?).map(|_| 1))
        .sum::<ferroclip::Result<u64>>()?;
    output::json(&serde_json::json!({ "images": images, "seconds": start.elapsed().as_secs_f64() }))
}
