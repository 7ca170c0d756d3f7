//! Pooling.

pub mod global;
