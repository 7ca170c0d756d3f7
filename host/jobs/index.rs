//! Makes a store follow a folder, by forgetting the rows of files that have changed or gone.
//! Embedding the folder afterwards then adds exactly what is new or changed.
//!
//! A row is forgotten only on evidence: what cannot be looked at is kept.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::digests::DigestSet;
use crate::input::source::{Entry, Failure, Inputs, Shard, Trees, absolute, stamp};
use crate::store::{Row, Writer};
use crate::{Error, Result};

/// What to do about images in a folder that is empty, missing or unreadable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    /// Keep them: a disk may just not be mounted.
    Keep,
    /// Forget them.
    Forget,
}

/// What [`forget_stale`] did.
#[derive(Debug, Default)]
pub struct Review {
    /// The rows that it took out.
    pub forgotten: u64,
    /// The rows that it left alone because they come from other folders.
    pub elsewhere: u64,
    /// The folders whose rows it kept because their disk is not mounted.
    pub unmounted: Vec<Failure>,
}

/// Forgets the rows below `folder` whose files have changed or gone.
pub fn forget_stale(writer: &mut Writer, folder: &Path, missing: Missing) -> Result<Review> {
    let inputs = Inputs::new(&[folder.into()], Shard::default())?;
    let known_mounts = writer.mounts()?;
    let Survey { files, present, mut unknown, mut mounts, mut unmounted } =
        Survey::take(&inputs, &known_mounts);
    if missing == Missing::Forget {
        (unknown, unmounted) = Default::default();
    }

    let (root, present) = (inputs.roots(), present.sealed());
    let mut review = Review { unmounted, ..Review::default() };
    for part in writer.parts()? {
        let mut keeps = |row: Row| {
            let file = row.location.file();
            if root.cover(&file) {
                return present.contains((&file, &row.stamp)) || unknown.cover(&file);
            }
            // Embedded afresh, a moved image gets a row that knows its new place.
            let moved_here = row.has_moved() && root.cover(&absolute(row.given().0));
            review.elsewhere += u64::from(!moved_here);
            !moved_here
        };
        let table = writer.store.table(part.number)?;
        let keep: Vec<bool> = table.rows().map(|row| row.map(&mut keeps)).collect::<Result<_>>()?;
        if keep.contains(&false) {
            if files == 0 && missing == Missing::Keep {
                let cause = "holds no images: is it mounted? The index is unchanged (see --forget-missing)";
                return Err(Error::file(folder, cause));
            }
            writer.retain(&part, &keep)?;
            review.forgotten += keep.iter().filter(|&&kept| !kept).count() as u64;
        }
    }

    mounts.extend(known_mounts.iter().filter(|mount| !root.cover(mount) || unknown.cover(mount)).cloned());
    if mounts != known_mounts {
        writer.set_mounts(&mounts)?;
    }
    Ok(review)
}

/// What a walk over the folder found.
#[derive(Default)]
struct Survey {
    files: u64,
    /// Each image and tar, with its stamp.
    present: DigestSet,
    /// Files and folders that could not be looked at.
    unknown: Trees,
    /// Folders on another disk than their parent.
    mounts: BTreeSet<PathBuf>,
    /// Folders that were mounts last time and are not now.
    unmounted: Vec<Failure>,
}

impl Survey {
    fn take(folder: &Inputs, known_mounts: &BTreeSet<PathBuf>) -> Self {
        let mut survey = Self::default();
        let _ = folder.walk(&mut |entry| {
            match entry {
                Entry::Image(image) => survey.add_file(image.stamp(), image.origin.file),
                Entry::Archive(tar) => {
                    survey.add_file(tar.file.metadata().map(|file| stamp(&file)), tar.file)
                }
                Entry::Failed(failure) => _ = survey.unknown.0.insert(failure.origin.file),
                Entry::Folder(folder) if is_mount(&folder.file) => _ = survey.mounts.insert(folder.file),
                Entry::Folder(folder) if known_mounts.contains(&folder.file) => {
                    let cause = "no longer mounted: its images stay in the index (see --forget-missing)";
                    survey.unmounted.push(folder.failure(cause));
                    survey.unknown.0.insert(folder.file);
                }
                Entry::Excluded(origin) => _ = survey.unknown.0.insert(origin.file),
                Entry::Folder(_) | Entry::Unread(_) => {}
            }
            ControlFlow::Continue(())
        });
        survey
    }

    fn add_file(&mut self, stamp: io::Result<String>, file: PathBuf) {
        match stamp {
            Ok(stamp) => {
                self.present.insert((&file, &stamp));
                self.files += 1;
            }
            // Even "not found" is no evidence: a disk that goes away during the walk says that too.
            Err(_) => _ = self.unknown.0.insert(file),
        }
    }
}

fn is_mount(folder: &Path) -> bool {
    let device = |path: &Path| Some(fs::metadata(path).ok()?.dev());
    folder.parent().is_some_and(|parent| device(parent) != device(folder))
}
