//! `ferroclip search`: ranks a store's images by a text, an image, or both.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use ferroclip::unstable::{Store, model_record, search, write_gallery};
use ferroclip::{Engine, Error, Input};
use serde::Serialize;

use crate::options::Shared;
use crate::output::{self, Outcome, path_text};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// What the images should show
    #[arg(required_unless_present = "like")]
    query: Option<String>,
    /// A folder made by `index` or by `embed --out`
    #[arg(long, value_name = "PATH")]
    index: PathBuf,
    /// An image that they should resemble
    #[arg(long, value_name = "IMAGE")]
    like: Option<PathBuf>,
    /// How many to show
    #[arg(long, value_name = "N", default_value = "10")]
    top: NonZeroUsize,
    /// Print one line of JSON for each image
    #[arg(long)]
    json: bool,
    /// Write a gallery with thumbnails to this file
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    html: Option<PathBuf>,
}

const EXAMPLES: &str = "\
The model is the one that made the index.

Examples:
  ferroclip search 'a red bicycle' --index photos.index
  ferroclip search --like cat.jpg --index photos.index --top 50 --html cats.html
  ferroclip search 'in the snow' --like cat.jpg --index embeddings/ --json";

#[derive(Serialize)]
struct Line<'a> {
    image: &'a str,
    cosine: f32,
}

pub fn run(args: Args, shared: &Shared) -> Outcome {
    let store = Store::open(&args.index)?;
    let engine = load_model_of(&store, shared)?;
    let queries = args.like.iter().map(Input::file).chain(args.query.iter().map(Input::text));
    let embeddings = engine.embed(queries)?.into_iter().collect::<Result<Vec<_>, _>>()?;
    let hits = search(&store, &direction(&embeddings), args.top.get())?;
    if hits.is_empty() {
        return Err(Error::File { path: args.index, cause: "holds no images".into() }.into());
    }

    if let Some(page) = &args.html {
        let like = args.like.as_deref().map(|like| format!("like {}", path_text(like)));
        let title: Vec<String> = args.query.into_iter().chain(like).collect();
        write_gallery(page, &title.join(", "), args.like.as_deref(), &hits)?;
        output::note(format!("wrote {}", path_text(page)));
        return Ok(());
    }
    hits.iter().try_for_each(|hit| match &hit.caption {
        _ if args.json => output::json(&Line { image: &hit.image, cosine: hit.cosine }),
        Some(caption) => output::line(format!("{:7.4}  {}  {caption}", hit.cosine, hit.image)),
        None => output::line(format!("{:7.4}  {}", hit.cosine, hit.image)),
    })
}

/// Loads the model that made `store`. `--model` can say where it is now, but cannot swap it.
pub fn load_model_of(store: &Store, shared: &Shared) -> Outcome<Engine> {
    let engine = shared.load_named(shared.model.as_deref().unwrap_or(store.model().name.as_ref()))?;
    store.check_model(&model_record(&engine))?;
    Ok(engine)
}

/// The unit vector midway between `embeddings`.
fn direction(embeddings: &[Vec<f32>]) -> Vec<f32> {
    let sum: Vec<f32> =
        (0..embeddings[0].len()).map(|i| embeddings.iter().map(|each| each[i]).sum()).collect();
    let length = sum.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
    sum.iter().map(|value| value / length).collect()
}
