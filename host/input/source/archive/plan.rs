//! Groups a tar's members into samples, and accounts for those that belong to none.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow::Continue;

use super::repeats::{Standing, standings};
use super::scan::{Location, Member, Members, scan};
use super::stream::Bytes;
use crate::input::source::name::{self, Role};
use crate::input::source::sidecars::{Pairing, Sidecars};
use crate::input::source::{Exclusions, Origin};

/// Longer chains of symbolic links are taken for circles.
const MAX_LINKS: usize = 8;

/// What becomes of a member.
#[derive(Clone, Copy)]
pub(super) enum Fate {
    /// With the indices of its sidecars.
    Image(Sidecars<u32>),
    /// The tar is damaged where a sidecar should be. Stored now, the image would lack it for good.
    Incomplete,
    Repeat,
    Excluded,
    Unread,
    /// It goes with its image, or with the tar's damage.
    Accounted,
}

pub(super) struct Plan {
    pub members: Members,
    pub fates: Vec<Fate>,
}

impl Plan {
    pub fn of_whole(bytes: Bytes, tar: &Origin, exclusions: &Exclusions) -> Self {
        let Continue(members) = scan(bytes, None) else { unreachable!("only a window can stop a scan") };
        Self::new(members, &HashSet::new(), tar, exclusions)
    }

    /// `earlier` are the names in the windows before this one.
    pub fn new(
        mut members: Members,
        earlier: &HashSet<Vec<u8>>,
        tar: &Origin,
        exclusions: &Exclusions,
    ) -> Self {
        let name_is_old = follow_links(&mut members.list, earlier);
        let list = &members.list;
        let mut is_excluded = exclusions.of_members(tar);
        let fate = |(member, standing): (&Member, Standing)| match (member.role, standing) {
            _ if is_excluded(&member.name) => Fate::Excluded,
            (Role::Image, _) if matches!(member.location, Location::CutOff) => Fate::Accounted,
            (Role::Image, Standing::First) => Fate::Image([None; 3]),
            (Role::Image | Role::Sidecar(_), Standing::Repeat) => Fate::Repeat,
            (Role::Sidecar(_), Standing::OfRepeat) => Fate::Accounted,
            _ => Fate::Unread,
        };
        let mut fates: Vec<Fate> = list.iter().zip(standings(list, &name_is_old)).map(fate).collect();

        let pairing = Pairing::new(list.iter().zip(&fates).map(|(member, fate)| {
            let takes_part = member.role == Role::Image || matches!(fate, Fate::Unread);
            (&member.name[..], if takes_part { member.role } else { Role::Other })
        }));
        let cut_key = members.damage.as_ref().and(list.last()).map(|last| name::key(&last.name));
        let mut usual = Sidecars::<u32>::default();
        for (index, member) in list.iter().enumerate().filter(|(_, member)| member.role == Role::Image) {
            let sidecars = pairing.sidecars(&member.name, true);
            sidecars.iter().flatten().for_each(|&sidecar| fates[sidecar as usize] = Fate::Accounted);
            if let Fate::Image(_) = fates[index] {
                let lacks_one = usual.iter().zip(sidecars).any(|(usual, own)| match own {
                    Some(own) => matches!(list[own as usize].location, Location::CutOff),
                    None => usual.is_some(),
                });
                let is_at_cut = cut_key == Some(name::key(&member.name));
                fates[index] = if is_at_cut && lacks_one { Fate::Incomplete } else { Fate::Image(sidecars) };
                usual = sidecars;
            }
        }
        if members.damage.is_some() {
            withhold_if_scattered(list, &mut fates);
        }
        Self { members, fates }
    }

    /// The names of the images that make samples.
    pub fn images(&self) -> impl Iterator<Item = &[u8]> {
        let members = self.members.list.iter().zip(&self.fates);
        members.filter(|(_, fate)| matches!(fate, Fate::Image(_))).map(|(member, _)| &member.name[..])
    }
}

/// If a damaged tar does not keep each sample together, any image's sidecar may have been lost with its end.
fn withhold_if_scattered(members: &[Member], fates: &mut [Fate]) {
    let runs = members.chunk_by(|a, b| name::key(&a.name) == name::key(&b.name)).enumerate();
    let run_of: Vec<usize> =
        runs.flat_map(|(run, members)| std::iter::repeat_n(run, members.len())).collect();
    let (mut is_scattered, mut is_usual) = (false, [false; 3]);
    for (index, fate) in fates.iter().enumerate() {
        let Fate::Image(sidecars) = fate else { continue };
        for (is_usual, sidecar) in is_usual.iter_mut().zip(sidecars) {
            *is_usual |= sidecar.is_some();
            is_scattered |= sidecar.is_some_and(|sidecar| run_of[sidecar as usize] != run_of[index]);
        }
    }
    for fate in fates.iter_mut().filter(|_| is_scattered) {
        if matches!(fate, Fate::Image(own) if own.iter().zip(is_usual).any(|(own, is_usual)| is_usual && own.is_none()))
        {
            *fate = Fate::Incomplete;
        }
    }
}

/// Gives each link the location of its target, if that is among `members`, and says which names are old.
fn follow_links(members: &mut [Member], earlier: &HashSet<Vec<u8>>) -> Vec<bool> {
    let mut latest = HashMap::<&[u8], usize>::with_capacity(members.len());
    let (mut targets, mut name_is_old) = (HashMap::<usize, usize>::new(), Vec::with_capacity(members.len()));
    for (index, member) in members.iter().enumerate() {
        if let Location::HardLink(name) = &member.location {
            targets.extend(latest.get(&name[..]).map(|&target| (index, target)));
        }
        name_is_old.push(latest.insert(&member.name, index).is_some() || earlier.contains(&member.name));
    }
    for (index, member) in members.iter().enumerate() {
        if let Location::SymbolicLink(name) = &member.location {
            targets.extend(latest.get(&name[..]).map(|&target| (index, target)));
        }
    }
    for &link in targets.keys() {
        let chain = std::iter::successors(Some(link), |step| targets.get(step).copied());
        let end = chain.take(MAX_LINKS + 1).find(|step| !targets.contains_key(step));
        members[link].location = members[end.unwrap_or(link)].location.clone();
    }
    name_is_old
}
