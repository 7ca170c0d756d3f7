//! Which files describe which image, in a folder or a tar, and how they add up to one description.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::name::{self, Role};
use crate::input::text::decode_caption;

/// No caption or JSON record is this long, and a part of a store holds many in memory.
pub(super) const MAX_SIDECAR_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sidecar {
    Caption,
    Json,
    /// webdataset's class label.
    Label,
}

impl Sidecar {
    pub const ALL: [Self; 3] = [Self::Caption, Self::Json, Self::Label];

    pub fn extension(self) -> &'static str {
        ["txt", "json", "cls"][self as usize]
    }
}

/// Something for each sidecar that an image has, in the order of [`Sidecar::ALL`].
pub(super) type Sidecars<T> = [Option<T>; 3];

/// How surely a sidecar is meant for an image, surest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// `0.txt`, or `0.jpg.json`.
    Exact,
    /// `0.caption.txt`.
    Caption,
    /// `0.info.json`.
    LongEnding,
}

/// The sidecars among some files, by the name that they describe.
pub(super) struct Pairing<'a>(HashMap<&'a [u8], Sidecars<(Fit, u32)>>);

impl<'a> Pairing<'a> {
    pub fn new(files: impl Iterator<Item = (&'a [u8], Role)> + Clone) -> Self {
        let mut pairing = Self(HashMap::new());
        let images = files.clone().filter(|(_, role)| *role == Role::Image);
        let stems =
            std::cell::LazyCell::new(|| HashSet::<_>::from_iter(images.map(|(path, _)| name::split(path).0)));
        for (index, (path, role)) in (0..).zip(files) {
            if let Role::Sidecar(kind) = role {
                let (described, fit) = described_by(path, &stems);
                let best = &mut pairing.0.entry(described).or_default()[kind as usize];
                *best = best.iter().copied().chain([(fit, index)]).min();
            }
        }
        pairing
    }

    /// The indices of the sidecars of `image`. `by_key` gives `0.txt` to `0.left.jpg` too, as webdataset does.
    pub fn sidecars(&self, image: &[u8], by_key: bool) -> Sidecars<u32> {
        let stem = name::split(image).0;
        let key = Some(name::key(image)).filter(|key| by_key && key.len() < stem.len());
        let found = [Some(stem), Some(image), key].map(|described| self.0.get(described?));
        std::array::from_fn(|kind| {
            let candidates = found.iter().filter_map(|sidecars| (*sidecars)?[kind]);
            candidates.min_by_key(|&(fit, _)| fit).map(|(_, index)| index)
        })
    }
}

/// What is left of a sidecar's name without its ending. `0.left.txt` loses `left` too, unless there is
/// a `0.left.jpg`. A number is no ending: `2024.01.txt` says nothing about `2024.jpg`.
fn described_by<'a>(sidecar: &'a [u8], image_stems: &HashSet<&[u8]>) -> (&'a [u8], Fit) {
    let (mut described, mut fit) = (name::split(sidecar).0, Fit::Exact);
    loop {
        let (shorter, ending) = name::split(described);
        let is_ending = ending.first().is_some_and(u8::is_ascii_alphabetic)
            && !name::split_folder(shorter).1.is_empty()
            && !image_stems.contains(described)
            && Role::of(described) != Role::Image
            && !name::is_raw_or_video(described);
        if !is_ending {
            return (described, fit);
        }
        fit = if ending.eq_ignore_ascii_case(b"caption") { Fit::Caption } else { Fit::LongEnding };
        described = shorter;
    }
}

/// The caption, and the JSON with the label as its field `cls`.
pub(super) fn combine([caption, json, label]: Sidecars<Vec<u8>>) -> (Option<Vec<u8>>, Option<Vec<u8>>) {
    let label = label.and_then(|label| decode_caption(&label, "").ok()).filter(|label| !label.is_empty());
    let label = label.map(|label| label.parse::<i64>().map_or(Value::from(label), Value::from));
    (caption, with_fields(json, label.map(|label| format!(r#"{{"cls":{label}}}"#)).as_deref()))
}

/// Adds the fields of the JSON object `more` to a sidecar. They go first, so that its own prevail, and
/// as text, so that it is otherwise kept as it was written, faults and all.
pub(super) fn with_fields(json: Option<Vec<u8>>, more: Option<&str>) -> Option<Vec<u8>> {
    let Some(more) = more else { return json };
    let Ok(own) = decode_caption(json.as_deref().unwrap_or_default(), "") else { return json };
    match own.strip_prefix('{').map(str::trim_start) {
        None if own.is_empty() => Some(more.into()),
        Some("}") => Some(more.into()),
        Some(own_fields) => Some(format!("{},{own_fields}", &more[..more.len() - 1]).into()),
        None => json,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_image_gets_the_sidecars_that_are_meant_for_it() {
        for (files, expected) in [
            ("0.jpg 0.alt.txt 0.caption.txt 0.info.json 0.cls", "0.caption.txt 0.info.json 0.cls"),
            ("0.jpg 0.caption.txt 0.txt 0.info.json 0.jpg.json", "0.txt 0.jpg.json"),
            ("0.right.jpg 0.left.jpg 0.left.txt 0.info.json", "0.info.json"),
            ("0.left.jpg 0.txt 0.left.txt", "0.left.txt"),
            ("a.heic a.mov.json a.jpg.txt a.1.txt", ""),
            ("d/.a.jpg d/.notes.txt", ""),
        ] {
            let files: Vec<&str> = files.split(' ').collect();
            let pairing = Pairing::new(files.iter().map(|name| (name.as_bytes(), Role::of(name.as_bytes()))));
            let found = pairing.sidecars(files[0].as_bytes(), true).into_iter().flatten();
            assert_eq!(Vec::from_iter(found.map(|index| files[index as usize])).join(" "), expected);
        }
    }

    #[test]
    fn a_label_joins_the_json_however_that_was_saved() {
        for (json, expected) in [
            ("", r#"{"cls":7}"#),
            ("{ }\r\n", r#"{"cls":7}"#),
            ("\u{feff}{\"a\": NaN}", r#"{"cls":7,"a": NaN}"#),
            ("broken", "broken"),
        ] {
            assert_eq!(combine([None, Some(json.into()), Some(b"7\n".into())]).1, Some(expected.into()));
        }
    }
}
