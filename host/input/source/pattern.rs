//! Brace patterns as webdataset and the shell know them: `{00000..00099}` and `{train,val}`.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

const MAX_PATHS: usize = 1_000_000;

/// The paths that `pattern` stands for. A file that really has braces in its name is itself.
pub(super) fn expand(pattern: &Path) -> Result<Vec<PathBuf>> {
    if pattern.symlink_metadata().is_ok() {
        return Ok(vec![pattern.into()]);
    }
    expand_braces(pattern)
}

/// [`expand`], whatever files there are.
pub(super) fn expand_braces(pattern: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = vec![Vec::new()];
    for piece in pattern.as_os_str().as_bytes().split_inclusive(|&byte| byte == b'}') {
        let endings = piece_endings(piece);
        if paths.len() * endings.len() > MAX_PATHS {
            return Err(Error::file(pattern, format!("the pattern names more than {MAX_PATHS} files")));
        }
        paths = paths.iter().flat_map(|path| endings.iter().map(|end| [&path[..], end].concat())).collect();
    }
    Ok(paths.into_iter().map(|path| OsString::from_vec(path).into()).collect())
}

/// The readings of a piece of a pattern that has at most one group, at its end.
fn piece_endings(piece: &[u8]) -> Vec<Vec<u8>> {
    let expanded = || {
        let open = piece.iter().rposition(|&byte| byte == b'{')?;
        let group = std::str::from_utf8(piece[open + 1..].strip_suffix(b"}")?).ok()?;
        Some(choices(group)?.iter().map(|choice| [&piece[..open], choice.as_bytes()].concat()).collect())
    };
    expanded().unwrap_or_else(|| vec![piece.to_vec()])
}

fn choices(group: &str) -> Option<Vec<String>> {
    if group.contains(',') {
        return Some(group.split(',').map(String::from).collect());
    }
    let (first, last) = group.split_once("..")?;
    let padded = [first, last].iter().any(|end| end.len() > 1 && end.starts_with('0'));
    let width = if padded { first.len().max(last.len()) } else { 0 };
    let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
    let nth = |step| if first <= last { first + step } else { first - step };
    Some(
        (0..=first.abs_diff(last)).take(MAX_PATHS + 1).map(|step| format!("{:0width$}", nth(step))).collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_expand_as_in_bash() {
        for (pattern, expected) in [
            ("s/{008..010}.tar", "s/008.tar s/009.tar s/010.tar"),
            ("{9..11}", "9 10 11"),
            ("{1..0}", "1 0"),
            ("{a,b}/{0..1}.tar", "a/0.tar a/1.tar b/0.tar b/1.tar"),
            ("{a}{..}}{", "{a}{..}}{"),
        ] {
            let expected: Vec<PathBuf> = expected.split(' ').map(PathBuf::from).collect();
            assert_eq!(expand(Path::new(pattern)).unwrap(), expected);
        }
        assert!(expand(Path::new("{0..99999999999}.tar")).is_err());
    }
}
