//! What a file's name says about it. Names are bytes, and extensions have any letter case.

/// The last three are formats that we cannot decode: better reported than passed over in silence.
pub(super) const IMAGE_EXTENSIONS: [&str; 13] =
    ["jpg", "jpeg", "jpe", "jfif", "png", "webp", "gif", "bmp", "tif", "tiff", "heic", "avif", "jxl"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Image,
    Caption,
    Json,
    Tar,
    /// No extension: only the content can tell.
    Unnamed,
    Other,
}

impl Role {
    pub fn of(path: &[u8]) -> Self {
        let extension = split(path).1;
        let is = |known: &str| extension.eq_ignore_ascii_case(known.as_bytes());
        if path[file_name_start(path)..].starts_with(b"._") {
            // macOS leaves `._cat.jpg`, which is no image, beside `cat.jpg`.
            Self::Other
        } else if IMAGE_EXTENSIONS.into_iter().any(is) {
            Self::Image
        } else if is("txt") {
            Self::Caption
        } else if is("json") {
            Self::Json
        } else if is("tar") {
            Self::Tar
        } else if extension.is_empty() {
            Self::Unnamed
        } else {
            Self::Other
        }
    }
}

pub(super) fn is_gzipped_tar(path: &[u8]) -> bool {
    let path = path.to_ascii_lowercase();
    path.ends_with(b".tar.gz") || path.ends_with(b".tgz")
}

/// The path up to the last dot of its file name, and the extension after it.
pub(super) fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|&byte| byte == b'.') {
        Some(dot) if dot >= file_name_start(path) => (&path[..dot], &path[dot + 1..]),
        _ => (path, &[]),
    }
}

/// webdataset's key: the path up to the first dot of its file name.
pub(super) fn key(path: &[u8]) -> &[u8] {
    let start = file_name_start(path);
    path[start..].iter().position(|&byte| byte == b'.').map_or(path, |dot| &path[..start + dot])
}

/// The path up to and with its last slash, and the file's name.
pub(super) fn split_folder(path: &[u8]) -> (&[u8], &[u8]) {
    path.split_at(file_name_start(path))
}

fn file_name_start(path: &[u8]) -> usize {
    path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1)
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
