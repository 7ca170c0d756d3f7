//! Paths as text.

use std::fmt::Write;
use std::path::Path;

/// A path for people to read: bytes that are not UTF-8 become `\xE9`, so two names stay two.
pub fn path_text(path: &Path) -> String {
    escape(path, "\\x", str::to_string)
}

/// Writes each byte that is not UTF-8 as `marker` and two digits, and passes the rest through `valid`.
pub fn escape(path: &Path, marker: &str, valid: fn(&str) -> String) -> String {
    let mut text = String::new();
    for chunk in path.as_os_str().as_encoded_bytes().utf8_chunks() {
        text += &valid(chunk.valid());
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "{marker}{byte:02X}"));
    }
    text
}
