//! `ferroclip classify`: ranks labels for each image.

use std::path::PathBuf;

use ferroclip::Model;
use ferroclip::unstable::dot;
use ferroclip::unstable::source::Shard;
use serde::Serialize;

use crate::images;
use crate::options::{Shared, texts};
use crate::output::{self, Outcome};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Images, or folders to search for images
    #[arg(value_name = "IMAGE", required = true)]
    images: Vec<PathBuf>,
    /// A label; may be repeated
    #[arg(long, allow_hyphen_values = true, required_unless_present = "labels")]
    label: Vec<String>,
    /// A file of labels, one a line
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// The text to compare with, where {} stands for the label
    #[arg(long, default_value = "a photo of {}", value_parser = template)]
    template: String,
    /// Print one line of JSON for each image
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: images::Selection,
}

const EXAMPLES: &str = "\
Examples:
  ferroclip classify cat.jpg --label 'a cat' --label 'a dog'
  ferroclip classify photos/ --labels birds.txt --template 'a photo of a {}, a kind of bird' --json";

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
    let prompts: Vec<String> = labels.iter().map(|label| args.template.replace("{}", label)).collect();
    let inputs = args.selection.inputs(&args.images, Shard::default())?;

    let engine = shared.load()?;
    let prompts = Model::from(engine.clone()).embed_texts(&prompts)?;
    images::for_each(&engine, &inputs, |image, embedding| {
        let cosines: Vec<f32> = prompts.iter().map(|prompt| dot(prompt, &embedding)).collect();
        let scores = labels.iter().zip(&cosines).zip(engine.probabilities(&cosines));
        let mut scores: Vec<Score> =
            scores.map(|((label, &cosine), probability)| Score { label, cosine, probability }).collect();
        scores.sort_by(|a, b| b.cosine.total_cmp(&a.cosine));

        let ranking = Ranking { image, scores };
        if args.json { output::json(&ranking) } else { print(&ranking) }
    })
}

fn print(Ranking { image, scores }: &Ranking) -> Outcome {
    output::line(image)?;
    scores.iter().try_for_each(|Score { label, cosine, probability }| {
        output::line(format!("  {:6.2}%  cosine {cosine:7.4}  {label}", probability * 100.0))
    })
}
