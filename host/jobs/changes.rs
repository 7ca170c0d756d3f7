//! Finds the inputs that a store's rows no longer describe.

use super::digests::DigestSet;
use super::files::{input, walk};
use crate::Result;
use crate::input::source::Inputs;
use crate::store::{Detail, Row, Writer};

/// How many images and archives among `inputs` have rows, but another size or modification time than those.
pub fn count_changed(writer: &Writer, inputs: &Inputs) -> Result<u64> {
    let (mut stored, mut previous) = (DigestSet::default(), None);
    for row in writer.snapshot()?.rows(Detail::Names) {
        let Row { location, stamp, .. } = row?;
        let current = (location.file(), stamp);
        // An archive's rows follow one another.
        if previous.as_ref() != Some(&current) {
            stored.insert((&current.0, None::<&str>));
            stored.insert((&current.0, Some(current.1.file_time())));
        }
        previous = Some(current);
    }
    stored.seal();

    let mut changed = 0;
    if !stored.is_empty() {
        walk(inputs, |entry| {
            if let Some((origin, stamp)) = input(&entry)
                && stored.contains((&origin.file, None::<&str>))
                && !origin.is_nameless()
                && let Ok(stamp) = stamp()
                && !stored.contains((&origin.file, Some(stamp.file_time())))
            {
                // A named pipe has a new time whenever it is written to.
                changed += u64::from(origin.file.is_file());
            }
        });
    }
    Ok(changed)
}
