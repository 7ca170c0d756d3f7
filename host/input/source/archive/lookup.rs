//! Fetches images from an archive by their names, for `search --like` and thumbnails.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow::{Break, Continue};
use std::path::Path;

use super::read_only;
use crate::input::source::{Failure, Origin};

/// Hands `each` the bytes of each of `members` of an archive, or why there are none, with its index
/// in `members`. They come in the archive's order, from one pass over it.
pub(crate) fn read_members(
    archive: &Path,
    members: &[&Path],
    mut each: impl FnMut(usize, Result<Vec<u8>, String>),
) {
    let mut sought = HashMap::<&Path, Vec<usize>>::new();
    (0..).zip(members).for_each(|(index, member)| sought.entry(member).or_default().push(index));
    let names: HashSet<&Path> = members.iter().copied().collect();
    let wanted = |origin: &Origin| origin.member.as_deref().is_some_and(|name| names.contains(name));

    let mut damage = None;
    let _ = read_only(
        Origin { given: archive.into(), file: archive.into(), member: None },
        false,
        &wanted,
        &mut |found| {
            let (origin, bytes) = match found {
                Ok(sample) => (sample.origin, Ok(sample.bytes.unwrap_or_default())),
                Err(Failure { origin, cause }) => (origin, Err(cause)),
            };
            match origin.member {
                Some(name) => {
                    sought.remove(&*name).into_iter().flatten().for_each(|index| each(index, bytes.clone()))
                }
                None => damage = bytes.err(),
            }
            if sought.is_empty() { Break(()) } else { Continue(()) }
        },
    );
    for index in sought.into_values().flatten() {
        each(index, Err(damage.clone().unwrap_or_else(|| format!("holds no {}", members[index].display()))));
    }
}

/// The bytes of one image in an archive.
pub(crate) fn read_member(archive: &Path, member: &Path) -> Result<Vec<u8>, String> {
    let mut found = Ok(Vec::new());
    read_members(archive, &[member], |_, bytes| found = bytes);
    found
}
