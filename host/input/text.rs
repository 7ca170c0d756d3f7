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

/// A whole file as one text: its [`lines`], joined by line feeds.
pub fn caption(path: impl AsRef<Path>) -> Result<String> {
    Ok(lines(path)?.join("\n"))
}

/// [`lines`] for a file in memory, which an error calls `name`.
pub fn decode_lines(bytes: &[u8], name: impl AsRef<Path>) -> Result<Vec<String>> {
    let text = decode(bytes).filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| Error::file(name.as_ref(), "not text in UTF-8, UTF-16 or Windows-1252"))?;

    // Joining files leaves byte order marks at the starts of lines, and DOS ends a file with Ctrl-Z.
    let is_blank = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}');
    let lines = text.split(['\n', '\r']).map(|line| line.trim_matches(is_blank));
    Ok(lines.filter(|line| !line.is_empty()).map(String::from).collect())
}

/// [`caption`] for a file in memory, which an error calls `name`.
pub fn decode_caption(bytes: &[u8], name: impl AsRef<Path>) -> Result<String> {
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
    // No other text has zeros, or is full of the control codes that number UTF-16's alphabets.
    let is_high_byte = |byte: u8| byte < 0x11 && !byte.is_ascii_whitespace();
    let high_bytes = bytes.iter().filter(|&&byte| is_high_byte(byte)).count();
    match bytes {
        [0xff, 0xfe, ..] => Some(UTF_16LE),
        [0xfe, 0xff, ..] => Some(UTF_16BE),
        _ if bytes.contains(&0) || high_bytes * 3 > bytes.len() => {
            let evidence = |high: usize| {
                let units = bytes.as_chunks::<2>().0.iter();
                let spaces =
                    units.clone().filter(|unit| unit[high] == 0 && unit[1 - high].is_ascii_whitespace());
                (spaces.count(), units.filter(|unit| is_high_byte(unit[high])).count())
            };
            Some(if evidence(0) > evidence(1) { UTF_16BE } else { UTF_16LE })
        }
        _ => None,
    }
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
    fn what_is_not_text_is_refused() {
        let photo = fs::read(crate::testing::fixture("pillow/exif-6.png")).unwrap();
        for file in [&photo[..], b"\xff\xfea\0b", b"a\0\0\0b\0\0\0"] {
            assert!(
                decode_lines(file, "labels.txt").unwrap_err().to_string().starts_with("labels.txt: not text")
            );
        }
    }
}
