//! Where a batch of images keeps its channels.

use crate::{Error, Result};

/// The order of an image tensor's axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// `[images, channels, height, width]`, known as NCHW.
    ChannelsFirst,
    /// `[images, height, width, channels]`, known as NHWC, which [`Gpu::conv`](crate::cuda::Gpu::conv) uses.
    ChannelsLast,
}

impl Layout {
    /// The images, the spatial sizes and the channels of `shape`. `role` names it in the error.
    pub(super) fn split<'a>(self, role: &str, shape: &'a [usize]) -> Result<(usize, &'a [usize], usize)> {
        match (self, shape) {
            (Self::ChannelsFirst, &[images, channels, ref spatial @ ..])
            | (Self::ChannelsLast, &[images, ref spatial @ .., channels]) => Ok((images, spatial, channels)),
            _ => Err(Error::Invalid(format!("{role} has shape {shape:?}, but needs images and channels"))),
        }
    }
}
