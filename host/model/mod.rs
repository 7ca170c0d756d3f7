//! CLIP and its kin, from a checkpoint's files to a forward pass.
//!
//! Opening a model has one of the `families` turn its `files` into a `description` of each tower. The
//! `network` is the one forward pass that runs any such description, on any back end.

pub(crate) mod definition;
pub(crate) mod description;
mod families;
pub(crate) mod files;
mod identity;
pub(crate) mod network;

pub use self::definition::cached_revision_v1;
pub use self::description::TowerShape;
pub use self::identity::Identity;
