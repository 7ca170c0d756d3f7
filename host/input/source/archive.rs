//! Streams webdataset tars: members that share a stem are one sample.

use std::cell::{Cell, LazyCell};
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::ControlFlow::{self, Break, Continue};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use flate2::read::MultiGzDecoder;

use super::name::{self, Role};
use super::{Found, MAX_SIDECAR_BYTES, Origin, Sample, read_limited, stamp};

const MAX_IMAGE_BYTES: u64 = 1 << 30;
/// Holds a sample's small members and headers; an image is read past it.
const BUFFER_BYTES: usize = 16 << 10;

/// Emits each `wanted` image, with its sidecars if `described`, and last any damage to the tar.
pub(super) fn read(
    tar: &Origin,
    described: bool,
    wanted: &dyn Fn(&Origin) -> bool,
    emit: &mut dyn FnMut(Found) -> ControlFlow<()>,
) -> ControlFlow<()> {
    let metadata = match fs::metadata(&tar.given) {
        Ok(metadata) => metadata,
        Err(error) => return emit(Err(tar.failure(error))),
    };
    let stamp = stamp(&metadata);
    let inside = |name: &[u8]| Origin { member: Some(OsStr::from_bytes(name).into()), ..tar.clone() };
    // A pipe cannot be read twice.
    let strays = LazyCell::new(|| if described && metadata.is_file() { strays(tar) } else { HashMap::new() });
    let mut names = HashSet::new();
    let mut take = |name: &[u8]| match names.insert(Box::<[u8]>::from(name)) {
        true => Ok(wanted(&inside(name))),
        false => Err("an earlier member has the same name"),
    };
    let outcome = scan(&tar.given, &mut take, &mut |group| {
        group.images.into_iter().try_for_each(|(name, bytes)| {
            let origin = inside(&name);
            let sidecar = |which: usize| {
                let elsewhere = |stem| strays.get(stem).and_then(|found: &Sidecars| found[which].clone());
                let own = group.sidecars[which].clone();
                let found =
                    own.or_else(|| elsewhere(&group.stem[..])).or_else(|| elsewhere(name::key(&name)));
                found.filter(|_| described).transpose()
            };
            let sample = || -> Result<_, String> {
                if described && group.cut_short {
                    return Err("the tar breaks off before this image's caption or JSON".into());
                }
                let (bytes, caption, json) = (Some(bytes?), sidecar(CAPTION)?, sidecar(JSON)?);
                Ok(Sample { origin: origin.clone(), bytes, caption, json, stamp: stamp.clone() })
            };
            emit(sample().map_err(|cause| origin.failure(cause)))
        })
    });
    outcome.unwrap_or_else(|error| emit(Err(tar.failure(error))))
}

pub(super) fn count_images(tar: &Origin) -> u64 {
    let mut count = 0;
    let mut take = |_: &[u8]| {
        count += 1;
        Ok(false)
    };
    let _ = scan(&tar.given, &mut take, &mut |_| Continue(()));
    count
}

/// Hands `each` the bytes of each of `members` of an archive, or why there are none, with its index
/// in `members`. They come in the archive's order, from one pass over it.
pub(crate) fn read_members(archive: &Path, members: &[&Path], mut each: impl FnMut(usize, Contents)) {
    let mut sought = HashMap::<&[u8], Vec<usize>>::new();
    for (index, member) in members.iter().enumerate() {
        sought.entry(member.as_os_str().as_bytes()).or_default().push(index);
    }
    let names: HashSet<&[u8]> = sought.keys().copied().collect();
    let outcome = scan(archive, &mut |name| Ok(names.contains(name)), &mut |group| {
        for (name, bytes) in group.images {
            sought.remove(&name[..]).into_iter().flatten().for_each(|index| each(index, bytes.clone()));
        }
        if sought.is_empty() { Break(()) } else { Continue(()) }
    });
    for index in sought.into_values().flatten() {
        let missing = |_: &_| format!("holds no {}", members[index].display());
        each(index, Err(outcome.as_ref().map_or_else(ToString::to_string, missing)));
    }
}

/// The bytes of one image in an archive.
pub(crate) fn read_member(archive: &Path, member: &Path) -> Contents {
    let mut found = Ok(Vec::new());
    read_members(archive, &[member], |_, bytes| found = bytes);
    found
}

/// The sidecars that are not next to their image, by stem. webdataset's own tars have none, but
/// `tar cf` packs a folder in any order.
fn strays(tar: &Origin) -> HashMap<Vec<u8>, Sidecars> {
    let mut strays = HashMap::<_, Sidecars>::new();
    // The pass that reads the images reports any damage.
    let _ = scan(&tar.given, &mut |_| Ok(false), &mut |group| {
        if !group.has_image {
            for (known, found) in strays.entry(group.stem).or_default().iter_mut().zip(group.sidecars) {
                *known = known.take().or(found);
            }
        }
        Continue(())
    });
    strays
}

/// A member's bytes, or why it was not read.
type Contents = Result<Vec<u8>, String>;
type Sidecars = [Option<Contents>; 2];
const CAPTION: usize = 0;
const JSON: usize = 1;

