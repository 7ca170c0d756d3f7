//! What an exercise may demand of a kernel's traffic, once its answers are right.

use super::rig::{Checked, Mistake};
use ferroclip::unstable::{GlobalTraffic, Traffic};

const SECTOR_BYTES: u64 = 32;
/// The share by which a kernel may exceed the least number of sectors.
const SLACK: f64 = 0.25;

pub enum Limit {
    /// No more sectors than so many 32-bit words would take, if they were loaded coalesced.
    Loads(u32),
    /// The same for stores.
    Stores(u32),
    NoBankConflicts,
    NoSharedMemory,
    SomeSharedMemory,
}

impl Limit {
    pub fn check(&self, traffic: &Traffic) -> Checked {
        let Traffic { global_loads, global_stores, shared_loads, shared_stores, .. } = traffic;
        let fault = match *self {
            Self::Loads(words) => excess("loads", global_loads, words),
            Self::Stores(words) => excess("stores", global_stores, words),
            Self::NoBankConflicts => [("loads", shared_loads), ("stores", shared_stores)]
                .into_iter()
                .find(|(_, shared)| shared.conflicts > 0)
                .map(|(kind, shared)| format!("its shared {kind} have {} bank conflicts", shared.conflicts)),
            Self::NoSharedMemory => (shared_stores.requests > 0).then(|| "it uses shared memory".into()),
            Self::SomeSharedMemory => {
                (shared_loads.requests == 0).then(|| "it reads no shared memory".into())
            }
        };
        fault.map_or(Ok(()), |fault| Err(Mistake(format!("the answer is right, but {fault}"))))
    }
}

fn excess(kind: &str, traffic: &GlobalTraffic, words: u32) -> Option<String> {
    let (sectors, enough) = (traffic.sectors, (4 * u64::from(words)).div_ceil(SECTOR_BYTES));
    let scattered = 2 * traffic.bytes <= sectors * SECTOR_BYTES;
    let why = if scattered { "are not coalesced" } else { "repeat themselves" };
    (sectors as f64 > enough as f64 * (1.0 + SLACK))
        .then(|| format!("its {kind} {why}: they touch {sectors} sectors, where {enough} would do"))
}
