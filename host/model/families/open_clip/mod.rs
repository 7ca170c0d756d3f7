//! What all families have in common when open_clip has saved them.

mod texts;
