//! Undoes the commonest mojibake: UTF-8 that was read as Windows-1252 or Latin-1, such as `cafÃ©`.
//!
//! Sound text can look like it too: the `É®` of `NESCAFÉ®` is valid UTF-8 as bytes. So a sequence is decoded
//! only if it, or one that goes with it, is something that nobody would write.

use std::borrow::Cow;
use std::sync::LazyLock;

/// The characters of the bytes from 0x80 up.
static UPPER_HALF: LazyLock<Vec<char>> = LazyLock::new(|| {
    let bytes: Vec<u8> = (0x80..=0xff).collect();
    encoding_rs::WINDOWS_1252.decode_without_bom_handling(&bytes).0.chars().collect()
});

/// These do not follow an accented letter in sound text.
const SYMBOLS: &str = "¤¦¨¬¯¸ƒˆ˜†‡‰ªº§¶¹²³±¼½¾µ°¢£¥€\u{fffd}";
/// These do, but not in the middle of a word.
const QUOTES: &str = "¡¿«»‹›‘‚“”„•©™";
/// What the bytes that begin most Latin, Greek and Cyrillic letters look like. Few words end in them.
const USUAL_LEADS: &str = "ÂÃÎÐ";

/// Characters whose bytes are the UTF-8 of one other.
struct Sequence {
    start: usize,
    end: usize,
    decoded: char,
    is_unnatural: bool,
}

/// The character of a byte that is not ASCII.
pub fn windows_1252(byte: u8) -> char {
    UPPER_HALF[usize::from(byte - 0x80)]
}

pub fn decode(line: &str) -> Cow<'_, str> {
    if !line.contains(|letter| matches!(letter, 'Â'..='ô')) {
        return line.into();
    }
    let letters: Vec<char> = line.chars().collect();
    // A sequence cannot begin inside another, so these do not overlap.
    let sequences: Vec<Sequence> = (0..letters.len()).filter_map(|start| sequence(&letters, start)).collect();
    let covered: usize = sequences.iter().map(|sequence| sequence.end - sequence.start).sum();
    // If they explain the whole line they go together. Otherwise only neighbours do.
    let is_whole = covered == letters.iter().filter(|letter| !letter.is_ascii()).count();

    let (mut decoded, mut done) = (String::with_capacity(line.len()), 0);
    for group in sequences.chunk_by(|one, next| is_whole || one.end == next.start) {
        if group.iter().any(|sequence| sequence.is_unnatural) {
            for sequence in group {
                decoded.extend(letters[done..sequence.start].iter().chain([&sequence.decoded]));
                done = sequence.end;
            }
        }
    }
    decoded.extend(&letters[done..]);
    decoded.into()
}

fn sequence(letters: &[char], start: usize) -> Option<Sequence> {
    let (before, lead) = (&letters[..start], letters[start]);
    let length = match lead {
        'Â'..='ß' => 2,
        'à'..='ï' => 3,
        'ð'..='ô' => 4,
        _ => return None,
    };
    let end = start + length;
    let rest = letters.get(start + 1..end)?;
    if matches!((lead, rest), ('Â' | 'Ã', [' '])) {
        // The byte 0xA0 looks like a no-break space, and has often been made a plain one since.
        let last = before.strip_suffix(&[' ']).unwrap_or(before).last();
        let is_unnatural =
            last.is_none_or(|last| last.is_ascii_lowercase() || (lead == 'Â' && ".,?!".contains(*last)));
        let decoded = if lead == 'Ã' { 'à' } else { '\u{a0}' };
        return Some(Sequence { start, end: start + 1, decoded, is_unnatural });
    }

    let followed_by_a_letter = letters.get(start + 2).is_some_and(|next| next.is_alphanumeric());
    let follows_lower_case = lead.is_uppercase() && before.last().is_some_and(char::is_ascii_lowercase);
    let is_unnatural = rest.iter().any(|&letter| letter.is_control() || SYMBOLS.contains(letter))
        || (QUOTES.contains(rest[0]) && (followed_by_a_letter || follows_lower_case))
        || (USUAL_LEADS.contains(lead) && !"’…".contains(rest[0]));
    Some(Sequence { start, end, decoded: utf_8(lead, rest)?, is_unnatural })
}

fn utf_8(lead: char, rest: &[char]) -> Option<char> {
    let mut bytes = vec![lead as u8];
    for &letter in rest {
        bytes.push(match letter {
            '\u{80}'..='\u{bf}' => letter as u8,
            // Windows-1252 lacks five bytes, which a strict decoder has replaced. Any one stands in here.
            char::REPLACEMENT_CHARACTER => 0x9d,
            _ => 0x80 + UPPER_HALF[..0x20].iter().position(|&other| other == letter)? as u8,
        });
    }
    let decoded = str::from_utf8(&bytes).ok()?.chars().next()?;
    Some(if rest.contains(&char::REPLACEMENT_CHARACTER) { char::REPLACEMENT_CHARACTER } else { decoded })
}
