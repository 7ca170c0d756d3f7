//! A fixed share of the input. Who owns a file depends on its name alone, so shards agree without
//! talking, and a file added later moves no other. The rule is part of the storage format.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;

use super::name;

/// Share `index` of `count`, written `I/N` and counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub(crate) index: u32,
    pub(crate) count: u32,
    rule: ShareRule,
}

/// How tars and parquet files are dealt out. A store keeps the rule that it was begun with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ShareRule {
    /// By the number just before the first dot, which in `train-00003-of-00016.tar` is the wrong one.
    Version1,
    /// By the sum of the numbers in the file's name, so that it does not matter which of them counts up.
    #[default]
    Version2,
}

impl Shard {
    /// A part's number has five digits for its shard.
    const MAX_COUNT: u32 = 100_000;

    /// The same share under another rule.
    pub fn with_rule(self, rule: ShareRule) -> Self {
        Self { rule, ..self }
    }

    /// Whether this is the only share.
    pub fn is_whole(self) -> bool {
        self.count == 1
    }

    /// `relative` is the path below the folder that the user named, or else the file's name.
    pub(super) fn owns_file(self, relative: &Path) -> bool {
        crc32fast::hash(relative.as_os_str().as_bytes()) % self.count == self.index
    }

    /// For an archive that the user named. In `{0..15}/data.tar` it is the folders that are numbered.
    pub(super) fn owns_named_archive(self, path: &Path) -> bool {
        let [file, folder] =
            [Some(path), path.parent()].map(|path| path.and_then(Path::file_name).unwrap_or_default());
        if self.rule == ShareRule::Version1 || has_digit(file) || !has_digit(folder) {
            return self.owns_archive(file.as_ref());
        }
        self.owns_archive([folder, file].join("-".as_ref()).as_ref())
    }

    /// Archives are few, so a hash would share them unevenly: numbered ones are dealt out in turn.
    pub(super) fn owns_archive(self, relative: &Path) -> bool {
        let (folder, file) = name::split_folder(relative.as_os_str().as_bytes());
        let is_digit = |byte: &u8| byte.is_ascii_digit();
        let (first_turn, mut numbers): (u32, Vec<&[u8]>) = match self.rule {
            ShareRule::Version1 => (0, name::key(file).rsplit(|byte| !is_digit(byte)).take(1).collect()),
            ShareRule::Version2 => {
                let words = file.split(|byte| !byte.is_ascii_alphanumeric()).filter(|word| !is_hash(word));
                // Many folders may each hold a `0.tar`.
                (crc32fast::hash(folder), words.flat_map(|word| word.split(|byte| !is_digit(byte))).collect())
            }
        };
        numbers.retain(|digits| !digits.is_empty());
        if numbers.is_empty() {
            return self.owns_file(relative);
        }
        let append = |so_far, digit: &u8| (so_far * 10 + u32::from(digit - b'0')) % self.count;
        let sum: u32 = numbers.iter().map(|digits| digits.iter().fold(0, append)).sum();
        (first_turn % self.count + sum) % self.count == self.index
    }
}

fn has_digit(name: &OsStr) -> bool {
    name.as_bytes().iter().any(u8::is_ascii_digit)
}

/// Hugging Face ends some names with a hash, whose digits are no serial number.
fn is_hash(word: &[u8]) -> bool {
    word.len() >= 16 && word.iter().all(u8::is_ascii_hexdigit) && !word.iter().all(u8::is_ascii_digit)
}

impl Default for Shard {
    /// The whole input.
    fn default() -> Self {
        Self { index: 0, count: 1, rule: ShareRule::default() }
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.split_once('/').and_then(|(i, n)| Some((i.parse().ok()?, n.parse().ok()?)));
        match numbers {
            None => Err("expected I/N, such as 0/8".into()),
            Some((_, count)) if !(1..=Self::MAX_COUNT).contains(&count) => {
                Err(format!("N must be from 1 to {}", Self::MAX_COUNT))
            }
            Some((index, count)) if index >= count => Err(format!("I must be from 0 to {}", count - 1)),
            Some((index, count)) => Ok(Self { index, count, ..Self::default() }),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", self.index, self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(owns: fn(Shard, &Path) -> bool, rule: ShareRule, count: u32, path: &str) -> u32 {
        let mut owners = (0..count).filter(|&index| owns(Shard { index, count, rule }, Path::new(path)));
        owners.next().filter(|_| owners.next().is_none()).expect("one shard owns it")
    }

    /// A half-written store resumes rightly only while these hold.
    #[test]
    fn owners_never_change() {
        use ShareRule::{Version1, Version2};
        for (rule, path, expected) in [
            (Version1, "2024/train-00023.tar.gz", 2),
            (Version1, "train-00003-of-00016.tar", 2),
            (Version2, "train-00023.tar.gz", 2),
            (Version2, "train-00003-of-00016-0123456789abcdef.parquet", 5),
            // By Python's `zlib.crc32`.
            (Version2, "2024/train-00023.tar", 2),
        ] {
            assert_eq!(owner(Shard::owns_archive, rule, 7, path), expected, "{path}");
            // 0xCBF43926, CRC-32's published check value, is 5 modulo 7.
            assert_eq!(owner(Shard::owns_file, rule, 7, "123456789"), 5);
            let [archive, file] =
                [Shard::owns_archive, Shard::owns_file].map(|owns| owner(owns, rule, 7, "pets.tar"));
            assert_eq!(archive, file);
        }
    }

    #[test]
    fn a_numbered_series_is_shared_evenly() {
        let mut random = fastrand::Rng::with_seed(1);
        let series = "#.tar train-#-of-00016.tar train-#-of-00016-HASH.parquet cc3m.#.tar.gz a/b/#_v2.tar \
            20240131-#.tar part-#-7c1e04d2-9a3b-c000.snappy.parquet";
        for (series, first) in series.split(' ').flat_map(|series| [(series, 0), (series, 1)]) {
            let mut shares = [0; 4];
            for number in first..first + 16 {
                let name = series.replace('#', &format!("{number:05}"));
                let name = name.replace("HASH", &format!("{:016x}", random.u64(..)));
                shares[owner(Shard::owns_archive, ShareRule::Version2, 4, &name) as usize] += 1;
            }
            assert_eq!(shares, [4; 4], "{series}");
        }
    }

    #[test]
    fn shares_out_of_range_are_refused() {
        assert_eq!("7/8".parse(), Ok(Shard { index: 7, count: 8, rule: ShareRule::Version2 }));
        for text in ["8/8", "0/0", "-1/2", "1", "a/b", "0/100001"] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}
