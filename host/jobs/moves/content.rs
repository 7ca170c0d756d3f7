//! Tells by its content whether a new file is one that was lost: each row must be what the new file would give.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::Pair;
use crate::input::source::{Inputs, Origin};
use crate::jobs::collect::describe::Pending;
use crate::jobs::samples::{self, Item};
use crate::store::{Detail, Row, Snapshot};
use crate::vector::dot;
use crate::{Engine, Error, Precision, Result};

/// The cosines between one image's embeddings, on any two devices.
struct SameImage {
    /// A loose image is held to this, and an archive's images are on average.
    usual: f32,
    /// One of an archive's thousands of images may fall short of the usual, but not of this.
    least: f32,
}

impl SameImage {
    fn of(precision: Precision) -> Self {
        match precision {
            Precision::F16 => Self { usual: 0.9999, least: 0.999 },
            // The smallest difference makes later layers round otherwise, so each run has an error of its own.
            Precision::Int8 => Self { usual: 0.998, least: 0.996 },
        }
    }
}

/// A row of a lost file. There may be millions, so its texts are kept as hashes.
struct Stored {
    guess: usize,
    number: usize,
    texts: [Option<u64>; 2],
}

/// How a guess has fared.
#[derive(Clone, Default)]
struct Score {
    rows: usize,
    matched: usize,
    /// The sum of what the matched rows' cosines have over [`SameImage::usual`].
    margin: f32,
}

/// Those of `guesses` in which the new file has the lost one's images, captions and JSON.
pub(super) fn confirmed<'a>(
    guesses: Vec<Pair<'a>>,
    rows: &Snapshot,
    engine: &Engine,
    inputs: &Inputs,
) -> Result<Vec<Pair<'a>>> {
    if guesses.is_empty() {
        return Ok(guesses);
    }
    let (hasher, same) = (RandomState::new(), SameImage::of(engine.precision()));
    let texts =
        |row: &Row| [&row.caption, &row.json].map(|text| text.as_ref().map(|text| hasher.hash_one(text)));
    let guess_of: HashMap<_, _> =
        guesses.iter().zip(0..).map(|((lost, _), guess)| ((&lost.path, &lost.row.stamp), guess)).collect();
    let (mut stored, mut scores) = (HashMap::new(), vec![Score::default(); guesses.len()]);
    for (number, row) in rows.rows(Detail::Whole).enumerate() {
        let row = row?;
        if let Some(&guess) = guess_of.get(&(&row.location.file(), &row.stamp)) {
            let place = hasher.hash_one((&guesses[guess].1.origin.file, &row.location.member()));
            // Version 1 left a tar's labels out of the JSON, so there the tar's own time vouches for that.
            let is_vouched_for =
                row.location.member().is_some() && row.stamp.0 == guesses[guess].1.stamp.times();
            let [caption, json] = texts(&row);
            stored
                .insert(place, Stored { guess, number, texts: [caption, json.filter(|_| !is_vouched_for)] });
            scores[guess].rows += 1;
        }
    }

    let stored = Arc::new(stored);
    let (sought, own_hasher) = (Arc::clone(&stored), hasher.clone());
    let wanted =
        move |origin: &Origin| sought.contains_key(&own_hasher.hash_one((&origin.file, &origin.member)));
    let files = guesses.iter().map(|(_, new)| new.origin.file.clone()).collect();
    let items =
        inputs.only(files).samples(wanted).map(|found| Item { caption: None, ..Pending::item(found) });
    samples::embed(engine, items, |pending, embeddings| {
        let Some(now) = pending.describe(embeddings).record else { return Ok(()) };
        let before = &stored[&hasher.hash_one((&now.row.location.file(), &now.row.location.member()))];
        let cosine = cosine(rows.embedding(before.number), &now.image);
        // Version 1 passed over some sidecars, so a text that a row lacks is no difference.
        let same_texts =
            before.texts.iter().zip(texts(&now.row)).all(|(&old, new)| old.is_none() || old == new);
        if same_texts && cosine >= same.least {
            scores[before.guess].matched += 1;
            scores[before.guess].margin += cosine - same.usual;
        }
        Ok::<_, Error>(())
    })?;
    let holds = |score: &Score| score.matched == score.rows && score.margin >= 0.0;
    Ok(guesses.into_iter().zip(scores).filter(|(_, score)| holds(score)).map(|(pair, _)| pair).collect())
}

/// Rounding to float16 has changed their lengths by more than the difference that matters here.
fn cosine(a: &[f16], b: &[f16]) -> f32 {
    let (a, b) = (a.to_f32_vec(), b.to_f32_vec());
    dot(&a, &b) / (dot(&a, &a) * dot(&b, &b)).sqrt()
}
