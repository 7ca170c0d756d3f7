//! `ferroclip embed`: one line of JSON for each text and each image.

use std::path::PathBuf;

use ferroclip::unstable::source::Shard;
use ferroclip::{Engine, Input};
use serde::Serialize;

use crate::options::{Shared, texts};
use crate::output::{self, Failure, Outcome};
use crate::{collect, images};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Images, folders to search, webdataset tars or parquet data sets; - is standard input
    #[arg(value_name = "PATH", required_unless_present_any = ["text", "texts"])]
    paths: Vec<PathBuf>,
    /// A text to embed; may be repeated
    #[arg(long, allow_hyphen_values = true)]
    text: Vec<String>,
    /// A file of texts to embed, one a line
    #[arg(long, value_name = "FILE")]
    texts: Option<PathBuf>,
    /// Write the images' embeddings, captions and JSON to this folder; a second run carries on
    #[arg(long, value_name = "DIR", conflicts_with_all = ["text", "texts"])]
    out: Option<PathBuf>,
    /// Take only share I of N of the images, counted from 0
    #[arg(long, value_name = "I/N", default_value_t, conflicts_with_all = ["text", "texts"])]
    shard: Shard,
    #[command(flatten)]
    selection: images::Selection,
}

const EXAMPLES: &str = "\
Examples:
  ferroclip embed cat.jpg --text 'a photo of a cat'
  ferroclip embed photos/ > photos.jsonl
  ferroclip embed --texts captions.txt
  ferroclip embed dataset/ --exclude 'test-*' --caption-column alt --out embeddings/
  ferroclip embed 'shards/{00000..00099}.tar' --out embeddings/ --shard 0/8";

#[derive(Serialize)]
#[serde(untagged)]
enum Line<'a> {
    Image { image: &'a str, embedding: &'a [f32] },
    Text { text: &'a str, embedding: &'a [f32] },
}

pub fn run(args: Args, shared: &Shared) -> Outcome {
    let texts = texts(args.text, args.texts.as_deref())?;
    let inputs = args.selection.inputs(&args.paths, args.shard)?;
    if let Some(out) = &args.out {
        return collect::run(&inputs, out, shared);
    }
    let engine = shared.load()?;

    let mut images = Ok(());
    if !args.paths.is_empty() {
        images = images::for_each(&engine, &inputs, |image, embedding| {
            output::json(&Line::Image { image, embedding: &embedding })
        });
    }
    match images {
        Ok(()) | Err(Failure::Reported) => print_texts(&engine, &texts).and(images),
        fatal => fatal,
    }
}

fn print_texts(engine: &Engine, texts: &[String]) -> Outcome {
    let mut outcome = Ok(());
    for (text, answer) in texts.iter().zip(engine.stream(texts.iter().map(Input::text))) {
        match answer? {
            Ok(embedding) => output::json(&Line::Text { text, embedding: &embedding })?,
            Err(error) => {
                output::error(error);
                outcome = Err(Failure::Reported);
            }
        }
    }
    outcome
}
