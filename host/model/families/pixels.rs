//! How an image becomes a tower's input, whichever library's files say so.

use crate::backend::Patches;
use crate::model::description::{InputWeights, LinearWeights, Normalisation};
use crate::model::files::checkpoint::Stored;
use crate::resize::Resize;

#[derive(Clone, Copy)]
pub struct Pixels {
    pub resize: Resize,
    pub normalisation: Normalisation,
}

impl Pixels {
    /// The whole patches of this side in an image.
    pub fn count_patches(&self, patch: usize) -> usize {
        let (width, height) = self.resize.output();
        (width as usize / patch) * (height as usize / patch)
    }

    /// The input layer that takes these images, cut into patches of this side.
    pub fn patches(
        &self,
        patch: usize,
        projection: LinearWeights,
        class_token: Option<Stored>,
    ) -> InputWeights {
        let (width, height) = self.resize.output();
        let geometry = Patches { images: 1, height: height as usize, width: width as usize, patch };
        InputWeights::Patches { geometry, normalisation: self.normalisation, projection, class_token }
    }
}
