//! `ferroclip classify`: ranks labels for each image.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use ferroclip::Model;
use ferroclip::unstable::dot;
use ferroclip::unstable::source::Shard;
use serde::Serialize;

use crate::images;
use crate::options::{Shared, texts};
use crate::output::{self, Outcome};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("caption_column", |arg| arg.hide(true)))]
pub struct Args {
    /// Images, folders to search, webdataset tars or parquet data sets
    #[arg(value_name = "IMAGE", required = true)]
    images: Vec<PathBuf>,
    /// A label; may be repeated
    #[arg(long, allow_hyphen_values = true, required_unless_present = "labels")]
    label: Vec<String>,
    /// A file of labels, one a line
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// The text to compare with, where {} stands for the label; several are averaged
    #[arg(long, default_value = "a photo of {}", value_parser = template)]
    template: Vec<String>,
    /// Show only the best N labels
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// Print one line of JSON for each image
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: images::Selection,
}

const EXAMPLES: &str = "\
Examples:
  ferroclip classify cat.jpg --label 'a cat' --label 'a dog'
  ferroclip classify photos/ --labels birds.txt --template 'a photo of a {}, a kind of bird' --json
  ferroclip classify photos/ --labels things.txt --template 'a photo of {}' --template 'a sketch of {}' --top 3";

#[derive(Serialize)]
struct Ranking<'a> {
    image: &'a str,
    scores: Vec<Score<'a>>,
}

#[derive(Serialize)]
struct Score<'a> {
    label: &'a str,
    cosine: f32,
    probability: f32,
}

fn template(text: &str) -> Result<String, &'static str> {
    if text.contains("{}") { Ok(text.into()) } else { Err("it needs a {} to stand for the label") }
}

pub fn run(args: Args, shared: &Shared) -> Outcome {
    let labels = texts(args.label, args.labels.as_deref())?;
    let fill_in = |label| args.template.iter().map(move |template| template.replace("{}", label));
    let prompts: Vec<String> = labels.iter().map(String::as_str).flat_map(fill_in).collect();
    let inputs = args.selection.inputs(&args.images, Shard::default())?;

    let engine = shared.load()?;
    let prompts = Model::from(engine.clone()).embed_texts(&prompts)?;
    let prompts: Vec<Vec<f32>> = prompts.chunks(args.template.len()).map(mean_direction).collect();
    images::for_each(&engine, &inputs, |image, embedding| {
        let cosines: Vec<f32> = prompts.iter().map(|prompt| dot(prompt, &embedding)).collect();
        let scores = labels.iter().zip(&cosines).zip(engine.probabilities(&cosines));
        let mut scores: Vec<Score> =
            scores.map(|((label, &cosine), probability)| Score { label, cosine, probability }).collect();
        scores.sort_by(|a, b| b.cosine.total_cmp(&a.cosine));
        scores.truncate(args.top.map_or(usize::MAX, usize::from));

        let ranking = Ranking { image, scores };
        if args.json { output::json(&ranking) } else { print(&ranking) }
    })
}

/// The unit vector midway between `embeddings`.
fn mean_direction(embeddings: &[Vec<f32>]) -> Vec<f32> {
    let sum: Vec<f32> =
        (0..embeddings[0].len()).map(|i| embeddings.iter().map(|each| each[i]).sum()).collect();
    let length = dot(&sum, &sum).sqrt().max(f32::MIN_POSITIVE);
    sum.iter().map(|value| value / length).collect()
}

fn print(Ranking { image, scores }: &Ranking) -> Outcome {
    output::line(image)?;
    scores.iter().try_for_each(|Score { label, cosine, probability }| {
        output::line(format!("  {:6.2}%  cosine {cosine:7.4}  {label}", probability * 100.0))
    })
}
