//! The orientation in an image's metadata, and the TIFF directory that EXIF keeps it in.

use image::metadata::Orientation;

const ORIENTATION: u16 = 0x112;

/// How to turn an image upright: as its EXIF data says, or else as its XMP packet does.
pub(super) fn orientation(exif: Option<&[u8]>, xmp: Option<&[u8]>) -> Orientation {
    let code = exif.and_then(code_in_exif).or_else(|| xmp.and_then(code_in_xmp));
    code.and_then(|code| Orientation::from_exif(code.try_into().ok()?)).unwrap_or(Orientation::NoTransforms)
}

pub(super) fn code_in_exif(mut exif: &[u8]) -> Option<usize> {
    while let Some(rest) = exif.strip_prefix(b"Exif\0\0") {
        exif = rest;
    }
    Field::find(exif, ORIENTATION)?.number()
}

/// The code may be an attribute or an element.
fn code_in_xmp(xmp: &[u8]) -> Option<usize> {
    const NAME: &[u8] = b"tiff:Orientation";
    (0..xmp.len()).find_map(|at| match xmp[at..].strip_prefix(NAME)? {
        [b'=', b'"' | b'\'', digit @ b'0'..=b'9', ..] | [b'>', digit @ b'0'..=b'9', ..] => {
            Some(usize::from(digit - b'0'))
        }
        _ => None,
    })
}

/// An entry in the first directory of a TIFF structure.
pub(super) struct Field<'a> {
    /// All its values, as they are stored.
    pub bytes: &'a [u8],
    /// Where those lie in the structure.
    start: usize,
    /// The length of one value.
    unit: usize,
    big_endian: bool,
}

impl<'a> Field<'a> {
    pub fn find(tiff: &'a [u8], tag: u16) -> Option<Self> {
        let big_endian = tiff.starts_with(b"MM");
        let number = |at: usize, length: usize| Some(integer(tiff.get(at..)?.get(..length)?, big_endian));

        // BigTIFF widens every offset and count.
        let (word, count_length) = if number(2, 2)? == 43 { (8, 8) } else { (4, 2) };
        let directory = number(word, word)?;
        let count = number(directory, count_length)?;
        let mut entries = (directory + count_length..tiff.len()).step_by(4 + 2 * word).take(count);
        let entry = entries.find(|&entry| number(entry, 2) == Some(tag.into()))?;

        let unit = match number(entry + 2, 2)? {
            1 | 2 | 6 | 7 => 1,
            3 | 8 => 2,
            4 | 9 => 4,
            5 | 10 => FRACTION,
            _ => return None,
        };
        let length = number(entry + 4, word)?.checked_mul(unit)?;
        // Values that do not fit in the entry lie at the offset that it holds.
        let start = if length <= word { entry + 4 + word } else { number(entry + 4 + word, word)? };
        Some(Self { bytes: tiff.get(start..)?.get(..length)?, start, unit, big_endian })
    }

    /// Its first value.
    pub fn number(&self) -> Option<usize> {
        let value = self.bytes.get(..self.unit)?;
        if self.unit != FRACTION {
            return Some(integer(value, self.big_endian));
        }
        integer(&value[..4], self.big_endian).checked_div(integer(&value[4..], self.big_endian))
    }

    /// Where the low byte of its first value lies in the structure.
    pub fn low_byte(&self) -> usize {
        self.start + if self.big_endian { self.unit - 1 } else { 0 }
    }
}

/// The length of a numerator and a denominator.
const FRACTION: usize = 8;

fn integer(bytes: &[u8], big_endian: bool) -> usize {
    let append = |number: usize, byte: &u8| number << 8 | usize::from(*byte);
    if big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) }
}
