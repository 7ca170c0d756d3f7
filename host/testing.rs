//! What the unit tests of several modules share.

use std::path::PathBuf;

use serde::de::DeserializeOwned;

pub fn fixture(path: &str) -> PathBuf {
    ["tests/fixtures", path].iter().collect()
}

/// The lines of one of the files that `scripts/pillow_fixtures.py` writes.
pub fn pillow_answers<T: DeserializeOwned>(name: &str) -> Vec<T> {
    let text = std::fs::read_to_string(fixture("pillow").join(name)).unwrap();
    let answers: Vec<T> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(!answers.is_empty());
    answers
}

/// 32-bit FNV-1a, as in those files.
pub fn checksum(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0x811c_9dc5, |value, &byte| (value ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
