//! Walks folders in the order of their names, and pairs each image with its caption and JSON.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::ControlFlow::{self, Continue};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::name::{self, Role};
use super::{Exclusions, Failure, Inputs, MAX_SIDECAR_BYTES, Origin, Sample, Shard, read_limited, stamp};

/// What a walk comes across.
pub(crate) enum Entry {
    Image(Loose),
    /// A tar or a parquet file.
    Archive(Origin),
    Folder(Origin),
    /// A file, or a folder with all that is below it, that is there but was not looked at.
    Excluded(Origin),
    /// A file of a kind that we do not read.
    Unread(Origin),
    Failed(Failure),
}

/// An image that is a file of its own.
pub(crate) struct Loose {
    pub origin: Origin,
    caption: Option<PathBuf>,
    json: Option<PathBuf>,
}

impl Loose {
    /// The stamps of the image and its sidecars.
    pub fn stamp(&self) -> io::Result<String> {
        let files = [Some(&self.origin.file), self.caption.as_ref(), self.json.as_ref()];
        let stamps = files.into_iter().flatten().map(|file| Ok(stamp(&fs::metadata(file)?)));
        Ok(stamps.collect::<io::Result<Vec<_>>>()?.join(" "))
    }

    pub(super) fn bare(self) -> Sample {
        Sample { origin: self.origin, bytes: None, caption: None, json: None, stamp: String::new() }
    }

    /// Stamps each file before it is read, so that a change in between shows on the next run.
    pub(super) fn describe(self) -> Result<Sample, Failure> {
        let image = fs::metadata(&self.origin.given).map_err(|error| self.origin.failure(error))?;
        let mut stamps = vec![stamp(&image)];
        let mut read = |sidecar: &Path| {
            let contents = File::open(sidecar).and_then(|file| {
                let metadata = file.metadata()?;
                stamps.push(stamp(&metadata));
                read_limited(file, metadata.len(), MAX_SIDECAR_BYTES)
            });
            let name = sidecar.file_name().unwrap_or_default().display();
            contents.map_err(|error| self.origin.failure(format!("{name}: {error}")))
        };
        let caption = self.caption.as_deref().map(&mut read).transpose()?;
        let json = self.json.as_deref().map(&mut read).transpose()?;
        Ok(Sample { caption, json, stamp: stamps.join(" "), ..self.bare() })
    }
}

/// Files, and folders with all that is below them.
#[derive(Default)]
pub(crate) struct Trees(pub HashSet<PathBuf>);

impl Trees {
    pub fn cover(&self, path: &Path) -> bool {
        path.ancestors().any(|ancestor| self.0.contains(ancestor))
    }
}

/// A walk over any number of paths that meets no file twice.
pub(super) struct Walk<'a> {
    shard: Shard,
    exclusions: &'a Exclusions,
    visit: &'a mut dyn FnMut(Entry) -> ControlFlow<()>,
    /// The real paths of what was named or linked to. Nothing else can be reached in two ways.
    entered: Trees,
}

impl<'a> Walk<'a> {
    pub(super) fn new(inputs: &'a Inputs, visit: &'a mut dyn FnMut(Entry) -> ControlFlow<()>) -> Self {
        Self { shard: inputs.shard, exclusions: &inputs.exclusions, visit, entered: Trees::default() }
    }

