//! Where images come from: files, folders and webdataset tars, in an order that never varies.
//!
//! One thread walks the paths and reads ahead through a short queue, so a slow disk overlaps with
//! decoding and a large collection costs no more memory than a small one.

mod archive;
mod exclude;
mod folder;
mod left_out;
mod name;
mod pattern;
mod shard;

use std::fs;
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread;

use rayon::prelude::*;

#[allow(unused_imports)]
pub(crate) use archive::{read_member, read_members};
pub use exclude::Exclusions;
pub(crate) use folder::{Entry, Trees, absolute};
use folder::{Loose, Walk};
use left_out::LeftOut;
pub use shard::{Shard, ShareRule};

use crate::{Error, Result};

/// A batch is handed over once it holds this many samples, or this many bytes from tars.
const BATCH_SAMPLES: usize = 256;
const BATCH_BYTES: usize = 8 << 20;
const BATCHES_AHEAD: usize = 2;
/// One thread cannot open small files as fast as a GPU embeds their images.
const SIDECAR_THREADS: usize = 4;
/// No caption or JSON record is this long, and a part of a store holds thousands in memory.
const MAX_SIDECAR_BYTES: u64 = 16 << 20;

/// Where an input is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The file, starting with the path that the user gave.
    pub given: PathBuf,
    /// The same file by an absolute path, which is the same however the user spelled theirs.
    pub file: PathBuf,
    /// The name inside the file, if that is a tar.
    pub member: Option<PathBuf>,
}

impl Origin {
    /// The name for people: `photos/cat.jpg`, or `shards/00000.tar/cat.jpg`.
    pub fn name(&self) -> PathBuf {
        let mut name = self.given.clone().into_os_string();
        if let Some(member) = &self.member {
            // `join` would drop the tar for a member with an absolute name.
            name.push("/");
            name.push(member);
        }
        name.into()
    }

    fn join(&self, name: impl AsRef<Path>) -> Self {
        Self { given: self.given.join(&name), file: self.file.join(&name), member: None }
    }

    pub(crate) fn failure(&self, cause: impl ToString) -> Failure {
        Failure { origin: self.clone(), cause: cause.to_string() }
    }
}

/// An image with the files that describe it.
#[derive(Debug)]
pub struct Sample {
    /// Where the image is.
    pub origin: Origin,
    /// The image, if it came out of a tar. A file is left for its decoder to read.
    pub bytes: Option<Vec<u8>>,
    /// The `.txt` of the same stem, not yet decoded.
    pub caption: Option<Vec<u8>>,
    /// The `.json` of the same stem, not yet decoded.
    pub json: Option<Vec<u8>>,
    /// Differs once one of the sample's files has changed.
    pub stamp: String,
}

/// An input that cannot be used.
#[derive(Clone, Debug)]
pub struct Failure {
    /// The image, tar or folder.
    pub origin: Origin,
    /// What is wrong with it.
    pub cause: String,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Error::file(failure.origin.name(), failure.cause)
    }
}

type Found = Result<Sample, Failure>;

/// The paths of a command line, and the share of them to take.
#[derive(Clone, Debug)]
pub struct Inputs {
    paths: Vec<PathBuf>,
    shard: Shard,
    exclusions: Exclusions,
    left_out: Arc<Mutex<LeftOut>>,
}

impl Inputs {
    /// Expands patterns such as `{00000..00099}.tar`. Nothing is read yet.
    pub fn new(paths: &[PathBuf], shard: Shard) -> Result<Self> {
        let expanded: Result<Vec<_>> = paths.iter().map(|path| pattern::expand(path)).collect();
        Ok(Self {
            paths: expanded?.concat(),
            shard,
            exclusions: Exclusions::default(),
            left_out: Arc::default(),
        })
    }

    /// The same inputs, without what `exclusions` cover instead of only trash and thumbnails.
    pub fn with_exclusions(self, exclusions: Exclusions) -> Self {
        Self { exclusions, ..self }
    }

    /// The same share of the same inputs, under the rule of the store that they go to.
    pub fn with_share_rule(self, rule: ShareRule) -> Self {
        Self { shard: self.shard.with_rule(rule), ..self }
    }

    /// A line for each reason that files were passed over, once the images or samples have been read.
    pub fn left_out(&self) -> Vec<String> {
        self.count().lines()
    }

