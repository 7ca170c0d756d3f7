//! `ferroclip search`: ranks a store's images by texts and images.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use ferroclip::Error;
use ferroclip::unstable::{Hit, Original, Store, Terms, query, search, write_gallery};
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
    /// An image that they should resemble, which may be in a tar or a parquet file; may be repeated
    #[arg(long, value_name = "IMAGE")]
    like: Vec<PathBuf>,
    /// A text to subtract: what they should not show; may be repeated
    #[arg(long, value_name = "TEXT")]
    not: Vec<String>,
    /// An image to subtract; may be repeated
    #[arg(long, value_name = "IMAGE")]
    unlike: Vec<PathBuf>,
    /// How many to show
    #[arg(long, value_name = "N", default_value = "10")]
    top: NonZeroUsize,
    /// Print one line of JSON for each image
    #[arg(long, group = "form")]
    json: bool,
    /// Print the paths alone
    #[arg(long, group = "form")]
    paths: bool,
    /// Write a gallery with thumbnails to this file
    #[arg(long, value_name = "FILE", group = "form")]
    html: Option<PathBuf>,
}

const EXAMPLES: &str = "\
The model is the one that made the index.

Examples:
  ferroclip search 'a red bicycle' --index photos.index
  ferroclip search 'a beach' --not people --index photos.index --paths
  ferroclip search --like cat.jpg --like kitten.jpg --index photos.index --top 50 --html cats.html
  ferroclip search 'in the snow' --like shards/00000.tar/000123.jpg --index embeddings/ --json";

#[derive(Serialize)]
struct Line<'a> {
    image: &'a str,
    cosine: f32,
    caption: Option<&'a str>,
    gone: bool,
}

pub fn run(args: Args, shared: &Shared) -> Outcome {
    let store = Store::open(&args.index)?;
    let engine = shared.load_model_of(&store, shared.model.as_deref())?;
    let terms = |texts: &[String], images: &[PathBuf]| Terms {
        texts: texts.into(),
        images: images.iter().map(|path| Original::at(path)).collect(),
    };
    let (wanted, unwanted) = (terms(args.query.as_slice(), &args.like), terms(&args.not, &args.unlike));
    let query = query(&engine, &wanted, &unwanted)?;

    let rows = store.snapshot()?;
    rows.warnings().iter().for_each(output::warning);
    let hits = search(&rows, &query, args.top.get())?;
    if hits.is_empty() {
        return Err(Error::File { path: args.index, cause: "holds no images".into() }.into());
    }

    if let Some(page) = &args.html {
        let title = [describe(&wanted, "", "like"), describe(&unwanted, "not ", "unlike")].concat();
        write_gallery(page, &title.join(", "), &wanted.images, &hits)?;
        output::note(format!("wrote {}", path_text(page)));
        return Ok(());
    }
    hits.iter().try_for_each(|hit| print(hit, &args))
}

fn describe(Terms { texts, images }: &Terms, before_text: &str, before_image: &str) -> Vec<String> {
    let images = images.iter().map(|image| format!("{before_image} {}", path_text(&image.name())));
    texts.iter().map(|text| format!("{before_text}{text}")).chain(images).collect()
}

fn print(&Hit { ref image, ref caption, cosine, gone, .. }: &Hit, args: &Args) -> Outcome {
    if args.json {
        return output::json(&Line { image, cosine, caption: caption.as_deref(), gone });
    }
    if args.paths {
        if gone {
            output::warning(format!("{image}: the file is gone"));
        }
        return output::line(image);
    }
    let caption = caption.as_ref().map_or(String::new(), |caption| format!("  {caption}"));
    output::line(format!("{cosine:7.4}  {image}{caption}{}", if gone { "  [gone]" } else { "" }))
}
