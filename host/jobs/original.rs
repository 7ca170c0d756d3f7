//! The way back from a row, or from a path that `search` printed, to the image itself.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use image::DynamicImage;
use image::codecs::jpeg::JpegEncoder;
use rayon::prelude::*;

use super::samples::Image;
use crate::error::At;
use crate::input::image::{RgbImage, decode, open};
use crate::input::source::{Origin, read_member, read_members};
use crate::path::path_text;
use crate::{Error, Input, Result};

const THUMBNAIL_QUALITY: u8 = 80;
/// Each is decoded at full size first, which for a huge photo takes most of a gigabyte.
pub(crate) const THUMBNAILS_AT_ONCE: usize = 4;

/// An image on disk.
#[derive(Clone, Debug)]
pub struct Original {
    /// The image, or the archive that holds it.
    pub file: PathBuf,
    /// Its name in the archive.
    pub member: Option<PathBuf>,
}

impl Original {
    /// The image at `path`, which may go on into an archive, as in `shards/00000.tar/cat.jpg`.
    pub fn at(path: &Path) -> Self {
        let path = if path.exists() { path.to_owned() } else { unescaped(path) };
        let bytes = path.as_os_str().as_bytes();
        let part = |bytes| PathBuf::from(OsStr::from_bytes(bytes));
        match (0..bytes.len()).find(|&at| bytes[at] == b'/' && part(&bytes[..at]).is_file()) {
            Some(slash) => Self { file: part(&bytes[..slash]), member: Some(part(&bytes[slash + 1..])) },
            None => Self { file: path, member: None },
        }
    }

    /// Its path, which [`Original::at`] reads.
    pub fn name(&self) -> PathBuf {
        Origin { given: self.file.clone(), file: PathBuf::new(), member: self.member.clone() }.name()
    }

    /// As an engine takes it. An image in an archive is read at once.
    pub fn input(&self) -> Result<Input> {
        let bytes = self.member.as_ref().map(|member| read_member(&self.file, member));
        Ok(Image::new(self.name(), bytes.transpose().at(&self.file)?).into_input())
    }

    /// Each of `originals` as a JPEG of at most `side` pixels a side. An archive is scanned only once.
    pub fn thumbnails(originals: &[&Self], side: u32) -> Vec<Result<Vec<u8>>> {
        let mut by_file = BTreeMap::<_, Vec<usize>>::new();
        for (index, original) in originals.iter().enumerate() {
            by_file.entry((&original.file, original.member.is_some())).or_default().push(index);
        }
        let of_file = |((file, is_archive), indices): &((&PathBuf, bool), Vec<usize>)| {
            let mut made = Vec::new();
            let mut add = |index, image: Result<RgbImage>| {
                made.push((index, image.and_then(|image| thumbnail(image, side).at(file))));
            };
            if file.exists() && !file.is_file() {
                // Opening a named pipe would wait for ever.
                indices.iter().for_each(|&index| add(index, Err(Error::file(file, "not a regular file"))));
            } else if *is_archive {
                let members: Vec<_> =
                    indices.iter().filter_map(|&index| originals[index].member.as_deref()).collect();
                read_members(file, &members, |nth, bytes| {
                    add(indices[nth], bytes.at(file).and_then(|bytes| decode(&bytes, members[nth])));
                });
            } else {
                indices.iter().for_each(|&index| add(index, open(file)));
            }
            made
        };
        let mut thumbnails = BTreeMap::<usize, Result<Vec<u8>>>::new();
        for files in Vec::from_iter(by_file).chunks(THUMBNAILS_AT_ONCE) {
            thumbnails.par_extend(files.par_iter().flat_map_iter(of_file));
        }
        thumbnails.into_values().collect()
    }
}

/// The path that is printed as `printed`, in which `\xE9` stands for a byte that is not UTF-8.
fn unescaped(printed: &Path) -> PathBuf {
    let text = printed.to_str().unwrap_or_default();
    let bytes = percent_encoding::percent_decode_str(&text.replace('%', "%25").replace(r"\x", "%")).collect();
    Some(PathBuf::from(OsString::from_vec(bytes)))
        .filter(|path| printed.as_os_str() == path_text(path).as_str())
        .unwrap_or(printed.into())
}

fn thumbnail(image: RgbImage, side: u32) -> image::ImageResult<Vec<u8>> {
    let side = image.width().max(image.height()).min(side);
    let small = DynamicImage::from(image).thumbnail(side, side);
    let mut jpeg = Vec::new();
    JpegEncoder::new_with_quality(&mut jpeg, THUMBNAIL_QUALITY).encode_image(&small)?;
    Ok(jpeg)
}
