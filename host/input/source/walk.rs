//! Walks the paths of a command line and the folders below them, and says what each file is.

use std::collections::HashSet;
use std::ops::ControlFlow::{self, Continue};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::listing::{Kind, Listed, Listing};
use super::loose::Loose;
use super::metadata::{self, Metadata, is_metadata};
use super::name::{self, Role};
use super::sidecars::{Pairing, Sidecar, Sidecars};
use super::{Failure, Inputs, Origin, absolute, content, named};

/// What a walk comes across. Sidecars and metadata come as parts of their images.
pub(crate) enum Entry {
    Image(Loose),
    /// A tar, a parquet file or a pipe.
    Archive(Origin),
    Folder(Origin),
    /// A file, or a folder with all that is below it, that is there but was not looked at.
    Excluded(Origin),
    /// A file of a kind that we do not read.
    Unread(Origin),
    Failed(Failure),
}

/// Files, and folders with all that is below them.
#[derive(Default)]
pub(crate) struct Trees(pub HashSet<PathBuf>);

impl Trees {
    pub fn cover(&self, path: &Path) -> bool {
        path.ancestors().any(|ancestor| self.0.contains(ancestor))
    }
}

/// A folder's metadata, or why some of it cannot be read.
type Tables = Result<Vec<Metadata>, String>;

/// A walk over any number of paths that meets no file twice.
pub(super) struct Walk<'a> {
    inputs: &'a Inputs,
    /// Whether to read the folders' metadata.
    described: bool,
    visit: &'a mut dyn FnMut(Entry) -> ControlFlow<()>,
    /// The real paths of what was named or linked to. Nothing else can be reached in two ways.
    entered: HashSet<PathBuf>,
    /// The real paths of the folders that were excluded, and may yet be named.
    excluded: HashSet<PathBuf>,
    /// The metadata of the folders that the walk is in, outermost first.
    metadata: Vec<Metadata>,
    /// The folder of the last path that was named, with its metadata.
    beside_named: (PathBuf, Tables),
    /// The folders whose metadata was named along with something else in them, as `data/*` does.
    named_tables: HashSet<PathBuf>,
    /// The rows of metadata for which the walk met no image.
    pub unmatched_rows: u64,
}

impl<'a> Walk<'a> {
    pub fn new(
        inputs: &'a Inputs,
        described: bool,
        visit: &'a mut dyn FnMut(Entry) -> ControlFlow<()>,
    ) -> Self {
        let (entered, excluded, metadata) = Default::default();
        let beside_named = (PathBuf::new(), Ok(Vec::new()));
        // Only a walk that reads metadata takes all the paths, so the others must not look at them all.
        let named_tables = if described { named::folders_with_tables(&inputs.paths) } else { HashSet::new() };
        Self {
            inputs,
            described,
            visit,
            entered,
            excluded,
            metadata,
            beside_named,
            named_tables,
            unmatched_rows: 0,
        }
    }

    /// Visits a path that the user named.
    pub fn path(&mut self, path: &Path) -> ControlFlow<()> {
        let origin = Origin { given: path.into(), file: absolute(path), member: None };
        let (shard, name) = (self.inputs.shard, Path::new(path.file_name().unwrap_or_default()));
        if origin.is_nameless() {
            let refusal = origin.failure("a pipe with no name cannot be dealt to a shard: use named pipes");
            return (self.visit)(if shard.is_whole() {
                Entry::Archive(origin)
            } else {
                Entry::Failed(refusal)
            });
        }
        let reached = self.has_reached(&origin.file);
        if !self.entered.insert(origin.file.clone()) {
            return Continue(());
        }
        let kind = path.metadata().ok();
        if kind.is_some() && self.inputs.exclusions.cover_named(&origin) {
            return if reached {
                Continue(())
            } else {
                self.visit_if(shard.owns_file(name), Entry::Excluded(origin))
            };
        }
        if path.is_dir() {
            return if reached { Continue(()) } else { self.named_folder(origin) };
        }

        let bytes = name.as_os_str().as_bytes();
        let is_raw_or_video = kind.is_some() && name::is_raw_or_video(bytes);
        let by_name = Role::of(bytes);
        let role = match &kind {
            _ if matches!(by_name, Role::Image | Role::Archive) || is_raw_or_video => by_name,
            Some(kind) if kind.is_file() => content::role(path).unwrap_or(Role::Other),
            // Only its reader may look into a pipe.
            Some(_) => Role::Archive,
            None => Role::Other,
        };
        let is_found_in_folders = matches!(role, Role::Image | Role::Archive) && by_name != Role::Other;
        if reached && path.is_file() && (is_found_in_folders || is_raw_or_video) {
            return Continue(());
        }
        match role {
            Role::Archive => self.visit_if(shard.owns_named_archive(path), Entry::Archive(origin)),
            // What is missing and has no image's name may be a mistyped folder, which every shard would miss.
            _ if !shard.owns_file(name) && (kind.is_some() || role == Role::Image) => Continue(()),
            _ if is_raw_or_video => (self.visit)(Entry::Unread(origin)),
            _ if kind.is_none() => self.named_image(origin),
            _ if is_metadata(bytes) && self.described && !reached && !self.is_beside_named_table(&origin) => {
                (self.visit)(Entry::Unread(origin))
            }
            _ if is_metadata(bytes) || named::is_sidecar(path) => Continue(()),
            Role::Other if named::is_companion(path) => self.visit_if(!reached, Entry::Unread(origin)),
            _ => self.named_image(origin),
        }
    }

