//! What a file's name says about it. Names are bytes, and extensions have any letter case.

use super::sidecars::Sidecar;

pub(super) const IMAGE_EXTENSIONS: [&str; 21] = [
    "jpg", "jpeg", "png", "webp", "heic", "heif", "hif", "avif", "jxl", "gif", "bmp", "tif", "tiff", "mpo",
    "jpe", "jfif", "jif", "pjpeg", "apng", "heics", "avifs",
];
/// Most raw photos start like a TIFF, whose first page is only a thumbnail.
const RAW_EXTENSIONS: &str = "3fr arw cr2 cr3 crw dcr dng erf fff gpr iiq kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f";
const VIDEO_EXTENSIONS: &str = "3g2 3gp avi flv lrv m2ts m4v mkv mov mp4 mpeg mpg mts ogv webm wmv";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Image,
    Sidecar(Sidecar),
    /// A tar or a parquet file.
    Archive,
    /// No extension, or only `.gz`: it takes the content to tell.
    Unnamed,
    Other,
}

impl Role {
    pub fn of(path: &[u8]) -> Self {
        let (stem, extension) = split(path);
        let is = |known: &str| extension.eq_ignore_ascii_case(known.as_bytes());
        if split_folder(path).1.starts_with(b"._") {
            // macOS leaves `._cat.jpg`, which is no image, beside `cat.jpg`.
            Self::Other
        } else if IMAGE_EXTENSIONS.into_iter().any(is) {
            Self::Image
        } else if let Some(sidecar) = Sidecar::ALL.into_iter().find(|sidecar| is(sidecar.extension())) {
            Self::Sidecar(sidecar)
        } else if is("tar") || is("tgz") || is("parquet") || (is("gz") && has_extension(stem, "tar")) {
            Self::Archive
        } else if extension.is_empty() || is("gz") {
            Self::Unnamed
        } else {
            Self::Other
        }
    }
}

pub(super) fn is_raw_or_video(path: &[u8]) -> bool {
    RAW_EXTENSIONS.split(' ').chain(VIDEO_EXTENSIONS.split(' ')).any(|known| has_extension(path, known))
}

pub(super) fn has_extension(path: &[u8], extension: &str) -> bool {
    split(path).1.eq_ignore_ascii_case(extension.as_bytes())
}

/// The path up to the last dot of its file name, and the extension after it.
pub(super) fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|byte| b"./".contains(byte)) {
        Some(dot) if path[dot] == b'.' => (&path[..dot], &path[dot + 1..]),
        _ => (path, &[]),
    }
}

/// webdataset's key: the path up to the first dot of its file name.
pub(super) fn key(path: &[u8]) -> &[u8] {
    let (folder, file) = split_folder(path);
    file.iter().position(|&byte| byte == b'.').map_or(path, |dot| &path[..folder.len() + dot])
}

/// The path up to and with its last slash, and the file's name.
pub(super) fn split_folder(path: &[u8]) -> (&[u8], &[u8]) {
    path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1))
}

/// A relative path with its `.` and `..` worked out, as far as the name alone allows.
pub(super) fn normalize(path: &[u8]) -> Vec<u8> {
    let mut steps: Vec<&[u8]> = Vec::new();
    for step in path.split(|&byte| byte == b'/') {
        match step {
            b"" | b"." => {}
            b".." if steps.last().is_some_and(|last| *last != b"..") => _ = steps.pop(),
            _ => steps.push(step),
        }
    }
    steps.join(&b'/')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_file_name_has_an_extension() {
        assert_eq!(split(b"v1.2/cat.left.JPG"), (&b"v1.2/cat.left"[..], &b"JPG"[..]));
        assert_eq!(key(b"v1.2/cat.left.JPG"), b"v1.2/cat");
        assert_eq!(Role::of(b"v1.2/cat.left.JPG"), Role::Image);
        assert_eq!(Role::of(b"v1.jpg/cat"), Role::Unnamed);
        assert_eq!(Role::of(b"trip/._cat.jpg"), Role::Other);
    }
}
