//! Turns the plan of a tar into jobs.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::ControlFlow::{self, Continue};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::Request;
use super::plan::{Fate, Plan};
use super::scan::{Location, Members, Span, scan};
use super::stream::Bytes;
use crate::input::source::ahead::Pending;
use crate::input::source::name::Role;
use crate::input::source::sidecars::{self, Sidecars};
use crate::input::source::{Found, Origin, Sample, too_large};

const PIPE_BUFFER_BYTES: usize = 64 << 10;

/// A sample in a tar, whose bytes any thread can read.
pub(in crate::input::source) struct Packed {
    origin: Origin,
    stamp: String,
    image: Piece,
    sidecars: Sidecars<Piece>,
}

impl Packed {
    pub fn bytes(&self) -> u64 {
        let size = |piece: &Piece| match piece {
            Piece::Read(bytes) => bytes.len() as u64,
            Piece::InFile(_, span) => span.size,
        };
        self.sidecars.iter().flatten().chain([&self.image]).map(size).sum()
    }

    pub fn read(self) -> Found {
        let Self { origin, stamp, image, sidecars } = self;
        let [caption, json, label] = sidecars.map(|piece| piece.map(Piece::read).transpose());
        let parts = || io::Result::Ok((image.read()?, sidecars::combine([caption?, json?, label?])));
        match parts() {
            Ok((image, (caption, json))) => Ok(Sample { origin, bytes: Some(image), caption, json, stamp }),
            Err(error) => Err(origin.failure(error)),
        }
    }
}

enum Piece {
    Read(Vec<u8>),
    InFile(Arc<File>, Span),
}

impl Piece {
    fn read(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Read(bytes) => Ok(bytes),
            Self::InFile(file, Span { offset, size }) => {
                let mut bytes = vec![0; size as usize];
                file.read_exact_at(&mut bytes, offset).map(|()| bytes)
            }
        }
    }
}

/// How to get at the bytes that a scan did not keep.
pub(super) enum Fetch {
    ByOffset(Arc<File>),
    /// By ascending offsets only. Links to a member come right after it, so the `last` one is at hand.
    InOrder {
        tar: Box<dyn Read + Send>,
        last: (Span, Vec<u8>),
    },
    Never,
}

impl Fetch {
    pub fn in_order(tar: Box<dyn Read + Send>) -> Self {
        Self::InOrder { tar, last: (Span { offset: 0, size: 0 }, Vec::new()) }
    }

    fn piece(&mut self, members: &mut Members, index: usize) -> io::Result<Piece> {
        let member = &members.list[index];
        let out_of_reach =
            || io::Error::other("a link to a file that is not in the tar, or too far back in a pipe");
        match (&member.location, self) {
            (Location::InTar(span) | Location::Kept(span), _) if span.size > member.size_limit() => {
                Err(too_large(member.size_limit()))
            }
            (&Location::Kept(span), _) => members.read_kept(span).map(Piece::Read),
            (&Location::InTar(span), Self::ByOffset(file)) => Ok(Piece::InFile(Arc::clone(file), span)),
            (&Location::InTar(span), Self::InOrder { tar, last }) if member.role == Role::Image => {
                if span != last.0 {
                    let ahead =
                        span.offset.checked_sub(last.0.offset + last.0.size).ok_or_else(out_of_reach)?;
                    let mut bytes = vec![0; span.size as usize];
                    // After an error the position is unknown, so nothing more may be read.
                    last.0 = Span { offset: u64::MAX, size: 0 };
                    io::copy(&mut tar.take(ahead), &mut io::sink())?;
                    tar.read_exact(&mut bytes)?;
                    *last = (span, bytes);
                }
                Ok(Piece::Read(last.1.clone()))
            }
            (Location::CutOff, _) => Err(io::Error::other("the tar is cut off")),
            _ => Err(out_of_reach()),
        }
    }
}

pub(super) struct Unpacker<'a, 'b> {
    pub tar: &'a Origin,
    pub stamp: &'a str,
    pub request: &'a mut Request<'b>,
    /// Takes the links that lead out of their window, if a second pass can follow them.
    pub far_links: Option<HashSet<PathBuf>>,
}

impl Unpacker<'_, '_> {
    pub fn unpack_stream(&mut self, bytes: Box<dyn Read + Send>) -> ControlFlow<()> {
        let mut earlier = HashSet::new();
        let mut unpack = |window: Members| {
            let plan = Plan::new(window, &earlier, self.tar, self.request.exclusions);
            earlier.extend(plan.members.list.iter().map(|member| member.name.clone()));
            self.unpack(plan, &mut Fetch::Never)
        };
        let bytes = Bytes::Sequential(Box::new(BufReader::with_capacity(PIPE_BUFFER_BYTES, bytes)));
        let rest = scan(bytes, Some(&mut unpack))?;
        unpack(rest)
    }

    pub fn unpack(&mut self, Plan { mut members, fates }: Plan, fetch: &mut Fetch) -> ControlFlow<()> {
        let mut order: Vec<usize> = (0..fates.len()).collect();
        if let Fetch::InOrder { .. } = fetch {
            order.sort_by_key(|&index| match (fates[index], &members.list[index].location) {
                (Fate::Image(_), Location::InTar(span)) => span.offset,
                _ => u64::MAX,
            });
        }
        for index in order {
            let name = &members.list[index].name;
            let origin = || Origin { member: Some(OsStr::from_bytes(name).into()), ..self.tar.clone() };
            match fates[index] {
                Fate::Image(sidecars) => self.sample(origin(), &mut members, fetch, index, Some(sidecars))?,
                Fate::Incomplete => self.sample(origin(), &mut members, fetch, index, None)?,
                Fate::Repeat => self.request.fail(&origin(), "an earlier member has the same name")?,
                Fate::Excluded => self.request.left_out.excluded += 1,
                Fate::Unread => self.request.left_out.pass_over(name),
                Fate::Accounted => {}
            }
        }
        members.damage.map_or(Continue(()), |damage| self.request.fail(self.tar, damage))
    }

    /// `sidecars` is `None` if some were lost.
    fn sample(
        &mut self,
        mut origin: Origin,
        members: &mut Members,
        fetch: &mut Fetch,
        image: usize,
        sidecars: Option<Sidecars<u32>>,
    ) -> ControlFlow<()> {
        if origin.is_nameless()
            && let Ok(Piece::Read(bytes)) = fetch.piece(members, image)
        {
            origin = origin.known_by(&bytes);
        }
        if !(self.request.wanted)(&origin) {
            return Continue(());
        }
        if let Some(far_links) = &mut self.far_links
            && !matches!(members.list[image].location, Location::Kept(_))
        {
            far_links.extend(origin.member);
            return Continue(());
        }
        let Some(sidecars) = (if self.request.described { sidecars } else { Some([None; 3]) }) else {
            return self.request.fail(&origin, "the tar breaks off before this image's caption or JSON");
        };

        let image = fetch.piece(members, image).map_err(|error| error.to_string());
        let mut sidecar = |index: u32| {
            let piece = fetch.piece(members, index as usize);
            piece.map_err(|error| {
                format!("{}: {error}", String::from_utf8_lossy(&members.list[index as usize].name))
            })
        };
        let [caption, json, label] = sidecars.map(|index| index.map(&mut sidecar).transpose());
        let pieces = || Ok::<_, String>((image?, [caption?, json?, label?]));
        match pieces() {
            Ok((image, sidecars)) => (self.request.emit)(Pending::Packed(Packed {
                origin,
                stamp: self.stamp.into(),
                image,
                sidecars,
            })),
            Err(cause) => self.request.fail(&origin, cause),
        }
    }
}
