//! What is left out on purpose: the trash and thumbnails that systems keep, and the user's globs.

use std::path::Path;
use std::sync::LazyLock;

use glob::{MatchOptions, Pattern};

use super::{Origin, pattern};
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

    /// Whether to leave out something that a folder holds.
    pub(super) fn cover(&self, origin: &Origin, is_folder: bool) -> bool {
        self.is_trash(&origin.file, is_folder) || self.cover_named(origin)
    }

    /// Whether to leave out a path of the command line. Whoever names a trash folder wants it read.
    pub(super) fn cover_named(&self, origin: &Origin) -> bool {
        [&origin.given, &origin.file].into_iter().any(|path| any_matches(&self.globs, path, true))
    }

    fn is_trash(&self, path: &Path, is_folder: bool) -> bool {
        match is_folder {
            _ if self.take_trash => false,
            true => any_matches(&SYSTEM_GLOBS, path, false),
            false => path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(TRASHED_FILE)),
        }
    }
}

/// A pattern for the paths that end as `glob` says, or that are as it says if it is absolute.
fn tail_pattern(glob: &str) -> Result<Pattern, glob::PatternError> {
    let glob = glob.trim_start_matches("./").trim_end_matches('/');
    if glob.starts_with('/') { Pattern::new(glob) } else { Pattern::new(&format!("**/{glob}")) }
}

fn any_matches(patterns: &[Pattern], path: &Path, case_sensitive: bool) -> bool {
    let options = MatchOptions { case_sensitive, require_literal_separator: true, ..MatchOptions::new() };
    // `.` and `..` have no name for `.*` to match.
    let matches = |pattern: &Pattern| pattern.matches_with(&path.to_string_lossy(), options);
    patterns.iter().any(matches) && path.file_name().is_some()
}
