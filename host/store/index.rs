//! Makes a store follow a folder, by forgetting the rows of files that have changed or gone.
//! Embedding the folder afterwards then adds exactly what is new or changed.
//!
//! A row is forgotten only on evidence: what cannot be looked at is kept.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::row::{DigestSet, Row, decode, encode};
use super::staging::publish;
use super::writer::PRIVATE_FOLDER;
use super::{At, Writer, if_present};
use crate::input::source::{Entry, Failure, Inputs, stamp};
use crate::{Error, Result};

/// What to do about images in a folder that is empty, missing or unreadable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    /// Keep them: a disk may just not be mounted.
    Keep,
    /// Forget them.
    Forget,
}

/// Forgets the rows below `folder` whose files have changed or gone. Returns how many, and the
/// folders whose rows were kept because their disk is not mounted.
pub fn forget_stale(writer: &mut Writer, folder: &Inputs, missing: Missing) -> Result<(u64, Vec<Failure>)> {
    let roots: Vec<_> = folder.roots().collect();
    let mounts_file = writer.store.folder.join(PRIVATE_FOLDER).join("mounts.json");
    let known_mounts = read_mounts(&mounts_file)?;
    let mut survey = Survey::take(folder, &known_mounts);
    if missing == Missing::Forget {
        (survey.unknown, survey.unmounted) = Default::default();
    }

    let inside = |file: &Path| roots.iter().any(|root| file.starts_with(root));
    let uncertain = |file: &Path| file.ancestors().any(|ancestor| survey.unknown.contains(ancestor));
    let mut mounts = survey.mounts.clone();
    mounts.extend(known_mounts.iter().filter(|mount| !inside(mount) || uncertain(mount)).cloned());

    let keeps = |row: Row| {
        let file = row.place.file();
        !inside(&file) || survey.present.contains((&file, &row.stamp)) || uncertain(&file)
    };
    let mut forgotten = 0;
    for part in writer.parts()? {
        let keep: Vec<bool> =
            writer.store.table(part.number)?.rows().map(|row| row.map(keeps)).collect::<Result<_>>()?;
        if keep.contains(&false) {
            if survey.files == 0 && missing == Missing::Keep {
                let cause =
                    "holds no images: is it mounted? The index is unchanged; --forget-missing overrides";
                return Err(Error::file(&roots[0], cause));
            }
            writer.retain(&part, &keep)?;
            forgotten += keep.iter().filter(|&&kept| !kept).count() as u64;
        }
    }
    if mounts != known_mounts {
        let mut file = writer.staging.file()?;
        writeln!(file, "{}", serde_json::Value::from_iter(mounts.iter().map(|mount| encode(mount))))
            .at(&mounts_file)?;
        publish(vec![(file, mounts_file)])?;
    }
    Ok((forgotten, survey.unmounted))
}

/// What a walk over the folder found.
#[derive(Default)]
struct Survey {
    files: u64,
    /// Each image and tar, with its stamp.
    present: DigestSet,
    /// Files and folders that could not be looked at.
    unknown: BTreeSet<PathBuf>,
    /// Folders on another disk than their parent.
    mounts: BTreeSet<PathBuf>,
    /// Folders that were mounts last time and are empty now.
    unmounted: Vec<Failure>,
}

impl Survey {
    fn take(folder: &Inputs, known_mounts: &BTreeSet<PathBuf>) -> Self {
        let mut survey = Self::default();
        let _ = folder.walk(&mut |entry| {
            match entry {
                Entry::Image(image) => survey.add_file(image.stamp(), image.origin.file),
                Entry::Tar(tar) => {
                    survey.add_file(fs::metadata(&tar.file).map(|file| stamp(&file)), tar.file)
                }
                Entry::Failed(failure) => _ = survey.unknown.insert(failure.origin.file),
                Entry::Folder { origin, .. } if is_mount(&origin.file) => {
                    _ = survey.mounts.insert(origin.file)
                }
                Entry::Folder { origin, empty: true } if known_mounts.contains(&origin.file) => {
                    survey.unmounted.push(origin.failure("no longer mounted: its images stay in the index"));
                    survey.unknown.insert(origin.file);
                }
                Entry::Folder { .. } => {}
            }
            ControlFlow::Continue(())
        });
        survey.present.seal();
        survey
    }

    fn add_file(&mut self, stamp: std::io::Result<String>, file: PathBuf) {
        match stamp {
            Ok(stamp) => {
                self.present.insert((&file, &stamp));
                self.files += 1;
            }
            // A disk that goes away during the walk says "not found" too.
            Err(_) => _ = self.unknown.insert(file),
        }
    }
}

fn is_mount(folder: &Path) -> bool {
    let device = |path: &Path| Some(fs::metadata(path).ok()?.dev());
    folder.parent().is_some_and(|parent| device(parent) != device(folder))
}

fn read_mounts(path: &Path) -> Result<BTreeSet<PathBuf>> {
    let Some(bytes) = if_present(fs::read(path)).at(path)? else { return Ok(BTreeSet::new()) };
    Ok(serde_json::from_slice::<Vec<String>>(&bytes).at(path)?.iter().map(|mount| decode(mount)).collect())
}
