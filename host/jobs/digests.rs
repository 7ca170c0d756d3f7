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
    pub fn seal(&mut self) {
        self.digests.sort_unstable();
        self.digests.dedup();
        self.sorted = true;
    }

    pub fn is_empty(&self) -> bool {
        self.digests.is_empty()
    }

    pub fn contains(&self, value: impl Hash) -> bool {
        assert!(self.sorted);
        !self.is_empty() && self.digests.binary_search(&self.digest(value)).is_ok()
    }

    fn digest(&self, value: impl Hash) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(&value))
    }
}

impl<T: Hash> FromIterator<T> for DigestSet {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let mut set = Self::default();
        values.into_iter().for_each(|value| set.insert(value));
        set.seal();
        set
    }
}
