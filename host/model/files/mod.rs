//! A model's files: where they come from, and their formats. Nothing here knows an architecture.

pub mod checkpoint;
pub mod hub;
pub mod json;
pub mod repository;
pub mod tokenizer;
