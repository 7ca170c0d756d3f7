//! One folder's entries, in the order of their names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

use super::content;
use super::name::{self, Role};
use crate::store_layout;

const MAX_MANIFEST_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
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

    pub fn is_folder(self) -> bool {
        matches!(self, Self::Folder | Self::LinkedFolder)
    }
}

/// Sorted by stem, then extension. The names share one buffer, as there may be millions.
pub(super) struct Listing {
    names: Vec<u8>,
    pub entries: Vec<Listed>,
}

pub(super) struct Listed {
    start: u32,
    length: u16,
    stem_length: u16,
    pub kind: Kind,
    pub role: Role,
}

impl Listing {
    pub fn read(folder: &Path) -> io::Result<Self> {
        let (mut listing, mut entries) = (Self { names: Vec::new(), entries: Vec::new() }, Vec::new());
        let mut is_store = false;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (name, kind) = (entry.file_name(), Kind::of(&entry)?);
            is_store |= name == store_layout::MANIFEST && kind == Kind::File && is_manifest(&entry.path());
            let name = name.as_bytes();
            let role = match Role::of(name) {
                Role::Unnamed if kind == Kind::File => content::role(&entry.path()).unwrap_or(Role::Other),
                role => role,
            };
            let start = listing.names.len().try_into().map_err(|_| io::Error::other("too many files"))?;
            let (length, stem_length) = (name.len() as u16, name::split(name).0.len() as u16);
            entries.push(Listed { start, length, stem_length, kind, role });
            listing.names.extend(name);
        }
        if is_store {
            entries.retain(|entry| !store_layout::ENTRIES.iter().any(|&name| listing.name(entry) == name));
        }
        entries
            .sort_unstable_by_key(|entry| listing.name(entry).as_bytes().split_at(entry.stem_length.into()));
        Ok(Self { entries, ..listing })
    }

    pub fn name(&self, entry: &Listed) -> &OsStr {
        OsStr::from_bytes(&self.names[entry.start as usize..][..entry.length.into()])
    }
}

fn is_manifest(path: &Path) -> bool {
    let is_small = path.metadata().is_ok_and(|file| file.len() <= MAX_MANIFEST_BYTES);
    is_small
        && fs::read_to_string(path).is_ok_and(|text| text.contains(&format!("{:?}", store_layout::FORMAT)))
}
