//! The images of a command line, one embedding after another.

use std::io::{IsTerminal, stdout};
use std::path::PathBuf;
use std::thread;

use ferroclip::unstable::samples::{self, Image, Item};
use ferroclip::unstable::source::{Exclusions, Inputs, Sample, Shard};
use ferroclip::{Embedding, Engine, Error};

use crate::output::{self, Failure, Outcome};

/// What every command that searches folders takes.
#[derive(clap::Args)]
pub struct Selection {
    /// Leave out files and folders whose name or path ends like this, such as '*.gif' or 'raw/2019'; may be repeated
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Read trash and thumbnail folders too
    #[arg(long)]
    all: bool,
    /// The column of parquet files and metadata that holds captions [default: caption, text or txt]
    #[arg(long, value_name = "NAME")]
    caption_column: Option<String>,
}

impl Selection {
    pub fn inputs(&self, paths: &[PathBuf], shard: Shard) -> Outcome<Inputs> {
        let inputs = Inputs::new(paths, shard)?.with_caption_column(self.caption_column.clone());
        Ok(inputs.with_exclusions(Exclusions::new(&self.exclude, self.all)?))
    }
}

/// Hands `print` each image's name and embedding, in order. A bad image is reported, the others are
/// still done, and the outcome is [`Failure::Reported`].
pub fn for_each(
    engine: &Engine,
    inputs: &Inputs,
    mut print: impl FnMut(&str, Embedding) -> Outcome,
) -> Outcome {
    let bar = output::progress_bar();
    if stdout().is_terminal() {
        // The results themselves show the progress.
        bar.set_draw_target(indicatif::ProgressDrawTarget::hidden());
    } else if !bar.is_hidden() {
        let (bar, inputs) = (bar.clone(), inputs.clone());
        thread::spawn(move || bar.set_length(inputs.estimate()));
    }

    let items = inputs.images().map(|found| match found {
        Ok(Sample { origin, bytes, .. }) => Item {
            tag: origin.name(),
            tag_bytes: 0,
            image: Ok(Image::new(origin.name(), bytes)),
            caption: None,
        },
        Err(failure) => Item { tag: PathBuf::new(), tag_bytes: 0, image: Err(failure.into()), caption: None },
    });
    let mut failed = false;
    let outcome = samples::embed(engine, items, |name, result| {
        bar.inc(1);
        match result {
            Ok(embeddings) => print(&output::path_text(&name), embeddings.image),
            Err(error) => {
                failed = true;
                bar.suspend(|| output::error(error));
                Ok(())
            }
        }
    });
    bar.finish_and_clear();
    outcome?;
    note_left_out(inputs);
    if failed { Err(Failure::Reported) } else { expect_some(inputs, bar.position()) }
}

/// Says how many files were neither embedded nor bad, and why. It belongs before a closing count.
pub fn note_left_out(inputs: &Inputs) {
    inputs.left_out().into_iter().for_each(output::note);
}

/// Fails if nothing was `found`, unless in one share of the input, or because all was left out on purpose.
pub fn expect_some(inputs: &Inputs, found: u64) -> Outcome {
    if found == 0 && inputs.shard().is_whole() && !inputs.left_out_media() {
        return Err(Error::Invalid("no images were found".into()).into());
    }
    Ok(())
}
