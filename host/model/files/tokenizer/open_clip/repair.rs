//! The repairs that Python's ftfy makes to a text by default, which open_clip's models were trained with.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use unicode_normalization::UnicodeNormalization;

use super::{is_ascii_control, mojibake, pattern, unescape};

/// One repair can uncover the need for another. The limit keeps `&amp;amp;amp;…` from taking quadratic time.
const MOST_ROUNDS: usize = 16;

static ENTITY: LazyLock<Regex> = LazyLock::new(|| pattern("&(#?[0-9A-Za-z]{1,24});"));
static TERMINAL_ESCAPE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[\d;]*[a-zA-Z]"));

pub fn text(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'&') {
        return text.into();
    }
    let mut is_markup = false;
    let lines = text.split_inclusive('\n').map(|line| {
        // From the first line that may hold a tag, entities are taken to be meant.
        is_markup |= line.contains('<');
        let mut line = line.to_owned();
        for _ in 0..MOST_ROUNDS {
            let repaired = round(&line, is_markup);
            if repaired == line {
                break;
            }
            line = repaired;
        }
        line
    });
    lines.collect()
}

fn round(line: &str, is_markup: bool) -> String {
    let line = if is_markup { line.into() } else { ENTITY.replace_all(line, entity) };
    let mut plain = String::with_capacity(line.len());
    mojibake::decode(&line).chars().for_each(|letter| push_plain(&mut plain, letter));
    let is_invisible = |letter: char| {
        is_ascii_control(letter)
            || matches!(letter, '\u{206a}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffc}')
    };
    TERMINAL_ESCAPE.replace_all(&plain, "").chars().filter(|&letter| !is_invisible(letter)).nfc().collect()
}

/// Stricter than a browser, in that the whole name must be known. But it may be in capitals, as in `&EACUTE;`.
fn entity(found: &Captures) -> String {
    let (written, name) = (&found[0], &found[1]);
    let known = |entity: &str| htmlize::ENTITIES.contains_key(entity.as_bytes());
    let (decoded, lower) = (unescape(written), written.to_ascii_lowercase());
    if name.starts_with('#') {
        if decoded.contains(';') { written.into() } else { decoded.into() }
    } else if known(written) {
        decoded.into()
    } else if decoded == written && written == written.to_ascii_uppercase() && known(&lower) {
        htmlize::unescape(lower).to_uppercase()
    } else {
        written.into()
    }
}

/// Straightens quotes, takes Latin ligatures apart, and gives wide and narrow forms their usual width.
fn push_plain(text: &mut String, letter: char) {
    match letter {
        '\u{80}'..='\u{9f}' => text.push(mojibake::windows_1252(letter as u8)),
        'ʼ' | '‘'..='‛' => text.push('\''),
        '“'..='‟' => text.push('"'),
        // Unicode's own decomposition would also change its long s.
        'ﬅ' => text.push_str("ſt"),
        'Ĳ' | 'ĳ' | 'ŉ' | 'Ǆ'..='ǌ' | 'Ǳ'..='ǳ' | 'ﬀ'..='ﬆ' | '\u{3000}' | '\u{ff01}'..='\u{ffef}' => {
            text.extend(letter.nfkc())
        }
        _ => text.push(letter),
    }
}
