//! Makes a store follow a folder, by forgetting the rows of files that have changed or gone.
//! Embedding the folder afterwards then adds exactly what is new or changed.
//!
//! A row is forgotten only on evidence: what was not looked at, or cannot be, is kept.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::digests::DigestSet;
use super::files::{input, is_missing, is_mount, stamp_file, walk};
use super::moves::rebased;
use crate::input::source::{Entry, Failure, Inputs, Origin, Trees, describes_images, has_metadata};
use crate::store::{Detail, FolderMoves, Row, Snapshot, Writer};
use crate::{Error, Result};

/// Which rows to forget although there is no evidence against them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Forget {
    /// Those in a folder that is empty, missing or unreadable, as when its disk is not mounted.
    pub missing: bool,
    /// Those that the inputs exclude.
    pub excluded: bool,
}

/// What [`forget_stale`] did.
#[derive(Debug, Default)]
pub struct Review {
    /// The rows that it took out because their files have changed or gone.
    pub forgotten: u64,
    /// The rows whose files are excluded. It took them out only if it was asked to.
    pub excluded: u64,
    /// The rows that it left alone because they come from other folders.
    pub elsewhere: u64,
    /// The folders whose rows it kept because their disk is not mounted.
    pub unmounted: Vec<Failure>,
}

/// Forgets the rows below `folder`, the one path of `inputs`, whose files have changed or gone.
pub fn forget_stale(writer: &mut Writer, folder: &Path, inputs: &Inputs, forget: Forget) -> Result<Review> {
    let (rows, moves) = (writer.snapshot()?, writer.folder_moves()?);
    let known_mounts =
        writer.mounts()?.into_iter().map(|mount| rebased(&mount, &moves).unwrap_or(mount)).collect();
    let survey = Survey::take(inputs, &rows, &known_mounts)?;

    let (mut review, mut keep, mut moves_in_use) = (Review::default(), Vec::new(), FolderMoves::new());
    for row in rows.rows(Detail::Names) {
        let row = row?;
        let file = row.location.file();
        let is_excluded = |member: PathBuf| {
            let tar = Origin { given: row.given().0.into(), file: file.clone(), member: None };
            inputs.excludes_member(&tar, &member)
        };
        let finding = match survey.find(&row, &file, &moves) {
            Finding::Unchanged if row.location.member().is_some_and(is_excluded) => Finding::Excluded,
            finding => finding,
        };
        let kept = match finding {
            Finding::Unchanged | Finding::Elsewhere => true,
            Finding::Stale => false,
            Finding::Unknown => !forget.missing,
            Finding::Excluded => !forget.excluded,
        };
        match finding {
            Finding::Elsewhere => review.elsewhere += 1,
            Finding::Excluded => review.excluded += 1,
            _ => review.forgotten += u64::from(!kept),
        }
        if kept && rebased(&file, &moves).is_some() {
            let above = file.ancestors().filter_map(|old| moves.get_key_value(old));
            moves_in_use.extend(above.map(|(old, new)| (old.clone(), new.clone())));
        }
        keep.push(kept);
    }
    if review.forgotten > 0 && survey.listed.is_empty() && !forget.missing {
        let cause = "holds no images: is it mounted? The index is unchanged (see --forget-missing)";
        return Err(Error::file(folder, cause));
    }
    writer.retain(&rows, &keep)?;
    writer.set_folder_moves(&moves_in_use)?;

    let Survey { root, unknown, excluded, mut mounts, unmounted, .. } = survey;
    let unseen = |mount: &PathBuf| {
        !root.cover(mount) || excluded.cover(mount) || (unknown.cover(mount) && !forget.missing)
    };
    mounts.extend(known_mounts.into_iter().filter(unseen));
    writer.set_mounts(&mounts)?;
    Ok(Review { unmounted: if forget.missing { Vec::new() } else { unmounted }, ..review })
}

/// What is known of a row's file.
#[derive(Clone, Copy)]
enum Finding {
    Unchanged,
    /// It has changed or gone.
    Stale,
    /// It cannot be looked at.
    Unknown,
    Excluded,
    /// It is not below the folder.
    Elsewhere,
}