    fn count(&self) -> std::sync::MutexGuard<'_, LeftOut> {
        self.left_out.lock().expect("counting cannot panic")
    }

    /// The images alone, without captions, JSON or stamps. A path given twice comes twice.
    pub fn images(&self) -> impl Iterator<Item = Result<Sample, Failure>> + Send + use<> {
        self.read_ahead(false, |_| true)
    }

    /// Each `wanted` image once, with its caption and JSON.
    pub(crate) fn samples<W>(&self, wanted: W) -> impl Iterator<Item = Found> + Send + use<W>
    where
        W: Fn(&Origin) -> bool + Send + 'static,
    {
        self.read_ahead(true, wanted)
    }

    /// How many images there are: exact for files, and scaled from the first tar for tars.
    pub fn estimate(&self) -> u64 {
        let (mut files, mut tar_bytes, mut images_per_byte) = (0, 0, None);
        let _ = self.walk(&mut |entry| {
            match entry {
                Entry::Image(_) => files += 1,
                Entry::Archive(tar) => {
                    let bytes = fs::metadata(&tar.file).map_or(0, |tar| tar.len());
                    tar_bytes += bytes;
                    if images_per_byte.is_none() && bytes > 0 {
                        images_per_byte = Some(archive::count_images(&tar) as f64 / bytes as f64);
                    }
                }
                _ => {}
            }
            ControlFlow::Continue(())
        });
        files + (tar_bytes as f64 * images_per_byte.unwrap_or(0.0)).round() as u64
    }

    /// Visits each file and folder once, without opening the tars.
    pub(crate) fn walk(&self, visit: &mut dyn FnMut(Entry) -> ControlFlow<()>) -> ControlFlow<()> {
        let mut walk = Walk::new(self, visit);
        self.paths.iter().try_for_each(|path| walk.path(path))
    }

    /// The share to take.
    pub fn shard(&self) -> Shard {
        self.shard
    }

    /// The absolute paths at or below which every input's [`Origin::file`] lies.
    pub(crate) fn roots(&self) -> Trees {
        Trees(self.paths.iter().map(|path| absolute(path)).collect())
    }

    fn read_ahead<W>(&self, described: bool, wanted: W) -> impl Iterator<Item = Found> + Send + use<W>
    where
        W: Fn(&Origin) -> bool + Send + 'static,
    {
        let (sender, batches) = sync_channel(BATCHES_AHEAD);
        let inputs = self.clone();
        let mut reader = Some(thread::spawn(move || {
            let mut batch = Batch::new(sender, described);
            let mut visit = |entry| match entry {
                Entry::Image(image) if wanted(&image.origin) => batch.push(Pending::Loose(image)),
                Entry::Archive(tar) => {
                    archive::read(&tar, described, &wanted, &mut |found| batch.push(Pending::Read(found)))
                }
                Entry::Failed(failure) => batch.push(Pending::Read(Err(failure))),
                Entry::Excluded(origin) => {
                    inputs.count().exclude(left_out::files_in(&origin.file));
                    ControlFlow::Continue(())
                }
                Entry::Unread(origin) => {
                    inputs.count().pass_over(origin.file.as_os_str().as_encoded_bytes());
                    ControlFlow::Continue(())
                }
                Entry::Image(_) | Entry::Folder(_) => ControlFlow::Continue(()),
            };
            if described {
                inputs.walk(&mut visit)?;
            } else {
                inputs.paths.iter().try_for_each(|path| Walk::new(&inputs, &mut visit).path(path))?;
            }
            batch.send()
        }));
        let next_batch = move || {
            let batch = batches.recv().ok();
            // A reader that died must not pass for one that reached the end.
            if batch.is_none()
                && let Err(panic) = reader.take()?.join()
            {
                std::panic::resume_unwind(panic);
            }
            batch
        };
        std::iter::from_fn(next_batch).flatten()
    }
}

enum Pending {
    Loose(Loose),
    Read(Found),
}

/// Samples on their way to the consumer.
struct Batch {
    pending: Vec<Pending>,
    bytes: usize,
    described: bool,
    pool: rayon::ThreadPool,
    sender: SyncSender<Vec<Found>>,
}

impl Batch {
    fn new(sender: SyncSender<Vec<Found>>, described: bool) -> Self {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(SIDECAR_THREADS).build();
        Self { pending: Vec::new(), bytes: 0, described, pool: pool.expect("threads can start"), sender }
    }

    fn push(&mut self, pending: Pending) -> ControlFlow<()> {
        if let Pending::Read(Ok(sample)) = &pending {
            self.bytes += sample.bytes.as_ref().map_or(0, Vec::len);
        }
        self.pending.push(pending);
        if self.pending.len() < BATCH_SAMPLES && self.bytes < BATCH_BYTES {
            return ControlFlow::Continue(());
        }
        self.send()
    }

    /// Breaks once nobody listens.
    fn send(&mut self) -> ControlFlow<()> {
        let described = self.described;
        let finish = |pending| match pending {
            Pending::Loose(image) if described => image.describe(),
            Pending::Loose(image) => Ok(image.bare()),
            Pending::Read(found) => found,
        };
        let pending = std::mem::take(&mut self.pending);
        self.bytes = 0;
        match self.sender.send(self.pool.install(|| pending.into_par_iter().map(finish).collect())) {
            Ok(()) => ControlFlow::Continue(()),
            Err(_) => ControlFlow::Break(()),
        }
    }
}

/// Reads a whole file or member of `size` bytes, unless that is more than `limit`.
fn read_limited(reader: impl Read, size: u64, limit: u64) -> io::Result<Vec<u8>> {
    if size > limit {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("larger than {} MiB", limit >> 20)));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    reader.take(size).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A file's size and the time it was last written.
pub(crate) fn stamp(file: &fs::Metadata) -> String {
    use std::os::unix::fs::MetadataExt;
    format!("{}@{}.{:09}", file.len(), file.mtime(), file.mtime_nsec())
}
