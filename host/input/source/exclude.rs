//! What is left out on purpose: the trash and thumbnails that systems keep, and the user's globs.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use glob::{MatchOptions, Pattern};

use super::{Origin, name, pattern};
use crate::{Error, Result};

/// In any letter case. The manual lists them too.
const SYSTEM_FOLDERS: [&str; 5] = [
    // Linux
    ".Trash-*,.local/share/Trash,.cache/thumbnails,.thumbnails,.sh_thumbnails,.dtrash,lost+found",
    // macOS
    ".Trash,.Trashes,.TemporaryItems,.Spotlight-V100,.DocumentRevisions-V100,.fseventsd,.AppleDouble,\
     __MACOSX,*.photoslibrary/resources/derivatives,*.photoslibrary/Thumbnails,Network Trash Folder",
    // Windows
    "$RECYCLE.BIN,RECYCLER,System Volume Information",
    // Android
    ".trashed-*,.globalTrash,.trash-storage",
    // Synology, QNAP, Samba and Western Digital
    "@eaDir,#recycle,@Recycle,.@__thumb,.recycle,.wdmc",
];
/// Android's trash is no folder: a file stays where it was, under a name that starts like this.
const TRASHED_FILE: &[u8] = b".trashed-";

static SYSTEM_GLOBS: LazyLock<Vec<Pattern>> = LazyLock::new(|| {
    let names = SYSTEM_FOLDERS.iter().flat_map(|names| names.split(','));
    names.map(|name| tail_pattern(name).expect("these globs are valid")).collect()
});

/// Which files and folders to leave out. The default is trash and thumbnails.
#[derive(Clone, Debug, Default)]
pub struct Exclusions {
    globs: Vec<Pattern>,
    take_trash: bool,
}

impl Exclusions {
    /// Leaves out what `globs` match, and trash and thumbnails unless `take_trash`.
    pub fn new(globs: &[String], take_trash: bool) -> Result<Self> {
        let mut patterns = Vec::new();
        for glob in globs {
            let invalid =
                |error: glob::PatternError| Error::Invalid(format!("--exclude {glob}: {}", error.msg));
            for choice in pattern::expand_braces(Path::new(glob))? {
                patterns.push(tail_pattern(&choice.to_string_lossy()).map_err(invalid)?);
            }
        }
        Ok(Self { globs: patterns, take_trash })
    }

    pub(super) fn none() -> Self {
        Self { globs: Vec::new(), take_trash: true }
    }

    pub(super) fn without_globs(&self) -> Self {
        Self { globs: Vec::new(), take_trash: self.take_trash }
    }

    /// Whether to leave out what `folder` holds at the path `inside`.
    pub(super) fn cover(&self, folder: &Origin, inside: &OsStr, is_folder: bool) -> bool {
        let is_trash = match is_folder {
            _ if self.take_trash => false,
            true => {
                let path = folder.file.join(inside);
                SYSTEM_GLOBS.iter().any(|glob| matches(glob, &path, false))
            }
            false => name::split_folder(inside.as_bytes()).1.starts_with(TRASHED_FILE),
        };
        is_trash || (!self.globs.is_empty() && self.cover_named(&folder.join(inside)))
    }

    /// Says whether to leave out a member of `tar`, as if that were a folder.
    pub(super) fn of_members(&self, tar: &Origin) -> impl FnMut(&[u8]) -> bool {
        let mut last_folder = (Vec::new(), false);
        move |member| {
            let folder = name::split_folder(member).0;
            if folder != last_folder.0 {
                let mut ends = (1..folder.len()).filter(|&end| folder[end] == b'/');
                last_folder =
                    (folder.into(), ends.any(|end| self.cover(tar, OsStr::from_bytes(&folder[..end]), true)));
            }
            last_folder.1 || self.cover(tar, OsStr::from_bytes(member), false)
        }
    }

    /// Whether to leave out a path of the command line. Whoever names a trash folder wants it read.
    pub(super) fn cover_named(&self, origin: &Origin) -> bool {
        let is_absolute = |glob: &Pattern| glob.as_str().starts_with('/');
        let covers = |glob: &Pattern| {
            matches(glob, &origin.given, true) || (is_absolute(glob) && matches(glob, &origin.file, true))
        };
        self.globs.iter().any(covers)
    }
}

/// A pattern for the paths that end as `glob` says, or that are as it says if it is absolute.
fn tail_pattern(glob: &str) -> Result<Pattern, glob::PatternError> {
    let glob = glob.trim_start_matches("./").trim_end_matches('/');
    if glob.starts_with('/') { Pattern::new(glob) } else { Pattern::new(&format!("**/{glob}")) }
}

fn matches(glob: &Pattern, path: &Path, case_sensitive: bool) -> bool {
    let options = MatchOptions { case_sensitive, require_literal_separator: true, ..MatchOptions::new() };
    // `.` and `..` have no name for `.*` to match.
    glob.matches_with(&path.to_string_lossy(), options) && path.file_name().is_some()
}
