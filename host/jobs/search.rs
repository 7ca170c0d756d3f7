//! Turns the rows that a search finds into images that a user can open.

use std::path::PathBuf;

use crate::Result;
use crate::path::path_text;
use crate::store::{Row, Store};

/// The `top` images nearest to `query`, which has unit length. Ties keep the store's order.
pub fn search(store: &Store, query: &[f32], top: usize) -> Result<Vec<Hit>> {
    Ok(store.search(query, top)?.into_iter().map(|(row, cosine)| Hit::new(row, cosine)).collect())
}

/// An image that a search found.
#[derive(Clone, Debug)]
pub struct Hit {
    /// Its `image_path`, or its absolute path if that leads elsewhere from the current folder.
    pub image: String,
    /// Its caption, if it has one.
    pub caption: Option<String>,
    /// The cosine similarity of its embedding and the query.
    pub cosine: f32,
    pub(super) file: PathBuf,
    pub(super) member: Option<PathBuf>,
}

impl Hit {
    fn new(row: Row, cosine: f32) -> Self {
        let (given, inside) = row.given();
        let file = if row.has_moved() { given.into() } else { row.location.file() };
        // A file that is gone has no better name than the stored one.
        let misleads = file.canonicalize().is_ok_and(|real| given.canonicalize().ok() != Some(real));
        let image = if misleads { path_text(&file) + inside } else { row.image_path };
        // Rounding to float16 can leave an embedding a little longer than 1.
        Self {
            image,
            caption: row.caption,
            cosine: cosine.clamp(-1.0, 1.0),
            file,
            member: row.location.member(),
        }
    }
}
