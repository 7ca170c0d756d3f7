//! From the terms of a search to a query, and from the rows that it finds to images that a user can open.

use super::Original;
use super::files::{is_missing, stamp_file};
use crate::path::path_text;
use crate::store::{Detail, Match, Row, Snapshot};
use crate::{Embedding, Engine, Error, Input, Result};

/// A sum of unit vectors that is shorter than this is mostly rounding error.
const SHORTEST_QUERY: f32 = 0.01;

/// Texts and images to search for, or to avoid.
#[derive(Debug, Default)]
pub struct Terms {
    /// What the images show.
    pub texts: Vec<String>,
    /// What they resemble.
    pub images: Vec<Original>,
}

/// The embeddings of the `wanted` terms less those of the `unwanted`, scaled to unit length.
pub fn query(engine: &Engine, wanted: &Terms, unwanted: &Terms) -> Result<Embedding> {
    let mut sum = vec![0f32; engine.dimension()];
    for (terms, sign) in [(wanted, 1f32), (unwanted, -1.0)] {
        let images: Vec<Input> = terms.images.iter().map(Original::input).collect::<Result<_>>()?;
        for term in engine.embed(images.into_iter().chain(terms.texts.iter().map(Input::text)))? {
            sum.iter_mut().zip(term?).for_each(|(sum, value)| *sum += sign * value);
        }
    }
    direction(&sum)
}

/// A `sum` of embeddings, scaled to unit length.
pub(crate) fn direction(sum: &[f32]) -> Result<Embedding> {
    let length = sum.iter().map(|value| value * value).sum::<f32>().sqrt();
    if length < SHORTEST_QUERY {
        return Err(Error::Invalid("the terms of the search cancel each other out".into()));
    }
    Ok(sum.iter().map(|value| value / length).collect())
}

/// The `top` images nearest to `query`, best first. Ties keep the store's order.
pub fn search(rows: &Snapshot, query: &[f32], top: usize) -> Result<Vec<Hit>> {
    let matches = rows.nearest(query, top);
    let found = rows.select(&Vec::from_iter(matches.iter().map(|found| found.row)), Detail::Captions)?;
    Ok(matches.into_iter().zip(found).map(|(found, row)| Hit::new(found, row)).collect())
}

/// An image that a search found.
#[derive(Clone, Debug)]
pub struct Hit {
    /// Its number in the snapshot.
    pub row: usize,
    /// Its `image_path`, or its absolute path if that leads elsewhere from the current folder.
    pub image: String,
    /// Its caption, if it has one.
    pub caption: Option<String>,
    /// The cosine similarity of its embedding and the query.
    pub cosine: f32,
    /// Where to read it.
    pub original: Original,
    /// Its file is no longer there.
    pub gone: bool,
}

impl Hit {
    fn new(found: Match, row: Row) -> Self {
        let (original, (given, inside)) = (Original::of(&row), row.given());
        // A file that is gone has no better name than the stored one, unless another has that name now.
        let misleads = given.canonicalize().ok() != original.file.canonicalize().ok();
        let image = if misleads { path_text(&original.file) + inside } else { row.image_path };
        let gone = is_missing(&original.file);
        Self { row: found.row, image, caption: row.caption, cosine: found.cosine, original, gone }
    }
}

impl Original {
    /// The image of `row`. If that has moved with the working folder, its relative name still finds it.
    pub fn of(row: &Row) -> Self {
        let (file, given) = (row.location.file(), row.given().0);
        let moved = is_missing(&file)
            && stamp_file(given).is_ok_and(|now| {
                now.file_time() == row.stamp.file_time()
                    && row.stamp.inode().is_none_or(|inode| now.inode() == Some(inode))
            });
        Self { file: if moved { given.into() } else { file }, member: row.location.member() }
    }
}
