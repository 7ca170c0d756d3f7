//! `embed --out`, `index` and `search`, run as a user runs them. What they write is read back by
//! code of the tests' own, and compared with what the library gives for each image alone.

mod crashes;
mod data_sets;
mod harness;
mod index;
mod kills;
mod layout;
mod moves;
mod search;
mod sources;
mod tars;
mod versions;