    /// Visits a path that the user named.
    pub(super) fn path(&mut self, path: &Path) -> ControlFlow<()> {
        let origin = Origin { given: path.into(), file: absolute(path), member: None };
        let covered = self.entered.cover(&origin.file);
        let first_time = self.entered.0.insert(origin.file.clone());
        if path.is_dir() {
            return if covered { Continue(()) } else { self.folder(&origin, &origin.file, Path::new("")) };
        }
        let name = Path::new(path.file_name().unwrap_or_default());
        let bytes = name.as_os_str().as_bytes();
        if !first_time || (covered && path.is_file() && content_role(bytes, || path.into()).is_some()) {
            return Continue(());
        }
        let is_tar = Role::of(bytes) == Role::Tar || name::is_gzipped_tar(bytes);
        if is_tar && self.shard.owns_archive(name) {
            return (self.visit)(Entry::Archive(origin));
        }
        // What is missing and has no image's name may be a mistyped folder, which every shard would miss.
        let concerns_us = self.shard.owns_file(name) || (Role::of(bytes) != Role::Image && !path.exists());
        if is_tar || !concerns_us || is_sidecar(path) {
            return Continue(());
        }
        let beside = |extensions: [&str; 2]| {
            let mut candidates =
                extensions.into_iter().map(|extension| origin.file.with_extension(extension));
            candidates.find(|sidecar| *sidecar != origin.file && sidecar.is_file())
        };
        let (caption, json) = (beside(["txt", "TXT"]), beside(["json", "JSON"]));
        (self.visit)(Entry::Image(Loose { origin, caption, json }))
    }

    /// `real` is the folder's path with links resolved, and `relative` its path below the named one.
    fn folder(&mut self, folder: &Origin, real: &Path, relative: &Path) -> ControlFlow<()> {
        let listing = match Listing::read(&folder.file) {
            Ok(listing) => listing,
            Err(error) => return (self.visit)(Entry::Failed(folder.failure(error))),
        };
        (self.visit)(Entry::Folder(folder.clone()))?;
        for same_stem in listing.entries.chunk_by(|a, b| listing.split(a).0 == listing.split(b).0) {
            let sidecar = |role| {
                let files = same_stem.iter().filter(|entry| entry.kind == Kind::File);
                let name =
                    files.map(|entry| listing.name(entry)).find(|name| Role::of(name.as_bytes()) == role);
                name.map(|name| folder.file.join(name))
            };
            for entry in same_stem {
                let name = listing.name(entry);
                let role = match entry.kind {
                    Kind::File => content_role(name.as_bytes(), || folder.file.join(name)),
                    _ => Some(Role::of(name.as_bytes())),
                };
                let (origin, real, relative) = (folder.join(name), real.join(name), relative.join(name));
                let is_folder = matches!(entry.kind, Kind::Folder | Kind::LinkedFolder);
                let excluded = self.exclusions.cover(&origin, is_folder);
                let Some(role) = role.filter(|_| !excluded) else {
                    let is_sidecar = matches!(Role::of(name.as_bytes()), Role::Caption | Role::Json);
                    if self.shard.owns_file(&relative) && (excluded || !is_sidecar) {
                        (self.visit)(if excluded { Entry::Excluded(origin) } else { Entry::Unread(origin) })?;
                    }
                    continue;
                };
                let owned = if role == Role::Tar {
                    self.shard.owns_archive(&relative)
                } else {
                    self.shard.owns_file(&relative)
                };
                match (entry.kind, role) {
                    _ if self.entered.0.contains(&real) => {}
                    (Kind::Folder, _) => self.folder(&origin, &real, &relative)?,
                    (Kind::LinkedFolder, _) => self.linked_folder(&origin, &real, &relative)?,
                    _ if !owned => {}
                    (Kind::File, Role::Tar) => (self.visit)(Entry::Archive(origin))?,
                    (Kind::File, _) => {
                        let (caption, json) = (sidecar(Role::Caption), sidecar(Role::Json));
                        (self.visit)(Entry::Image(Loose { origin, caption, json }))?;
                    }
                    (Kind::Circular | Kind::Special, Role::Unnamed | Role::Other) => {}
                    (Kind::Special, _) => (self.visit)(Entry::Failed(origin.failure("not a regular file")))?,
                    (Kind::Dangling | Kind::Circular, _) => {
                        (self.visit)(Entry::Failed(origin.failure("a link that leads nowhere")))?;
                    }
                }
            }
        }
        Continue(())
    }

