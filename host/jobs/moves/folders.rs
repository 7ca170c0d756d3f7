//! Tells from the files that have moved which folders have, so that `index` knows where to look for the
//! files that were also edited or deleted.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Lost, Pair};
use crate::input::source::absolute;
use crate::jobs::files::{has_left, is_mount};
use crate::store::FolderMoves;

/// The folders that have moved, of those that hold a file that was `left_behind`.
pub(super) fn moved<'a>(
    by_inode: &[Pair],
    by_content: &[Pair],
    left_behind: impl Iterator<Item = &'a Lost>,
) -> FolderMoves {
    let mut candidates: BTreeSet<_> = by_inode.iter().flat_map(|&pair| parents(pair)).collect();
    // Any two folders may have one picture in common, but hardly its modification time too.
    for &(lost, new) in by_content.iter().filter(|(lost, new)| lost.row.stamp.times() == new.stamp.times()) {
        // This may be a copy from a disk that is now unplugged, unless it is the working folder that has
        // moved, or a folder has merely been renamed, which a row with an inode would have shown by that.
        let same_name = lost.row.given().0.is_relative() && absolute(lost.row.given().0) == new.origin.file;
        let is_renamed = |old: &Path, new: &Path| {
            lost.row.stamp.inode().is_none() && old.parent() == new.parent() && !is_mount(new)
        };
        candidates.extend(parents((lost, new)).filter(|(old, new)| same_name || is_renamed(old, new)));
    }
    let needed: BTreeSet<&Path> = left_behind.flat_map(|lost| lost.path.ancestors()).collect();
    let moved = candidates.into_iter().filter(|(old, new)| needed.contains(old) && has_left(old, new));
    moved.map(|(old, new)| (old.into(), new.into())).collect()
}

/// The old and new paths of each folder below which the file has kept its path.
fn parents<'a>((lost, new): Pair<'a>) -> impl Iterator<Item = (&'a Path, &'a Path)> {
    let paths = lost.path.ancestors().zip(new.origin.file.ancestors());
    paths
        .map_while(|(old, new)| old.parent().zip(new.parent()).filter(|_| old.file_name() == new.file_name()))
}

/// Where `path` is now, if it is below a folder that has moved.
pub(in crate::jobs) fn rebased(path: &Path, moves: &FolderMoves) -> Option<PathBuf> {
    let new = path.ancestors().find_map(|old| Some(moves.get(old)?.join(path.strip_prefix(old).ok()?)))?;
    Some(new).filter(|new| has_left(path, new))
}
