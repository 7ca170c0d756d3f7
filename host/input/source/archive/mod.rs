//! Files that hold many images: webdataset tars, plain or gzipped, and parquet data sets.
//!
//! A tar is first [scanned](scan) for its members' names and places, which are then [grouped](plan) into
//! samples, so their order does not matter. How the bytes are fetched depends on what the file allows:
//!
//! | File | Scan | Fetch |
//! | --- | --- | --- |
//! | plain tar | headers only | by offset, on any thread |
//! | gzipped tar | keeps the sidecars | images in a second pass |
//! | pipe | a window at a time, which it keeps | from the window |

mod cell;
mod lookup;
mod parquet;
mod plan;
mod repeats;
mod scan;
mod stream;
mod unpack;

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::ops::ControlFlow::{self, Continue};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use flate2::read::MultiGzDecoder;

pub(crate) use self::lookup::{read_member, read_members};
use self::parquet::DataSet;
use self::plan::Plan;
use self::stream::Bytes;
pub(super) use self::unpack::Packed;
use self::unpack::{Fetch, Unpacker};
use super::ahead::Pending;
use super::content::Content;
use super::left_out::LeftOut;
use super::name::{self, Role};
use super::{Exclusions, Failure, Origin, STANDARD_INPUT, Sample, stamp, too_large, with_inode};

const MAX_IMAGE_BYTES: u64 = 1 << 30;

/// What to take from an archive, and where it goes.
pub(super) struct Request<'a> {
    /// Whether captions and fields are needed.
    pub described: bool,
    pub caption_column: Option<&'a str>,
    pub exclusions: &'a Exclusions,
    /// Is asked once about each image, in order.
    pub wanted: &'a dyn Fn(&Origin) -> bool,
    pub emit: &'a mut dyn FnMut(Pending) -> ControlFlow<()>,
    pub left_out: &'a mut LeftOut,
}

impl Request<'_> {
    fn fail(&mut self, origin: &Origin, cause: impl ToString) -> ControlFlow<()> {
        (self.emit)(Pending::Done(Err(origin.failure(cause))))
    }
}

pub(super) struct Archive {
    origin: Origin,
    stamp: String,
    contents: Contents,
}

enum Contents {
    Planned(Plan, Fetch),
    /// A tar to read in one pass, and whether a second is possible.
    Streamed(Box<dyn Read + Send>, bool),
    Parquet(DataSet),
    /// A pipe that turned out to hold one image.
    Image(Box<dyn Read + Send>),
}

impl Archive {
    /// Does the slow work that can precede reading. `is_input` says whether another file is being read too.
    pub fn open(
        origin: Origin,
        described: bool,
        exclusions: &Exclusions,
        is_input: &dyn Fn(&Origin) -> bool,
    ) -> Result<Self, Failure> {
        match Self::contents(&origin, described, exclusions, is_input) {
            Ok((contents, stamp)) => Ok(Self { origin, stamp, contents }),
            Err(error) => Err(origin.failure(error)),
        }
    }

    fn contents(
        origin: &Origin,
        described: bool,
        exclusions: &Exclusions,
        is_input: &dyn Fn(&Origin) -> bool,
    ) -> io::Result<(Contents, String)> {
        // Standard input cannot be opened by name if it is a socket, as it is under ssh.
        let is_standard_input = origin.is_nameless() && origin.given == Path::new(STANDARD_INPUT);
        let mut file = match is_standard_input {
            true => io::stdin().as_fd().try_clone_to_owned()?.into(),
            false => File::open(&origin.given)?,
        };
        let metadata = file.metadata()?;
        let (content, start) = Content::read(&file)?;
        let name = origin.given.as_os_str().as_encoded_bytes();
        let is_gzipped = matches!(content, Content::GzippedTar | Content::Gzipped);
        let is_parquet = content == Content::Parquet
            || (content == Content::Unknown && name::has_extension(name, "parquet"));

        let contents = if !metadata.is_file() || origin.is_nameless() {
            let bytes = Cursor::new(start).chain(file);
            match content {
                _ if is_parquet => return Err(io::Error::other("parquet cannot be read from a pipe")),
                _ if is_gzipped => Contents::Streamed(Box::new(MultiGzDecoder::new(bytes)), false),
                Content::Image | Content::Unknown if Role::of(name) != Role::Archive => {
                    Contents::Image(Box::new(bytes))
                }
                _ => Contents::Streamed(Box::new(bytes), false),
            }
        } else if is_parquet {
            let twin = Origin {
                given: origin.given.with_extension("tar"),
                file: origin.file.with_extension("tar"),
                member: None,
            };
            let twin_keys = || (twin.file.is_file() && is_input(&twin)).then(|| keys(twin, exclusions));
            Contents::Parquet(DataSet::open(file, twin_keys).map_err(io::Error::other)?)
        } else {
            file.rewind()?;
            let file = Arc::new(file);
            let inflated = || Box::new(MultiGzDecoder::new(Arc::clone(&file)));
            match is_gzipped {
                // Without sidecars to look for, one pass nearly always does.
                true if !described => Contents::Streamed(inflated(), true),
                true => {
                    let plan = Plan::of_whole(Bytes::Sequential(inflated()), origin, exclusions);
                    (&*file).rewind()?;
                    Contents::Planned(plan, Fetch::in_order(inflated()))
                }
                false => {
                    let plan = Plan::of_whole(
                        Bytes::seekable(Arc::clone(&file), metadata.len()),
                        origin,
                        exclusions,
                    );
                    Contents::Planned(plan, Fetch::ByOffset(file))
                }
            }
        };
        Ok((
            contents,
            if origin.is_nameless() {
                super::stamp::UNCHANGING.into()
            } else {
                with_inode(stamp(&metadata), &metadata)
            },
        ))
    }

