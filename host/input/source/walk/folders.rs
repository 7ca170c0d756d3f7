//! The files in a folder, which their names decide about.

use std::ops::ControlFlow::{self, Continue};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{Entry, Walk};
use crate::input::source::listing::{Kind, Listed, Listing};
use crate::input::source::loose::Loose;
use crate::input::source::metadata::is_metadata;
use crate::input::source::name::Role;
use crate::input::source::sidecars::{Pairing, Sidecars};
use crate::input::source::{Inputs, Origin};

impl Walk<'_> {
    /// `real` is the folder's path with links resolved, and `relative` its path below the named one.
    pub(super) fn folder(&mut self, folder: &Origin, real: &Path, relative: &Path) -> ControlFlow<()> {
        let listing = match Listing::read(&folder.file) {
            Ok(listing) => listing,
            Err(error) => return (self.visit)(Entry::Failed(folder.failure(error))),
        };
        (self.visit)(Entry::Folder(folder.clone()))?;
        let Inputs { shard, exclusions, .. } = self.inputs;
        let is_excluded =
            |entry: &Listed| exclusions.cover(folder, listing.name(entry), entry.kind.is_folder());
        let excluded: Vec<bool> = listing.entries.iter().map(is_excluded).collect();
        let (sidecars, mut accounted) = pair(&listing, &excluded);

        let outer_tables = self.metadata.len();
        let mut is_own_table = Vec::new();
        for (index, entry) in listing.entries.iter().enumerate() {
            let name = listing.name(entry);
            if entry.kind == Kind::File && is_metadata(name.as_bytes()) && !excluded[index] {
                accounted[index] = true;
                let is_own = shard.owns_file(&relative.join(name));
                match self.read_metadata(folder.join(name), is_own)? {
                    Ok(None) => {}
                    Ok(Some(table)) => {
                        self.metadata.push(table);
                        is_own_table.push(is_own);
                    }
                    // Rows that were stored without their captions would stay so.
                    Err(cause) => {
                        self.metadata.truncate(outer_tables);
                        return (self.visit)(Entry::Failed(folder.failure(cause)));
                    }
                }
            }
        }

        for (index, entry) in listing.entries.iter().enumerate().filter(|&(index, _)| !accounted[index]) {
            let name = listing.name(entry);
            let (origin, real, relative) = (folder.join(name), real.join(name), relative.join(name));
            let record = self.metadata.iter_mut().rev().find_map(|table| table.record(&origin.file));
            let owned = match entry.role {
                Role::Archive => shard.owns_archive(&relative),
                _ => shard.owns_file(&relative),
            };
            let found = match (entry.kind, entry.role) {
                _ if self.entered.contains(&real) => continue,
                (kind, _) if excluded[index] => {
                    self.excluded.extend(kind.is_folder().then_some(real));
                    Entry::Excluded(origin)
                }
                (Kind::Folder | Kind::LinkedFolder, _) => {
                    self.subfolder(&origin, entry.kind, &real, &relative)?;
                    continue;
                }
                (Kind::File, Role::Image) => {
                    let path = |index: u32| folder.file.join(listing.name(&listing.entries[index as usize]));
                    let sidecars =
                        sidecars.get(index).copied().unwrap_or_default().map(|index| index.map(path));
                    Entry::Image(Loose { origin, sidecars, record })
                }
                (Kind::File, Role::Archive) => Entry::Archive(origin),
                (Kind::File, _) | (Kind::Circular | Kind::Special, Role::Unnamed | Role::Other) => {
                    Entry::Unread(origin)
                }
                (Kind::Special, _) => Entry::Failed(origin.failure("not a regular file")),
                (Kind::Dangling | Kind::Circular, _) => {
                    Entry::Failed(origin.failure("a link that leads nowhere"))
                }
            };
            self.visit_if(owned, found)?;
        }

        let own_tables = self.metadata.drain(outer_tables..).zip(is_own_table).filter(|(_, is_own)| *is_own);
        self.unmatched_rows += own_tables.map(|(table, _)| table.unmatched()).sum::<u64>();
        Continue(())
    }

    /// Follows a link too, unless it leads back up or to somewhere that the walk reaches anyway.
    fn subfolder(&mut self, origin: &Origin, kind: Kind, path: &Path, relative: &Path) -> ControlFlow<()> {
        if kind == Kind::Folder {
            return self.folder(origin, path, relative);
        }
        match path.canonicalize() {
            Ok(real)
                if self.has_reached(&real) || path.starts_with(&real) || origin.file.starts_with(&real) =>
            {
                Continue(())
            }
            Ok(real) => {
                self.entered.insert(real.clone());
                self.folder(origin, &real, relative)
            }
            Err(error) => (self.visit)(Entry::Failed(origin.failure(error))),
        }
    }
}

/// Each entry's sidecars, and whether it is one itself.
fn pair(listing: &Listing, excluded: &[bool]) -> (Vec<Sidecars<u32>>, Vec<bool>) {
    let files = listing.entries.iter().zip(excluded).map(|(entry, &excluded)| {
        let takes_part = entry.kind == Kind::File && (!excluded || entry.role == Role::Image);
        (listing.name(entry).as_bytes(), if takes_part { entry.role } else { Role::Other })
    });
    let pairing = Pairing::new(files.clone());
    let of_image = |(name, role)| if role == Role::Image { pairing.sidecars(name, false) } else { [None; 3] };
    let sidecars: Vec<Sidecars<u32>> = files.map(of_image).collect();
    let mut is_sidecar = vec![false; excluded.len()];
    sidecars.iter().flatten().flatten().for_each(|&index| is_sidecar[index as usize] = true);
    (sidecars, is_sidecar)
}
