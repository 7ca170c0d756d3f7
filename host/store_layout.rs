//! The names in a store's folder. The store writes them, and a walk over inputs passes them by.

pub const MANIFEST: &str = "manifest.json";
/// What a manifest calls its format.
pub const FORMAT: &str = "ferroclip-embeddings";
pub const IMAGES: &str = "img_emb";
pub const TEXTS: &str = "text_emb";
pub const METADATA: &str = "metadata";
pub const FAILED: &str = "failed";
/// Locks, unfinished files and whatever else is of no use to a reader.
pub const PRIVATE_FOLDER: &str = ".ferroclip";

/// All that a store puts in its folder, which may lie among the photos or even be their folder.
pub const ENTRIES: [&str; 6] = [MANIFEST, IMAGES, TEXTS, METADATA, FAILED, PRIVATE_FOLDER];