/// What a walk over the folder found.
#[derive(Default)]
struct Survey {
    root: Trees,
    /// Whether a folder above the root has metadata, which an earlier walk from there may have read.
    is_described_from_above: bool,
    /// Each image and archive.
    listed: DigestSet,
    /// The same, each with its sizes and modification times.
    stamped: DigestSet,
    /// The same, as they would be if no sidecar or metadata were excluded.
    stamped_in_full: DigestSet,
    /// Files and folders that could not be looked at.
    unknown: Trees,
    excluded: Trees,
    /// Folders on another disk than their parent.
    mounts: BTreeSet<PathBuf>,
    /// Folders that were mounts last time and are not now.
    unmounted: Vec<Failure>,
}

impl Survey {
    fn take(folder: &Inputs, rows: &Snapshot, known_mounts: &BTreeSet<PathBuf>) -> Result<Self> {
        let mut stored = DigestSet::default();
        for row in rows.rows(Detail::Names) {
            let Row { location, stamp, .. } = row?;
            if stamp.inode().is_some() {
                stored.insert((None::<&Path>, &stamp));
                stored.insert((Some(location.file()), &stamp));
            }
        }
        stored.seal();

        let root = folder.roots();
        let is_described_from_above = root.0.iter().any(|root| root.ancestors().skip(1).any(has_metadata));
        let mut survey = Self { root, is_described_from_above, ..Self::default() };
        walk(folder, |entry| {
            if let Some((origin, stamp)) = input(&entry) {
                // Even "not found" is no evidence: a disk that goes away during the walk says that too.
                let Ok(stamp) = stamp() else {
                    survey.unknown.0.insert(origin.file.clone());
                    return;
                };
                survey.listed.insert(&origin.file);
                // Frames of one size and time that have swapped names differ only in their inodes.
                let is_another_rows_file = stored.contains((None::<&Path>, &stamp))
                    && !stored.contains((Some(&origin.file), &stamp));
                if !is_another_rows_file {
                    survey.stamped.insert((&origin.file, stamp.times()));
                }
            }
            match entry {
                Entry::Failed(failure) => _ = survey.unknown.0.insert(failure.origin.file),
                Entry::Excluded(origin) => _ = survey.excluded.0.insert(origin.file),
                Entry::Folder(folder) if is_mount(&folder.file) => _ = survey.mounts.insert(folder.file),
                Entry::Folder(folder) if known_mounts.contains(&folder.file) => survey.note_unmounted(folder),
                _ => {}
            }
        });
        // A desktop removes the mount point along with the disk.
        for mount in known_mounts {
            if survey.root.cover(mount)
                && is_missing(mount)
                && !survey.unknown.cover(mount)
                && !survey.excluded.cover(mount)
            {
                survey.note_unmounted(Origin { given: mount.clone(), file: mount.clone(), member: None });
            }
        }
        if survey.excluded.0.iter().any(|file| describes_images(file)) {
            walk(&folder.without_globs(), |entry| {
                if let Some((origin, Ok(stamp))) = input(&entry).map(|(origin, stamp)| (origin, stamp())) {
                    survey.stamped_in_full.insert((&origin.file, stamp.times()));
                }
            });
        }
        survey.stamped_in_full.seal();
        survey.listed.seal();
        survey.stamped.seal();
        Ok(survey)
    }

    fn note_unmounted(&mut self, folder: Origin) {
        self.unmounted
            .push(folder.failure("no longer mounted: its images stay in the index (see --forget-missing)"));
        self.unknown.0.insert(folder.file);
    }

    fn find(&self, row: &Row, file: &Path, moves: &FolderMoves) -> Finding {
        if self.stamped.contains((file, row.stamp.times()))
            || (self.is_described_from_above && self.stamped.contains((file, row.stamp.of_files())))
        {
            return Finding::Unchanged;
        }
        // This row has not followed its folder, so whatever is at the new path gets a row of its own.
        let moved = rebased(file, moves).filter(|moved| self.root.cover(moved));
        let file = moved.as_deref().unwrap_or(file);
        if !self.root.cover(file) {
            Finding::Elsewhere
        } else if self.excluded.cover(file) || self.stamped_in_full.contains((file, row.stamp.times())) {
            Finding::Excluded
        } else if self.unknown.cover(file) {
            Finding::Unknown
        } else if self.listed.contains(file) {
            Finding::Stale
        } else {
            // A walk passes over some files that `embed` takes when they are named.
            match stamp_file(file) {
                Ok(now) if now.file_time() == row.stamp.file_time() => Finding::Unchanged,
                Err(_) if !is_missing(file) => Finding::Unknown,
                _ => Finding::Stale,
            }
        }
    }
}
