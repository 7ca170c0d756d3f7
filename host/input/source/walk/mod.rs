//! Walks the paths of a command line and the folders below them, and says what each file is.

mod folders;
mod paths;
mod tables;

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow::{self, Continue};
use std::path::{Path, PathBuf};

use self::tables::Tables;
use super::loose::Loose;
use super::metadata::Metadata;
use super::{Failure, Inputs, Origin, named};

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
    /// The metadata of each folder in which a path was named.
    beside_named: HashMap<PathBuf, Tables>,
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
        let (entered, excluded, metadata, beside_named) = Default::default();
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

    fn visit_if(&mut self, owned: bool, entry: Entry) -> ControlFlow<()> {
        if owned { (self.visit)(entry) } else { Continue(()) }
    }

    /// Whether `real` lies in a folder that was entered, with no excluded one in between.
    fn has_reached(&self, real: &Path) -> bool {
        let nearest = real.ancestors().find(|up| self.entered.contains(*up) || self.excluded.contains(*up));
        nearest.is_some_and(|up| self.entered.contains(up))
    }
}
