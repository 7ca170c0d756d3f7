//! `ferroclip index`: brings a store up to date with a folder.

use std::path::PathBuf;

use ferroclip::Error;
use ferroclip::unstable::source::{Inputs, Shard};
use ferroclip::unstable::{Missing, Review, Store, Tally, forget_stale};

use crate::options::Shared;
use crate::output::{self, Outcome};
use crate::{collect, images, search};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The folder of images
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The folder that holds the index; it is made if need be
    #[arg(long, value_name = "PATH")]
    index: PathBuf,
    /// Also forget the images of folders that are empty, missing or unreadable, DIR included
    #[arg(long)]
    forget_missing: bool,
}

const EXAMPLES: &str = "\
Run it again at any time: it embeds only what is new or changed, and forgets what was deleted.

Example:
  ferroclip index photos/ --index photos.index";

pub fn run(Args { folder, index, forget_missing }: Args, shared: &Shared) -> Outcome {
    let existing = Store::find(&index)?;
    let unreadable = folder.read_dir().err();
    if let Some(cause) = unreadable.as_ref().filter(|_| !forget_missing || existing.is_none()) {
        return Err(Error::File { path: folder, cause: cause.to_string() }.into());
    }
    let engine = match &existing {
        Some(store) => search::load_model_of(store, shared)?,
        None => shared.load()?,
    };
    let mut writer = collect::open(&index, &engine, Shard::default())?;

    let missing = if forget_missing { Missing::Forget } else { Missing::Keep };
    let Review { forgotten, elsewhere, unmounted } = forget_stale(&mut writer, &folder, missing)?;
    if forgotten > 0 {
        output::note(format!("forgot {forgotten} changed or deleted"));
    }
    if elsewhere > 0 {
        output::note(format!("kept {elsewhere} from other folders"));
    }
    let tally = Tally { failed: (unmounted.len() as u64).into(), ..Tally::default() };
    unmounted.into_iter().map(Error::from).for_each(output::error);

    let inputs = Inputs::new(unreadable.is_none().then_some(folder).as_slice(), Shard::default())?;
    let tally = collect::embed(writer, &engine, &inputs, tally)?;
    if !forget_missing {
        images::expect_some(&inputs, collect::total(&tally))?;
    }
    collect::conclude(&tally)
}