/// Neighbouring members with one stem.
#[derive(Default)]
struct Group {
    stem: Vec<u8>,
    has_image: bool,
    /// The images that were asked for, by name.
    images: Vec<(Vec<u8>, Contents)>,
    sidecars: Sidecars,
    /// The tar is damaged where a sidecar should be. Stored now, the image would lack it for good.
    cut_short: bool,
}

/// Whether to read an image, or why to refuse it.
type Take<'a> = &'a mut dyn FnMut(&[u8]) -> Result<bool, &'static str>;

/// Emits the groups of a tar, up to its end or its first damage.
fn scan(
    path: &Path,
    take: Take,
    emit: &mut dyn FnMut(Group) -> ControlFlow<()>,
) -> io::Result<ControlFlow<()>> {
    let ran_out = Cell::new(false);
    let mut archive = tar::Archive::new(Stream::open(path, &ran_out)?);
    let mut group = Group::default();
    let mut expected = [false; 2];
    let mut read_members = || -> io::Result<_> {
        for member in archive.entries_with_seek()? {
            let mut member = member?;
            let name = member.path_bytes();
            let name = name.strip_prefix(b"./").unwrap_or(&name).to_vec();
            let (role, kind) = (Role::of(&name), member.header().entry_type());
            if !matches!(role, Role::Image | Role::Caption | Role::Json) || kind.is_dir() {
                continue;
            }
            let stem = name::split(&name).0;
            if stem != group.stem {
                expected = group.sidecars.each_ref().map(Option::is_some);
                let next = Group { stem: stem.into(), ..Group::default() };
                if emit(std::mem::replace(&mut group, next)).is_break() {
                    return Ok(Break(()));
                }
            }
            if role == Role::Image {
                group.has_image = true;
                match take(&name) {
                    Ok(true) => group.images.push((name, contents(&mut member, MAX_IMAGE_BYTES)?)),
                    Ok(false) => {}
                    Err(cause) => group.images.push((name, Err(cause.into()))),
                }
            } else {
                let which = if role == Role::Caption { CAPTION } else { JSON };
                expected[which] = true;
                let sidecar = contents(&mut member, MAX_SIDECAR_BYTES)?;
                group.sidecars[which] =
                    Some(sidecar.map_err(|cause| format!("{}: {cause}", String::from_utf8_lossy(&name))));
            }
        }
        Ok(Continue(()))
    };
    // A whole tar ends with a block of zeros, so reading it never meets the end of the file.
    let damage = match read_members() {
        Ok(Break(())) => return Ok(Break(())),
        _ if ran_out.get() => Some(io::Error::other("the tar is cut off")),
        Err(error) if error.raw_os_error().is_some() => Some(error),
        Err(_) => Some(io::Error::other("not a tar, or a damaged one")),
        Ok(Continue(())) => None,
    };
    group.cut_short = damage.is_some()
        && expected.iter().zip(&group.sidecars).any(|(&usual, found)| usual && found.is_none());
    match (emit(group), damage) {
        (Continue(()), Some(damage)) => Err(damage),
        (flow, _) => Ok(flow),
    }
}

/// The outer error is damage to the tar; the inner one concerns this member alone.
fn contents(member: &mut tar::Entry<impl Read>, limit: u64) -> io::Result<Contents> {
    let (kind, size) = (member.header().entry_type(), member.size());
    if kind.is_symlink() || kind.is_hard_link() {
        return Ok(Err("a link, which a streamed tar cannot follow".into()));
    }
    match read_limited(member, size, limit) {
        Ok(bytes) if (bytes.len() as u64) < size => Err(io::ErrorKind::UnexpectedEof.into()),
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Ok(Err(error.to_string())),
        other => other.map(Ok),
    }
}

/// A tar's bytes, which only ever seeks forward.
struct Stream<'a> {
    bytes: Bytes,
    position: u64,
    ran_out: &'a Cell<bool>,
}

enum Bytes {
    Seekable(BufReader<File>),
    Sequential(Box<dyn Read>),
}

impl<'a> Stream<'a> {
    fn open(path: &Path, ran_out: &'a Cell<bool>) -> io::Result<Self> {
        let file = File::open(path)?;
        let bytes = if name::is_gzipped_tar(path.as_os_str().as_bytes()) {
            Bytes::Sequential(Box::new(MultiGzDecoder::new(file)))
        } else if file.metadata()?.is_file() {
            Bytes::Seekable(BufReader::with_capacity(BUFFER_BYTES, file))
        } else {
            Bytes::Sequential(Box::new(BufReader::with_capacity(BUFFER_BYTES, file)))
        };
        Ok(Self { bytes, position: 0, ran_out })
    }
}

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = match &mut self.bytes {
            Bytes::Seekable(file) => file.read(buffer),
            Bytes::Sequential(stream) => stream.read(buffer),
        };
        match &read {
            Ok(0) if !buffer.is_empty() => self.ran_out.set(true),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => self.ran_out.set(true),
            Ok(count) => self.position += *count as u64,
            Err(_) => {}
        }
        read
    }
}

impl Seek for Stream<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Current(ahead @ 0..) = to else { return Err(io::ErrorKind::Unsupported.into()) };
        let target = self.position + ahead as u64;
        match &mut self.bytes {
            Bytes::Seekable(file) => file.seek_relative(ahead)?,
            Bytes::Sequential(_) => _ = io::copy(&mut self.take(ahead as u64), &mut io::sink())?,
        }
        self.position = target;
        Ok(target)
    }
}
