//! Reads text files as people save them: UTF-8 or UTF-16, with or without a byte order mark, or
//! Windows-1252; with any line ending; with blank lines, and spaces at the ends of lines.

use std::fs;
use std::path::Path;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::{Error, Result};

/// The lines of a file, trimmed, without the blank ones.
pub fn lines(path: impl AsRef<Path>) -> Result<Vec<String>> {
    let path = path.as_ref();
    decode_lines(&fs::read(path).map_err(|cause| Error::file(path, cause))?, path)
}

/// [`lines`] for a file in memory, which an error calls `name`.
fn decode_lines(bytes: &[u8], name: impl AsRef<Path>) -> Result<Vec<String>> {
    let text = decode_text(bytes).map_err(|cause| Error::file(name.as_ref(), cause))?;
    let lines = text.split(['\n', '\r']).map(|line| line.trim_matches(is_blank));
    Ok(lines.filter(|line| !line.is_empty()).map(String::from).collect())
}

/// A whole file in memory as it is written, blanks and all.
pub(crate) fn decode_text(bytes: &[u8]) -> Result<String, &'static str> {
    let is_text =
        |text: &String| !text.split(['\n', '\r']).any(|line| line.trim_matches(is_blank).contains('\0'));
    decode(bytes).filter(is_text).ok_or("not text in UTF-8, UTF-16 or Windows-1252")
}

/// Joining files leaves byte order marks, fixed-width exports leave zeros, and DOS leaves Ctrl-Z.
pub(crate) fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\0' | '\u{1a}')
}

/// A whole file in memory as one text: its [`lines`], joined by line feeds.
pub(crate) fn decode_caption(bytes: &[u8], name: impl AsRef<Path>) -> Result<String> {
    Ok(decode_lines(bytes, name)?.join("\n"))
}

fn decode(bytes: &[u8]) -> Option<String> {
    if let Some(utf16) = utf16(bytes) {
        return utf16.decode_without_bom_handling_and_without_replacement(bytes).map(String::from);
    }
    // Line by line, since a file may have been added to in another editor.
    let lines =
        bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).split_inclusive(|&byte| byte == b'\n');
    let decode_line = |line| match str::from_utf8(line) {
        Ok(text) => text.into(),
        Err(_) => WINDOWS_1252.decode_without_bom_handling(line).0,
    };
    Some(lines.map(decode_line).collect())
}

/// The byte order of `bytes`, if they are UTF-16.
fn utf16(bytes: &[u8]) -> Option<&'static Encoding> {
    let units = match bytes {
        [0xff, 0xfe, ..] => return Some(UTF_16LE),
        [0xfe, 0xff, ..] => return Some(UTF_16BE),
        _ => bytes.as_chunks::<2>().0,
    };
    // With no mark, go by the characters that could be spaces, and by those that could be letters of
    // an alphabet, whose high bytes are control codes.
    let evidence = |high: usize| {
        let is_space = |unit: &&[u8; 2]| unit[high] == 0 && unit[1 - high].is_ascii_whitespace();
        let is_letter =
            |unit: &&[u8; 2]| unit[high] < 0x11 && !unit[high].is_ascii_whitespace() && unit[1 - high] != 0;
        (units.iter().filter(is_space).count(), units.iter().filter(is_letter).count())
    };
    let (encoding, (spaces, letters)) =
        if evidence(0) > evidence(1) { (UTF_16BE, evidence(0)) } else { (UTF_16LE, evidence(1)) };
    // Chinese has no such letters, but more than a few characters of it are hardly ever valid UTF-8.
    let ideographs = spaces > 0 && (units.len() < 4 || str::from_utf8(bytes).is_err());
    (letters * 2 > units.len() || ideographs).then_some(encoding)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16_bytes(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn every_way_of_saving_gives_the_same_lines() {
        let lists: [&[&str]; 4] =
            [&["a cat", "crème brûlée", "“5 €”"], &["кошка"], &["一只猫", "一条狗"], &["a", "🐈 cat"]];
        for (lines, ending) in
            lists.iter().flat_map(|lines| ["\n", "\r\n", "\r"].map(|ending| (lines, ending)))
        {
            let untidy = format!("{ending} {}\u{a0}\t{ending}", lines.join(&format!(" {ending}{ending}")));
            for text in [lines.join(ending), untidy] {
                let mut files = Vec::new();
                for text in [text.clone(), format!("\u{feff}{text}")] {
                    files.extend([u16::to_le_bytes, u16::to_be_bytes].map(|unit| utf16_bytes(&text, unit)));
                    files.push(text.into_bytes());
                }
                if let (bytes, _, false) = WINDOWS_1252.encode(&text) {
                    files.push(bytes.into());
                }
                for file in files {
                    assert_eq!(decode_lines(&file, "labels.txt").unwrap(), *lines, "{file:x?}");
                }
            }
        }
    }

    #[test]
    fn a_file_may_change_its_encoding_from_line_to_line() {
        assert_eq!(decode_caption(b"caf\xc3\xa9\r\n\r\ncaf\xe9\r\n", "a.txt").unwrap(), "café\ncafé");
    }

    #[test]
    fn zeros_at_the_ends_of_lines_do_not_make_utf16() {
        for file in [&b"cat\nblack dog\0"[..], b"cat\0\nblack dog\0\n", b"cat\0\0\0\0\0\0\nblack dog\n"] {
            assert_eq!(decode_lines(file, "labels.txt").unwrap(), ["cat", "black dog"], "{file:?}");
        }
    }

    #[test]
    fn what_is_not_text_is_refused() {
        let photo = fs::read(crate::testing::fixture("pillow/exif-6.png")).unwrap();
        for file in [&photo[..], b"\xff\xfea\0b", b"a\0\0\0b\0\0\0"] {
            assert!(
                decode_lines(file, "labels.txt").unwrap_err().to_string().starts_with("labels.txt: not text")
            );
        }
    }
}