    /// Follows a link, unless it leads back up or to somewhere that the walk reaches anyway.
    fn linked_folder(&mut self, origin: &Origin, link: &Path, relative: &Path) -> ControlFlow<()> {
        match link.canonicalize() {
            Ok(real)
                if self.entered.cover(&real) || link.starts_with(&real) || origin.file.starts_with(&real) =>
            {
                Continue(())
            }
            Ok(real) => {
                self.entered.0.insert(real.clone());
                self.folder(origin, &real, relative)
            }
            Err(error) => (self.visit)(Entry::Failed(origin.failure(error))),
        }
    }
}

/// A folder's real path, or a file's name in its real folder: a link keeps its own name and sidecars.
pub(crate) fn absolute(path: &Path) -> PathBuf {
    let spelled = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let real = match (spelled.parent(), spelled.file_name()) {
        (Some(folder), Some(name)) if !path.is_dir() => folder.canonicalize().map(|folder| folder.join(name)),
        _ => spelled.canonicalize(),
    };
    real.unwrap_or(spelled)
}

/// The role of a file in a folder, if it is one that holds images.
fn content_role(name: &[u8], path: impl FnOnce() -> PathBuf) -> Option<Role> {
    match Role::of(name) {
        role @ (Role::Image | Role::Tar) => Some(role),
        Role::Unnamed => starts_like_an_image(&path()).then_some(Role::Image),
        _ => None,
    }
}

fn starts_like_an_image(path: &Path) -> bool {
    let mut start = [0; 16];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && image::guess_format(&start).is_ok_and(|format| format.reading_enabled())
}

/// `photos/*` names captions and JSON too, which are no failed images.
fn is_sidecar(path: &Path) -> bool {
    let spellings = |extension: &str| [extension.to_string(), extension.to_uppercase()];
    let mut images = name::IMAGE_EXTENSIONS.into_iter().flat_map(spellings);
    matches!(Role::of(path.as_os_str().as_bytes()), Role::Caption | Role::Json)
        && path.is_file()
        && images.any(|extension| path.with_extension(extension).is_file())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    File,
    Folder,
    LinkedFolder,
    /// A pipe, socket or device, which could block for ever.
    Special,
    /// A link to something that is not there, such as a disk that is not mounted.
    Dangling,
    /// A link that leads only to itself.
    Circular,
}

impl Kind {
    fn of(entry: &fs::DirEntry) -> io::Result<Self> {
        let direct = entry.file_type()?;
        let target = match direct.is_symlink().then(|| fs::metadata(entry.path())) {
            None => direct,
            Some(Ok(target)) => target.file_type(),
            Some(Err(error)) if error.raw_os_error() == Some(libc::ELOOP) => return Ok(Self::Circular),
            Some(Err(_)) => return Ok(Self::Dangling),
        };
        Ok(match (target.is_dir(), direct.is_symlink()) {
            (true, true) => Self::LinkedFolder,
            (true, false) => Self::Folder,
            _ if target.is_file() => Self::File,
            _ => Self::Special,
        })
    }
}

/// A folder's entries, sorted by stem. Their names share one buffer, as there may be millions.
struct Listing {
    names: Vec<u8>,
    entries: Vec<Listed>,
}

struct Listed {
    start: u32,
    length: u16,
    kind: Kind,
}

impl Listing {
    fn read(folder: &Path) -> io::Result<Self> {
        let (mut listing, mut entries) = (Self { names: Vec::new(), entries: Vec::new() }, Vec::new());
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            let start = listing.names.len().try_into().map_err(|_| io::Error::other("too many files"))?;
            entries.push(Listed { start, length: name.len() as u16, kind: Kind::of(&entry)? });
            listing.names.extend(name.as_bytes());
        }
        entries.sort_unstable_by_key(|entry| listing.split(entry));
        Ok(Self { entries, ..listing })
    }

    fn name(&self, entry: &Listed) -> &OsStr {
        OsStr::from_bytes(&self.names[entry.start as usize..][..entry.length.into()])
    }

    fn split(&self, entry: &Listed) -> (&[u8], &[u8]) {
        name::split(self.name(entry).as_bytes())
    }
}
