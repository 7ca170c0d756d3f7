//! Files in, pixels and strings out: images as a viewer shows them, and texts as people save them.

pub mod image;
pub mod source;
pub mod text;