    /// Listing a folder for each file would take too long, so only sidecars of the same stem are found.
    fn named_image(&mut self, origin: Origin) -> ControlFlow<()> {
        let mut image = Loose { origin, sidecars: Sidecars::default(), record: None };
        if self.described {
            let file = &image.origin.file;
            image.sidecars = Sidecar::ALL.map(|sidecar| named::with_extension(file, sidecar.extension()));
            match self.tables_beside(&image.origin)? {
                Ok(tables) => image.record = tables.iter_mut().rev().find_map(|table| table.record(file)),
                Err(cause) => {
                    let failure = image.origin.failure(cause);
                    return (self.visit)(Entry::Failed(failure));
                }
            }
        }
        (self.visit)(Entry::Image(image))
    }

    fn named_folder(&mut self, origin: Origin) -> ControlFlow<()> {
        if !self.is_beside_named_table(&origin) {
            return self.folder(&origin, &origin.file, Path::new(""));
        }
        self.metadata = match self.tables_beside(&origin)? {
            Ok(tables) => std::mem::take(tables),
            Err(cause) => {
                let failure = origin.failure(cause);
                return (self.visit)(Entry::Failed(failure));
            }
        };
        self.folder(&origin, &origin.file, Path::new(""))?;
        self.beside_named.1 = Ok(std::mem::take(&mut self.metadata));
        Continue(())
    }

    fn is_beside_named_table(&self, origin: &Origin) -> bool {
        origin.file.parent().is_some_and(|folder| self.named_tables.contains(folder))
    }

    /// The metadata of the folder that a named path is in.
    fn tables_beside(&mut self, Origin { given, file, .. }: &Origin) -> ControlFlow<(), &mut Tables> {
        let folder = file.parent().unwrap_or(file);
        if self.beside_named.0 != folder {
            let mut tables = Vec::new();
            for name in metadata::FILE_NAMES {
                let table =
                    Origin { given: given.with_file_name(name), file: folder.join(name), member: None };
                if table.file.is_file() && !self.inputs.exclusions.cover_named(&table) {
                    tables.extend(self.read_metadata(table, true)?.transpose());
                }
            }
            self.beside_named = (folder.into(), tables.into_iter().collect());
        }
        Continue(&mut self.beside_named.1)
    }

    /// `real` is the folder's path with links resolved, and `relative` its path below the named one.
    fn folder(&mut self, folder: &Origin, real: &Path, relative: &Path) -> ControlFlow<()> {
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

    /// Every shard needs the rows, but one is enough to `report` on the file.
    fn read_metadata(
        &mut self,
        origin: Origin,
        report: bool,
    ) -> ControlFlow<(), Result<Option<Metadata>, String>> {
        if !self.described {
            return Continue(Ok(None));
        }
        let (table, remark) = match Metadata::read(&origin.file, self.inputs.caption_column.as_deref()) {
            Ok(Some(table)) => {
                let fault = table.fault().map(|fault| Entry::Failed(origin.failure(fault)));
                (Some(table), fault)
            }
            Ok(None) => (None, Some(Entry::Unread(origin))),
            Err(cause) => {
                let name = origin.file.file_name().unwrap_or_default().display();
                return Continue(Err(format!("left out until {name} can be read, or is excluded: {cause}")));
            }
        };
        remark.map_or(Continue(()), |remark| self.visit_if(report, remark))?;
        Continue(Ok(table))
    }

    fn visit_if(&mut self, owned: bool, entry: Entry) -> ControlFlow<()> {
        if owned { (self.visit)(entry) } else { Continue(()) }
    }

    /// Whether `real` lies in a folder that was entered, with no excluded one in between.
    fn has_reached(&self, real: &Path) -> bool {
        let nearest = real.ancestors().find(|up| self.entered.contains(*up) || self.excluded.contains(*up));
        nearest.is_some_and(|up| self.entered.contains(up))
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
