//! Where images come from: files, folders, webdataset tars and parquet data sets, in an order that never varies.
//!
//! ```text
//! walk ----------------> reader ---------------------> ahead -----------------> samples
//! lists folders, and     opens archives, and asks      reads on several
//! says what a file is    which images are wanted       threads, in order
//! ```
//!
//! Every file is accounted for: it becomes a [`Sample`] or part of one, becomes a [`Failure`], or is counted
//! in [`Inputs::left_out`].

mod ahead;
mod archive;
mod content;
mod exclude;
mod left_out;
mod listing;
mod loose;
mod metadata;
mod name;
mod named;
mod origin;
mod pattern;
mod reader;
mod record;
mod shard;
mod sidecars;
mod stamp;
mod walk;

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub(crate) use archive::{read_member, read_members};
pub use exclude::Exclusions;
use left_out::LeftOut;
pub(crate) use loose::Loose;
pub use origin::Origin;
use origin::STANDARD_INPUT;
pub(crate) use origin::{absolute, came_from_pipe};
pub use shard::{Shard, ShareRule};
pub use stamp::Stamp;
pub(crate) use stamp::{stamp, with_inode};
use walk::Walk;
pub(crate) use walk::{Entry, Trees};

use crate::{Error, Result};

/// An image with the files that describe it.
#[derive(Debug)]
pub struct Sample {
    /// Where the image is.
    pub origin: Origin,
    /// The image, if it came out of an archive. A file is left for its decoder to read.
    pub bytes: Option<Vec<u8>>,
    /// Its `.txt` or its cell in a table, not yet decoded.
    pub caption: Option<Vec<u8>>,
    /// Its `.json` and its other cells, not yet decoded.
    pub json: Option<Vec<u8>>,
    /// Differs once one of the sample's files has changed.
    pub stamp: String,
}

/// An input that cannot be used.
#[derive(Clone, Debug)]
pub struct Failure {
    /// The image, archive or folder.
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
    caption_column: Option<String>,
    /// The only archives to open, by their absolute paths.
    only: Option<Arc<HashSet<PathBuf>>>,
    /// The reading thread leaves its counts here.
    left_out: Arc<Mutex<LeftOut>>,
}

impl Inputs {
    /// Expands patterns such as `{00000..00099}.tar`, and takes `-` for standard input. Nothing is read yet.
    pub fn new(paths: &[PathBuf], shard: Shard) -> Result<Self> {
        let expand = |path: &PathBuf| match path.as_os_str() == "-" && !path.exists() {
            true => Ok(vec![STANDARD_INPUT.into()]),
            false => pattern::expand(path),
        };
        let paths = paths.iter().map(expand).collect::<Result<Vec<_>>>()?.concat();
        Ok(Self {
            paths,
            shard,
            exclusions: Exclusions::default(),
            caption_column: None,
            only: None,
            left_out: Arc::default(),
        })
    }

    /// The same inputs, with captions from `column` of parquet files and folders' metadata.
    pub fn with_caption_column(self, column: Option<String>) -> Self {
        Self { caption_column: column, ..self }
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
        self.left_out.lock().expect("copying cannot panic").lines()
    }

    /// Whether some of those were excluded, or were raw photos, videos or data sets: the paths were no mistake.
    pub fn left_out_media(&self) -> bool {
        self.left_out.lock().expect("copying cannot panic").has_media()
    }

    /// The same inputs with counts of their own, of whose archives only those among `files` are opened.
    pub(crate) fn only(&self, files: HashSet<PathBuf>) -> Self {
        Self { only: Some(files.into()), left_out: Arc::default(), ..self.clone() }
    }

    /// The same inputs, with what their globs exclude.
    pub(crate) fn without_globs(&self) -> Self {
        self.clone().with_exclusions(self.exclusions.without_globs())
    }

    /// Whether to leave out this `member` of `tar`.
    pub(crate) fn excludes_member(&self, tar: &Origin, member: &Path) -> bool {
        self.exclusions.of_members(tar)(member.as_os_str().as_encoded_bytes())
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

    /// How many images there are: exact for files, and for archives scaled from the first of each extension.
    pub fn estimate(&self) -> u64 {
        let (mut images, mut images_per_byte) = (0.0, HashMap::new());
        let mut count = |entry| {
            match entry {
                Entry::Image(_) => images += 1.0,
                Entry::Archive(archive) if !archive.is_nameless() => {
                    // A pipe has no length, and is not opened.
                    let bytes = fs::metadata(&archive.file).map_or(0, |file| file.len()) as f64;
                    if bytes > 0.0 {
                        let density = images_per_byte.entry(archive.file.extension().map(ToOwned::to_owned));
                        let first = || archive::count_images(archive, &self.exclusions) as f64 / bytes;
                        images += bytes * *density.or_insert_with(first);
                    }
                }
                _ => {}
            }
            ControlFlow::Continue(())
        };
        let mut walk = Walk::new(self, false, &mut count);
        let _ = self.paths.iter().try_for_each(|path| walk.path(path));
        images.round() as u64
    }

    /// Visits each file and folder once, without opening the archives.
    pub(crate) fn walk(&self, visit: &mut dyn FnMut(Entry) -> ControlFlow<()>) -> ControlFlow<()> {
        let mut walk = Walk::new(self, true, visit);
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
        let inputs = self.clone();
        ahead::read_ahead(move |queue| {
            let left_out = reader::read(&inputs, described, &wanted, queue)?;
            *inputs.left_out.lock().expect("copying cannot panic") = left_out;
            ControlFlow::Continue(())
        })
    }
}

/// Whether a file's name is that of a sidecar, or of a folder's metadata.
pub(crate) fn describes_images(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().as_encoded_bytes();
    matches!(name::Role::of(name), name::Role::Sidecar(_)) || metadata::is_metadata(name)
}

/// Whether a folder has a `metadata.csv` or a `metadata.jsonl`.
pub(crate) fn has_metadata(folder: &Path) -> bool {
    !metadata::names_in(folder).is_empty()
}

fn too_large(limit: u64) -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, format!("larger than {} MiB", limit >> 20))
}

/// Reads a whole file of `size` bytes, unless that is more than `limit`.
fn read_limited(reader: impl Read, size: u64, limit: u64) -> io::Result<Vec<u8>> {
    if size > limit {
        return Err(too_large(limit));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    reader.take(size).read_to_end(&mut bytes)?;
    Ok(bytes)
}
