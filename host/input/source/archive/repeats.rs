//! A key may come twice in a tar. The first sample is kept, and must get nothing of the second's.

use std::collections::HashSet;

use super::scan::Member;
use crate::input::source::name::{self, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    First,
    /// To be reported.
    Repeat,
    /// A sidecar of an image that is reported.
    OfRepeat,
}

/// `name_is_old` says of each member whether an earlier one has its name.
pub(super) fn standings(members: &[Member], name_is_old: &[bool]) -> Vec<Standing> {
    let mut standings: Vec<_> =
        name_is_old.iter().map(|&old| if old { Standing::Repeat } else { Standing::First }).collect();
    if !name_is_old.contains(&true) {
        return standings;
    }
    let stem = |index: usize| name::split(&members[index].name).0;
    let mut image_stems = HashSet::new();
    for image in (0..members.len()).filter(|&index| members[index].role == Role::Image) {
        // `k.jpg k.txt k.png k.txt` is two samples too, though the images' names differ.
        let mut neighbours = image.saturating_sub(1)..members.len().min(image + 2);
        let has_old_sidecar = neighbours.any(|other| {
            name_is_old[other] && members[other].role != Role::Image && stem(other) == stem(image)
        });
        let stem_is_old = !image_stems.insert(stem(image));
        if !(name_is_old[image] || (stem_is_old && has_old_sidecar)) {
            continue;
        }
        standings[image] = Standing::Repeat;

        let same_key = |index: &usize| name::key(&members[*index].name) == name::key(&members[image].name);
        let goes_with_it = |index: &usize| same_key(index) && members[*index].role != Role::Image;
        let start = (0..image).rev().take_while(goes_with_it).last().unwrap_or(image);
        // What lies between two images of one key is the first's, unless its name is taken.
        let follows_first = start.checked_sub(1).is_some_and(|before| same_key(&before));
        let before = (start..image).filter(|&index| name_is_old[index] || !follows_first);
        let after = (image + 1..members.len()).take_while(goes_with_it);
        before.chain(after).for_each(|index| standings[index] = Standing::OfRepeat);
    }
    standings
}
