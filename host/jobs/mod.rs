//! What `embed --out`, `index` and `search` do: they bring inputs, a model and a store together.

mod collect;
mod digests;
mod gallery;
mod index;
pub mod samples;
mod search;

pub use collect::{Tally, collect, model_record, open_writer};
pub use gallery::write_gallery;
pub use index::{Missing, Review, forget_stale};
pub use search::{Hit, search};
