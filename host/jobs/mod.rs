//! What `embed --out`, `index` and `search` do: they bring inputs, a model and a store together.

mod changes;
mod collect;
mod digests;
mod files;
mod gallery;
mod index;
mod model;
mod moves;
mod original;
pub mod samples;
mod search;
mod thumbnails;

pub use changes::{Changed, count_changed};
pub use collect::{Tally, collect};
pub use gallery::write_gallery;
pub(crate) use gallery::{GALLERY_STYLE, THUMBNAIL_SIDE};
pub use index::{Forget, Review, forget_stale};
pub use model::{check_model, open_writer, precision_of, revision_of, share_rule};
pub use moves::follow_moves;
pub use original::Original;
pub(crate) use search::direction;
pub use search::{Hit, Terms, query, search};
pub(crate) use thumbnails::THUMBNAILS_AT_ONCE;

use crate::Error;
use crate::input::source::Origin;
use crate::store::Location;

fn location(origin: &Origin) -> Location {
    Location::new(&origin.file, origin.member.as_deref())
}

/// An error's message without the name of its file.
pub(crate) fn cause(error: Error) -> String {
    match error {
        Error::File { cause, .. } => cause,
        other => other.to_string(),
    }
}
