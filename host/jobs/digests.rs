//! Sets of paths that are too many to keep.

use std::hash::{BuildHasher, Hash, RandomState};

/// A set that keeps 16 bytes for each member, however long. Chance collisions are out of reach.
#[derive(Default)]
pub(super) struct DigestSet {
    hashers: [RandomState; 2],
    digests: Vec<[u64; 2]>,
    sorted: bool,
}

impl DigestSet {
    pub fn insert(&mut self, value: impl Hash) {
        self.digests.push(self.digest(value));
        self.sorted = false;
    }

    /// Must come between the last `insert` and the first `contains`.
    pub fn sealed(mut self) -> Self {
        self.digests.sort_unstable();
        Self { sorted: true, ..self }
    }

    pub fn contains(&self, value: impl Hash) -> bool {
        assert!(self.sorted);
        !self.digests.is_empty() && self.digests.binary_search(&self.digest(value)).is_ok()
    }

    fn digest(&self, value: impl Hash) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(&value))
    }
}
