//! Small JPEGs of the images that a search has found.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use image::DynamicImage;
use image::codecs::jpeg::JpegEncoder;
use rayon::prelude::*;

use super::Original;
use crate::engine::budget::DECODING;
use crate::error::At;
use crate::input::image::{Decoder, read_file};
use crate::input::source::read_members;
use crate::{Error, Result};

const QUALITY: u8 = 80;
/// Each holds its whole file in memory.
pub(crate) const THUMBNAILS_AT_ONCE: usize = 4;

impl Original {
    /// Each of `originals` as a JPEG of at most `side` pixels a side. An archive is scanned only once.
    pub fn thumbnails(originals: &[&Self], side: u32) -> Vec<Result<Vec<u8>>> {
        let mut by_file = BTreeMap::<_, Vec<usize>>::new();
        for (index, original) in originals.iter().enumerate() {
            by_file.entry((&original.file, original.member.is_some())).or_default().push(index);
        }
        let of_file = |((file, is_archive), indices): &((&PathBuf, bool), Vec<usize>)| {
            let mut made = Vec::new();
            let mut add = |index, bytes: Result<Vec<u8>>| {
                made.push((index, bytes.and_then(|bytes| thumbnail(&bytes, file, side))));
            };
            if file.exists() && !file.is_file() {
                // Opening a named pipe would wait for ever.
                indices.iter().for_each(|&index| add(index, Err(Error::file(file, "not a regular file"))));
            } else if *is_archive {
                let members: Vec<_> =
                    indices.iter().filter_map(|&index| originals[index].member.as_deref()).collect();
                read_members(file, &members, |nth, bytes| add(indices[nth], bytes.at(file)));
            } else {
                indices.iter().for_each(|&index| add(index, read_file(file).at(file)));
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

/// The image in `bytes`, which came from `file`.
fn thumbnail(bytes: &[u8], file: &Path, side: u32) -> Result<Vec<u8>> {
    let decoder = Decoder::new(bytes).at(file)?;
    // It is decoded at full size first, so huge ones take turns.
    let _share = DECODING.take(decoder.peak_memory());
    let image = decoder.decode().at(file)?;
    let side = image.width().max(image.height()).min(side);
    let small = DynamicImage::from(image).thumbnail(side, side);
    let mut jpeg = Vec::new();
    JpegEncoder::new_with_quality(&mut jpeg, QUALITY).encode_image(&small).at(file)?;
    Ok(jpeg)
}
