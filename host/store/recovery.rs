//! Puts a shard in order after a crash, or a copy that was not finished.

use std::fs;
use std::ops::Range;

use super::part::{FILES, IMAGES, Listing, Part, TEXTS};
use super::{At, PRIVATE_FOLDER, Store, if_present};
use crate::{Error, Result};

/// A shard in which every file belongs to a whole part.
pub(super) struct Recovered {
    pub parts: Vec<Part>,
    /// The numbers not yet used.
    pub free: Range<u64>,
    /// One for each part that was set aside.
    pub warnings: Vec<Error>,
}

/// Removes the parts in `range` that were replaced, and sets aside those that lack a file. Left in place,
/// they would shift the rows for tools that pair files by their order.
pub(super) fn recover(store: &Store, range: Range<u64>) -> Result<Recovered> {
    let Listing { parts, incomplete, replaced } = store.list(&range, true)?;
    // Rows that a damaged file has lost must not count as done.
    let texts = store.numbers(TEXTS, &range)?;
    for part in &parts {
        store.matrix(IMAGES, part)?;
        texts.contains(&part.number).then(|| store.matrix(TEXTS, part)).transpose()?;
    }
    replaced.into_iter().rev().try_for_each(|number| store.remove_part(number))?;

    let aside = Store { folder: store.folder.join(PRIVATE_FOLDER).join("incomplete"), ..store.clone() };
    let mut warnings = Vec::new();
    for (number, missing) in incomplete {
        for file in FILES {
            let (from, folder) = (store.path(file, number), file.folder(&aside.folder));
            fs::create_dir_all(&folder).at(&folder)?;
            if_present(fs::rename(&from, aside.path(file, number))).at(&from)?;
        }
        let cause = "missing, so its part's images count as new, and its other files are now in";
        warnings.push(Error::file(missing, format!("{cause} {}", aside.folder.display())));
    }

    // A missing file may yet arrive, and must not find another part under its number.
    let mut last = parts.last().map(|part| part.number);
    for file in FILES {
        last = last.max(aside.numbers(file, &range)?.pop_last());
    }
    Ok(Recovered { parts, free: last.map_or(range.start, |last| last + 1)..range.end, warnings })
}
