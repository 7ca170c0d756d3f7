//! `ferroclip index`: brings a store up to date with a folder.

use std::path::PathBuf;

use ferroclip::Error;
use ferroclip::unstable::source::Shard;
use ferroclip::unstable::{Forget, Review, Store, Tally, forget_stale};

use crate::options::Shared;
use crate::output::{self, Outcome};
use crate::{collect, images};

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
    /// Also forget the images that are excluded, or in trash and thumbnail folders
    #[arg(long)]
    forget_excluded: bool,
    #[command(flatten)]
    selection: images::Selection,
}

const EXAMPLES: &str = "\
Run it again at any time: it embeds only what is new or changed, follows what was moved, and forgets what
was deleted.

Example:
  ferroclip index photos/ --index photos.index";

pub fn run(args: Args, shared: &Shared) -> Outcome {
    let Args { folder, index, forget_missing, forget_excluded, selection } = args;
    let existing = Store::find(&index)?;
    let unreadable = folder.read_dir().err();
    if let Some(cause) = unreadable.as_ref().filter(|_| !forget_missing || existing.is_none()) {
        return Err(Error::File { path: folder, cause: cause.to_string() }.into());
    }
    let engine = match &existing {
        Some(store) => shared.load_model_of(store, shared.model.as_deref())?,
        None => shared.load()?,
    };
    let inputs = selection.inputs(std::slice::from_ref(&folder), Shard::default())?;
    let (mut writer, mut inputs) = collect::open(&index, &engine, inputs)?;

    let forget = Forget { missing: forget_missing, excluded: forget_excluded };
    let Review { forgotten, excluded, elsewhere, unmounted } =
        forget_stale(&mut writer, &folder, &inputs, forget)?;
    if forgotten > 0 {
        output::note(format!("forgot {forgotten} changed or deleted"));
    }
    match excluded {
        0 => {}
        _ if forget_excluded => output::note(format!("forgot {excluded} now excluded")),
        _ => output::note(format!("kept {excluded} now excluded (see --forget-excluded)")),
    }
    if elsewhere > 0 {
        output::note(format!("kept {elsewhere} from other folders"));
    }
    let tally = Tally { failed: (unmounted.len() as u64).into(), ..Tally::default() };
    unmounted.into_iter().map(Error::from).for_each(output::error);

    if unreadable.is_some() {
        inputs = selection.inputs(&[], Shard::default())?;
    }
    let tally = collect::embed(writer, &engine, &inputs, tally)?;
    if !forget_missing && !forget_excluded {
        images::expect_some(&inputs, collect::total(&tally))?;
    }
    collect::conclude(&tally)
}
