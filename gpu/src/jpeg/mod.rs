//! Decodes a batch of baseline JPEGs of any sizes, to the same bytes as libjpeg-turbo and so as Pillow.
//!
//! ```text
//! bits --huffman--> coefficients --transform--> planes of Y, Cb, Cr --colour--> upright RGB
//! ```
//!
//! JPEG cuts each of an image's *components* (luma Y, and the chromas Cb and Cr) into squares of 8x8
//! samples. Its standard calls them data units, and here they are *units*, as a block is one of threads.
//! The chromas often have half the resolution, so the file interleaves the components in *MCUs*: the
//! units that cover one patch of the picture, such as four of Y, one of Cb and one of Cr.
//!
//! The host reads the markers. Each stage is then one [`Batch`](crate::batch::Batch) over all images.

pub mod colour;
pub mod huffman;
pub mod transform;

/// The samples along each side of a unit.
pub const UNIT_SIDE: u32 = 8;
/// The samples, or the coefficients, in a unit.
pub const UNIT_LEN: u32 = UNIT_SIDE * UNIT_SIDE;
