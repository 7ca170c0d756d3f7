//! SigLIP 2 NaFlex (Tschannen et al., 2025), as transformers saves it.
//!
//! It is [SigLIP](super::siglip) but for its input: an image keeps its aspect ratio, so each has its own grid of
//! patches, and the table of positions is resized to that grid.

use super::pixels::Pixels;
use super::scope::Scope;
use super::transformers::{self, Config, ImageProcessor, Preprocessing};
use super::{Description, siglip};
use crate::model::description::{InputWeights, TowerWeights};
use crate::model::files::repository::Repository;
use crate::resize::{Filter, Resize, Size};
use crate::{Error, Result};

/// Four times the most that it was trained on. Attention's time grows with the square of this.
const MOST_PATCHES: u32 = 4096;

const PROCESSOR: ImageProcessor = ImageProcessor {
    name: "Siglip2",
    size: Size::Patches { side: 16, most: 256 },
    filter: Filter::Bilinear,
    ..siglip::PROCESSOR
};

pub fn describe(repository: &Repository, config: &Config, patches: Option<u32>) -> Result<Description> {
    let sizes = config.image_sizes(siglip::IMAGE)?;
    let text = siglip::text_sizes(config, &sizes)?;
    let positions = config.vision.size_or("num_patches", 256)?;
    if positions.isqrt().pow(2) != positions {
        return Err(config.vision.error("num_patches", format!("{positions} is not a square number")));
    }
    let Pixels { resize, normalisation } = Preprocessing::read(repository, &PROCESSOR, &sizes)?.pixels;
    let Size::Patches { side, most } = resize.size else {
        unreachable!("a processor keeps its kind of size")
    };
    let most = patches.unwrap_or(most);
    if !(1..=MOST_PATCHES).contains(&most) {
        return Err(Error::Invalid(format!(
            "the number of patches must be from 1 to {MOST_PATCHES}, not {most}"
        )));
    }

    let checkpoint = transformers::checkpoint(repository)?;
    let root = Scope::root(&checkpoint);
    let (patch, width) = (sizes.patch, sizes.encoder.width);
    let projection = root.linear("vision_model.embeddings.patch_embedding", 3 * patch * patch, width)?;
    let input = InputWeights::FreePatches { patch, normalisation, projection };
    let image = TowerWeights {
        tokens: most as usize,
        ..siglip::image_tower(&root, &sizes.encoder, input, positions)?
    };
    let resize = Resize { size: Size::Patches { side, most }, ..resize };
    Ok(Description { family: "SigLIP 2 NaFlex", ..siglip::with_texts(&root, image, &text, resize)? })
}
