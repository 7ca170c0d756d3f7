//! A fixed share of the input. Who owns a file depends on its name alone, so shards agree without
//! talking, and a file added later moves no other. The rule is part of the storage format.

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
}

impl Shard {
    /// A part's number has five digits for its shard.
    const MAX_COUNT: u32 = 100_000;

    /// `relative` is the path below the folder that the user named, or else the file's name.
    pub(super) fn owns_file(self, relative: &Path) -> bool {
        crc32fast::hash(relative.as_os_str().as_bytes()) % self.count == self.index
    }

    /// Tars are few, so a hash would share them unevenly: numbered ones are dealt out in turn.
    pub(super) fn owns_tar(self, relative: &Path) -> bool {
        let key = name::key(relative.as_os_str().as_bytes());
        let digits = key.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        if digits == 0 {
            return self.owns_file(relative);
        }
        let remainder = |so_far, digit: &u8| (so_far * 10 + u32::from(digit - b'0')) % self.count;
        key[key.len() - digits..].iter().fold(0, remainder) == self.index
    }
}

impl Default for Shard {
    /// The whole input.
    fn default() -> Self {
        Self { index: 0, count: 1 }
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
            Some((index, count)) => Ok(Self { index, count }),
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

    fn owners(owns: fn(Shard, &Path) -> bool, path: &str) -> Vec<u32> {
        (0..7).filter(|&index| owns(Shard { index, count: 7 }, Path::new(path))).collect()
    }

    /// A half-written store resumes rightly only while these hold.
    #[test]
    fn owners_never_change() {
        // 0xCBF43926, CRC-32's published check value, is 5 modulo 7.
        assert_eq!(owners(Shard::owns_file, "123456789"), [5]);
        assert_eq!(owners(Shard::owns_tar, "2024/train-00023.tar.gz"), [2]);
        assert_eq!(owners(Shard::owns_tar, "pets.tar"), owners(Shard::owns_file, "pets.tar"));
    }

    #[test]
    fn shares_out_of_range_are_refused() {
        assert_eq!("7/8".parse(), Ok(Shard { index: 7, count: 8 }));
        for text in ["8/8", "0/0", "-1/2", "1", "a/b", "0/100001"] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}
