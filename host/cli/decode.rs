//! `ferroclip decode`: reads and decodes images on all cores, and embeds none.

use std::path::PathBuf;
use std::time::Instant;

use ferroclip::Error;
use ferroclip::unstable::image;
use ferroclip::unstable::source::{Inputs, Shard};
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
    let files: Vec<PathBuf> =
        inputs.images().map(|found| Ok(found?.origin.name())).collect::<Result<_, Error>>()?;
    let start = Instant::now();
    files.par_iter().try_for_each(|file| image::open(file).map(drop))?;
    output::json(&serde_json::json!({ "images": files.len(), "seconds": start.elapsed().as_secs_f64() }))
}
