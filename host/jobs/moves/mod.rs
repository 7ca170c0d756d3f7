//! Makes rows follow their files to new paths.
//!
//! A file with rows is *lost* if it is no longer at its path, and an input without rows is *new*. They are
//! the same file only on evidence: the same inode, size and modification time, or else the same [content].

mod content;
mod folders;

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::Hash;
use std::path::{Path, PathBuf};

pub(super) use self::folders::rebased;
use super::digests::DigestSet;
use super::files::{StoredFile, each_stored_file, has_left, input, is_missing, walk};
use crate::input::source::{Inputs, Origin, absolute};
use crate::path::path_text;
use crate::store::{Location, Row, Snapshot, Stamp, Writer};
use crate::{Engine, Result};

/// A file that is no longer where its rows say.
type Lost = StoredFile;

/// An input that has no rows.
struct New {
    origin: Origin,
    stamp: Stamp,
}

type Pair<'a> = (&'a Lost, &'a New);

/// Gives the rows of files that are now among `inputs` their new paths. Returns the number of such files.
pub fn follow_moves(writer: &Writer, engine: &Engine, inputs: &Inputs) -> Result<usize> {
    let rows = writer.snapshot()?;
    if rows.is_empty() {
        return Ok(0);
    }
    let (lost, stored) = find_lost(&rows, inputs)?;
    if lost.is_empty() {
        return Ok(0);
    }
    let new = find_new(inputs, &stored, &lost);

    let mut unpaired = Unpaired { lost: lost.iter().collect(), new: new.iter().collect() };
    let by_inode = unpaired.pair_by(|_, stamp| stamp.inode().map(|_| stamp));
    // An inode is reused, but not with its time of birth. This is the same file, edited since.
    let edited = unpaired.pair_by(|_, stamp| stamp.inode().filter(|inode| inode.contains('@')));
    let mut guesses = unpaired.pair_by(|file, stamp| Some((stamp.times(), file.file_name())));
    guesses.extend(unpaired.pair_by(|_, stamp| Some(stamp.times())));
    // A plain copy has new times.
    guesses.extend(unpaired.pair_by(|file, stamp| Some((stamp.sizes(), file.file_name()))));
    guesses.extend(unpaired.pair_by(|_, stamp| Some(stamp.sizes())));
    let by_content = content::confirmed(guesses, &rows, engine, inputs)?;

    let moved: HashMap<_, _> = by_inode
        .iter()
        .chain(&by_content)
        .map(|&(lost, new)| ((lost.path.clone(), lost.row.stamp.clone()), new))
        .collect();
    let left_behind =
        lost.iter().filter(|lost| !moved.contains_key(&(lost.path.clone(), lost.row.stamp.clone())));

    // Noted first, because rewriting the rows destroys the evidence.
    let mut folder_moves = writer.folder_moves()?;
    folder_moves.extend(folders::moved(&[by_inode, edited].concat(), &by_content, left_behind));
    writer.set_folder_moves(&folder_moves)?;

    writer.relocate(&rows, |row| {
        let New { origin, stamp } = moved.get(&(row.location.file(), row.stamp.clone()))?;
        let location = Location::new(&origin.file, row.location.member().as_deref());
        let image_path = path_text(&origin.given) + row.given().1;
        Some(Row { image_path, location, stamp: stamp.clone(), caption: None, json: None })
    })?;
    Ok(moved.len())
}

/// The files that are lost, and all files that have rows.
fn find_lost(rows: &Snapshot, inputs: &Inputs) -> Result<(Vec<Lost>, DigestSet)> {
    let mut listed = DigestSet::default();
    walk(inputs, |entry| input(&entry).into_iter().for_each(|(origin, _)| listed.insert(&origin.file)));
    listed.seal();

    let (mut lost, mut stored, mut seen) = (Vec::new(), DigestSet::default(), HashSet::new());
    let mut folder = (PathBuf::new(), false);
    each_stored_file(rows, |stored_file| {
        let file = &stored_file.path;
        stored.insert(file);
        // A folder that was renamed may have left a link under its old name.
        let mut is_behind_link = || {
            let parent = file.parent().unwrap_or(file);
            if folder.0 != parent {
                folder = (parent.into(), absolute(parent) != parent);
            }
            folder.1
        };
        if !listed.contains(file)
            && (is_missing(file) || is_behind_link())
            && seen.insert((file.clone(), stored_file.row.stamp.clone()))
        {
            lost.push(stored_file);
        }
    })?;
    stored.seal();
    Ok((lost, stored))
}

/// The new inputs that have something in common with one of `lost`.
fn find_new(inputs: &Inputs, stored: &DigestSet, lost: &[Lost]) -> Vec<New> {
    let sizes: HashSet<_> = lost.iter().map(|lost| lost.row.stamp.sizes()).collect();
    let inodes: HashSet<_> = lost.iter().filter_map(|lost| lost.row.stamp.inode()).collect();
    let mut new = Vec::new();
    walk(inputs, |entry| {
        if let Some((origin, stamp)) = input(&entry)
            && !stored.contains(&origin.file)
            // Looking into a pipe would use it up.
            && !origin.is_nameless()
            && origin.file.is_file()
            && let Ok(stamp) = stamp()
            && (sizes.contains(&stamp.sizes()) || stamp.inode().is_some_and(|inode| inodes.contains(inode)))
        {
            new.push(New { origin: origin.clone(), stamp });
        }
    });
    new
}

struct Unpaired<'a> {
    lost: Vec<&'a Lost>,
    new: Vec<&'a New>,
}

impl<'a> Unpaired<'a> {
    /// Takes out the pairs that have the same `key`. Several with one key pair up in the order of a walk.
    fn pair_by<K: Hash + Eq>(&mut self, key: impl Fn(&'a Path, &'a Stamp) -> Option<K>) -> Vec<Pair<'a>> {
        let mut waiting = HashMap::<K, VecDeque<&Lost>>::new();
        for &lost in &self.lost {
            if let Some(key) = key(&lost.path, &lost.row.stamp) {
                waiting.entry(key).or_default().push_back(lost);
            }
        }
        let mut pairs: Vec<Pair> = Vec::new();
        self.new.retain(|&new| {
            let lost = key(&new.origin.file, &new.stamp).and_then(|key| waiting.get_mut(&key)?.pop_front());
            let lost = lost.filter(|lost| has_left(&lost.path, &new.origin.file));
            pairs.extend(lost.map(|lost| (lost, new)));
            lost.is_none()
        });
        let paired: HashSet<usize> = pairs.iter().map(|(lost, _)| lost.number).collect();
        self.lost.retain(|lost| !paired.contains(&lost.number));
        pairs
    }
}
