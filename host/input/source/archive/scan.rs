//! One pass over a tar, which notes each member's name and where its bytes are.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::ControlFlow::{self, Break, Continue};

use tempfile::SpooledTempFile;

use super::MAX_IMAGE_BYTES;
use super::stream::{Bytes, Progress, Stream};
use crate::input::source::name::{self, Role};
use crate::input::source::sidecars::MAX_SIDECAR_BYTES;

/// A window ends between two samples once it is this large, and at any image once it is four times that.
const WINDOW_BYTES: u64 = 16 << 20;
/// What a member costs in a window beside its content.
const HEADER_BYTES: u64 = 512;
/// A whole tar's sidecars go to a temporary file once they outgrow this.
const SIDECARS_IN_MEMORY: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    pub offset: u64,
    pub size: u64,
}

/// Where a member's bytes are.
#[derive(Clone, Debug)]
pub(super) enum Location {
    InTar(Span),
    /// In [`Members::kept`].
    Kept(Span),
    /// Wherever those of the last earlier member of this name are.
    HardLink(Vec<u8>),
    /// Wherever those of the member of this name are.
    SymbolicLink(Vec<u8>),
    /// The tar ends before they do.
    CutOff,
}

pub(super) struct Member {
    pub name: Vec<u8>,
    pub role: Role,
    pub location: Location,
}

impl Member {
    pub fn size_limit(&self) -> u64 {
        if self.role == Role::Image { MAX_IMAGE_BYTES } else { MAX_SIDECAR_BYTES }
    }
}

/// The files in a tar, or in a window of one.
pub(super) struct Members {
    pub list: Vec<Member>,
    /// Copies of the bytes that could not be fetched later.
    kept: SpooledTempFile,
    kept_bytes: u64,
    /// Why the tar cannot be read any further.
    pub damage: Option<String>,
}

impl Members {
    fn new(windowed: bool) -> Self {
        let kept = SpooledTempFile::new(if windowed { usize::MAX } else { SIDECARS_IN_MEMORY });
        Self { list: Vec::new(), kept, kept_bytes: 0, damage: None }
    }

    pub fn read_kept(&mut self, Span { offset, size }: Span) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; size as usize];
        self.kept.seek(SeekFrom::Start(offset))?;
        self.kept.read_exact(&mut bytes).map(|()| bytes)
    }

    fn keep(&mut self, content: &mut impl Read) -> io::Result<Location> {
        let span = Span { offset: self.kept_bytes, size: io::copy(content, &mut self.kept)? };
        self.kept_bytes += span.size;
        Ok(Location::Kept(span))
    }

    fn is_full_before(&self, next: &Member) -> bool {
        let bytes = self.kept_bytes + HEADER_BYTES * self.list.len() as u64;
        let starts_sample =
            self.list.last().is_some_and(|last| name::key(&last.name) != name::key(&next.name));
        bytes >= WINDOW_BYTES && (starts_sample || (next.role == Role::Image && bytes >= 4 * WINDOW_BYTES))
    }
}

/// Takes each full window of a tar that can be read only once.
pub(super) type OnWindow<'a> = &'a mut dyn FnMut(Members) -> ControlFlow<()>;

/// The members up to the tar's end or its first damage, but for those that went to `on_window`.
pub(super) fn scan(bytes: Bytes, mut on_window: Option<OnWindow>) -> ControlFlow<(), Members> {
    let (is_seekable, windowed) = (matches!(bytes, Bytes::Seekable(..)), on_window.is_some());
    let progress = Progress::default();
    let mut tar = tar::Archive::new(Stream { bytes, progress: &progress });
    // `cat *.tar` leaves end marks in the middle.
    tar.set_ignore_zeros(true);
    let (mut members, mut last_end) = (Members::new(windowed), 0);

    let mut read_members = || -> io::Result<_> {
        for entry in tar.entries_with_seek()? {
            let mut entry = entry?;
            let Some(member) = describe(&entry) else { continue };
            if let Some(on_window) = &mut on_window
                && members.is_full_before(&member)
                && on_window(std::mem::replace(&mut members, Members::new(windowed))).is_break()
            {
                return Ok(Break(()));
            }
            let is_sparse = entry.header().entry_type().is_gnu_sparse();
            let must_keep = match member.role {
                _ if !matches!(member.location, Location::InTar(_)) || entry.size() > member.size_limit() => {
                    false
                }
                Role::Image => windowed || is_sparse,
                Role::Sidecar(_) => !is_seekable || is_sparse,
                _ => false,
            };
            let stored = if is_sparse { entry.header().entry_size()? } else { entry.size() };
            last_end = progress.position.get().saturating_add(stored);
            members.list.push(member);
            if must_keep {
                let kept = members.keep(&mut entry);
                progress.zeros.set(0);
                let last = members.list.last_mut().expect("it was just pushed");
                last.location = Location::CutOff;
                last.location = kept?;
            }
        }
        Ok(Continue(()))
    };
    let outcome = match read_members() {
        Ok(Break(())) => return Break(()),
        outcome => outcome.map(drop),
    };
    members.damage = progress.damage(outcome);
    let is_cut = last_end > progress.position.get() || progress.ends_unwritten();
    if let Some(last) = members.list.last_mut().filter(|_| is_cut) {
        last.location = Location::CutOff;
    }
    Continue(members)
}

/// `None` for what is no file.
fn describe(entry: &tar::Entry<impl Read>) -> Option<Member> {
    let without_dot = |path: &[u8]| path.strip_prefix(b"./").unwrap_or(path).to_vec();
    let (kind, name) = (entry.header().entry_type(), without_dot(&entry.path_bytes()));
    if kind.is_dir() || kind.is_pax_global_extensions() || name.ends_with(b"/") {
        return None;
    }
    let target = || entry.link_name_bytes().unwrap_or_default();
    let location = if kind.is_hard_link() {
        Location::HardLink(without_dot(&target()))
    } else if kind.is_symlink() && target().starts_with(b"/") {
        Location::SymbolicLink(target().into())
    } else if kind.is_symlink() {
        Location::SymbolicLink(name::normalize(&[name::split_folder(&name).0, &target()].concat()))
    } else {
        Location::InTar(Span { offset: entry.raw_file_position(), size: entry.size() })
    };
    Some(Member { role: Role::of(&name), name, location })
}
