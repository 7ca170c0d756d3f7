//! Counts the files that are neither embedded nor bad, so that none is passed over in silence.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::name;

/// Names such as `backup.1699999999` would otherwise bring a kind each.
const MAX_KINDS: usize = 1000;
const KINDS_SHOWN: usize = 20;

#[derive(Debug, Default)]
pub(super) struct LeftOut {
    pub excluded: u64,
    /// Parquet rows with no image, such as img2dataset's failed downloads.
    pub imageless_rows: u64,
    /// Parquet rows whose image came from a tar.
    pub rows_in_tars: u64,
    /// Rows of a folder's metadata whose image is not there.
    pub unmatched_rows: u64,
    unread: u64,
    /// The unread files by extension.
    kinds: BTreeMap<String, u64>,
}

impl LeftOut {
    /// Counts a file of a kind that we do not read.
    pub fn pass_over(&mut self, path: &[u8]) {
        let kind = match name::split(path).1 {
            _ if name::split_folder(path).1.starts_with(b"._") => "._*".into(),
            [] => "with no extension".into(),
            extension => format!(".{}", String::from_utf8_lossy(extension).to_lowercase()),
        };
        self.unread += 1;
        if self.kinds.len() < MAX_KINDS || self.kinds.contains_key(&kind) {
            *self.kinds.entry(kind).or_default() += 1;
        }
    }

    pub fn has_media(&self) -> bool {
        let is_media = |kind: &String| kind == ".parquet" || name::is_raw_or_video(kind.as_bytes());
        self.excluded + self.imageless_rows > 0 || self.kinds.keys().any(is_media)
    }

    pub fn lines(&self) -> Vec<String> {
        let mut kinds: Vec<(&str, u64)> = self.kinds.iter().map(|(kind, &count)| (&**kind, count)).collect();
        kinds.sort_by_key(|&(_, count)| Reverse(count));
        kinds.truncate(KINDS_SHOWN);
        let others = self.unread - kinds.iter().map(|(_, count)| count).sum::<u64>();
        kinds.extend((others > 0).then_some(("of other kinds", others)));
        let kinds: Vec<String> = kinds.iter().map(|(kind, count)| format!("{count} {kind}")).collect();

        let reasons = [
            (self.excluded, "excluded, as trash or thumbnails (see --all) or by --exclude".into()),
            (self.unread, format!("not read: {}", kinds.join(", "))),
            (self.imageless_rows, "of the parquet rows had no image".into()),
            (self.rows_in_tars, "of the parquet rows repeated the tar beside them".into()),
            (self.unmatched_rows, "of the metadata's rows named no file that was found".into()),
        ];
        let reasons = reasons.into_iter().filter(|(count, _)| *count > 0);
        reasons.map(|(count, reason): (u64, String)| format!("{count} {reason}")).collect()
    }
}

/// The files at or below `path`. A link, a mount or a folder that cannot be listed counts as one.
pub(super) fn files_in(path: &Path) -> u64 {
    let device = |path: &Path| Some(path.symlink_metadata().ok().filter(fs::Metadata::is_dir)?.dev());
    let is_plain_folder =
        device(path).is_some_and(|own| path.parent().and_then(device).is_none_or(|up| up == own));
    let Some(entries) = is_plain_folder.then(|| fs::read_dir(path).ok()).flatten() else { return 1 };
    let is_folder = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
    entries.flatten().map(|entry| if is_folder(&entry) { files_in(&entry.path()) } else { 1 }).sum()
}