    /// Emits each wanted image, and last any damage to the archive.
    pub fn read(self, request: &mut Request) -> ControlFlow<()> {
        let Self { origin, stamp, contents } = self;
        let mut unpacker = Unpacker { tar: &origin, stamp: &stamp, request, far_links: None };
        match contents {
            Contents::Planned(plan, mut fetch) => unpacker.unpack(plan, &mut fetch),
            Contents::Streamed(bytes, can_reread) => {
                unpacker.far_links = can_reread.then(HashSet::new);
                unpacker.unpack_stream(bytes)?;
                let Some(links) = unpacker.far_links.filter(|links| !links.is_empty()) else {
                    return Continue(());
                };
                let is_link =
                    |origin: &Origin| origin.member.as_ref().is_some_and(|name| links.contains(name));
                read_only(origin, true, &is_link, &mut |found| match &found {
                    Err(failure) if !is_link(&failure.origin) => Continue(()),
                    _ => (request.emit)(Pending::Done(found)),
                })
            }
            Contents::Parquet(data_set) => data_set.read(&origin, &stamp, request),
            Contents::Image(pipe) => {
                let mut bytes = Vec::new();
                match pipe.take(MAX_IMAGE_BYTES + 1).read_to_end(&mut bytes) {
                    Err(error) => return request.fail(&origin, error),
                    Ok(length) if length as u64 > MAX_IMAGE_BYTES => {
                        return request.fail(&origin, too_large(MAX_IMAGE_BYTES));
                    }
                    Ok(_) => {}
                }
                let origin = origin.known_by(&bytes);
                if !(request.wanted)(&origin) {
                    return Continue(());
                }
                (request.emit)(Pending::Done(Ok(Sample {
                    origin,
                    bytes: Some(bytes),
                    caption: None,
                    json: None,
                    stamp,
                })))
            }
        }
    }
}

/// How many images a file holds. A gzipped tar is read through, but nothing is decoded.
pub(super) fn count_images(origin: Origin, exclusions: &Exclusions) -> u64 {
    match Archive::open(origin, true, exclusions, &|_| false).map(|archive| archive.contents) {
        Ok(Contents::Planned(plan, _)) => plan.images().count() as u64,
        Ok(Contents::Parquet(data_set)) => data_set.images(),
        _ => 0,
    }
}

/// The keys of the samples in a tar.
fn keys(tar: Origin, exclusions: &Exclusions) -> HashSet<Vec<u8>> {
    match Archive::open(tar, true, exclusions, &|_| false).map(|archive| archive.contents) {
        Ok(Contents::Planned(plan, _)) => plan.images().map(|name| name::key(name).into()).collect(),
        _ => HashSet::new(),
    }
}

/// Reads the `wanted` images of one archive on this thread, with no descriptions and no exclusions.
fn read_only(
    archive: Origin,
    scan_first: bool,
    wanted: &dyn Fn(&Origin) -> bool,
    each: &mut dyn FnMut(Result<Sample, Failure>) -> ControlFlow<()>,
) -> ControlFlow<()> {
    let exclusions = &Exclusions::none();
    match Archive::open(archive, scan_first, exclusions, &|_| false) {
        Err(failure) => each(Err(failure)),
        Ok(archive) => archive.read(&mut Request {
            described: false,
            caption_column: None,
            exclusions,
            wanted,
            emit: &mut |job| each(job.finish()),
            left_out: &mut LeftOut::default(),
        }),
    }
}
