//! The orientation in an image's metadata, and the TIFF directory that EXIF keeps it in.

use image::metadata::Orientation;

const ORIENTATION: u16 = 0x112;

/// How to turn an image upright: as its EXIF data says, or else as its XMP packet does.
pub(super) fn orientation(exif: Option<&[u8]>, xmp: Option<&[u8]>) -> Orientation {
    let in_exif = |exif: &[u8]| {
        let tiff = exif.strip_prefix(b"Exif\0\0").unwrap_or(exif);
        find_byte(tiff, ORIENTATION).map(|at| tiff[at])
    };
    let in_xmp = |xmp: &[u8]| {
        let xmp = String::from_utf8_lossy(xmp);
        let value = xmp.split_once("tiff:Orientation")?.1.trim_start_matches(['=', '"', '\'', '>']);
        value.get(..1)?.parse().ok()
    };
    let code = exif.and_then(in_exif).or_else(|| xmp.and_then(in_xmp));
    code.and_then(Orientation::from_exif).unwrap_or(Orientation::NoTransforms)
}

/// Where the first directory of a TIFF structure keeps `tag`'s value, if that is a number below 256.
pub(super) fn find_byte(tiff: &[u8], tag: u16) -> Option<usize> {
    let big_endian = tiff.starts_with(b"MM");
    let number = |at: usize, length: usize| {
        let bytes = tiff.get(at..)?.get(..length)?.iter();
        let append = |number: usize, byte: &u8| number << 8 | usize::from(*byte);
        Some(if big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) })
    };

    // BigTIFF widens every offset and count.
    let (word, count_length) = if number(2, 2)? == 43 { (8, 8) } else { (4, 2) };
    let directory = number(word, word)?;
    let count = number(directory, count_length)?;
    let mut entries = (directory + count_length..tiff.len()).step_by(4 + 2 * word).take(count);
    let entry = entries.find(|&entry| number(entry, 2) == Some(tag.into()))?;

    let length = match number(entry + 2, 2)? {
        1 => 1,
        3 | 8 => 2,
        4 | 9 => 4,
        _ => return None,
    };
    let value = entry + 4 + word;
    (number(value, length)? < 256).then_some(if big_endian { value + length - 1 } else { value })
}
