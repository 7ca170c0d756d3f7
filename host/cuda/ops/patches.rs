//! Patch embedding by its own kernel.

use crate::cuda::{Float, Gpu, Grid, Tensor};
use crate::{Error, Result};
use gpu::divisor::Divisor;
use gpu::patches::{Patches, project_patches};

const MAX_PATCH_LEN: usize = Grid::PORTABLE_SHARED_BYTES / size_of::<f32>();

impl Gpu {
    /// Cuts images into patches of up to 12,288 values, and projects each. Pixels left over are unused.
    ///
    /// | Tensor | Shape |
    /// | --- | --- |
    /// | `images` | `[images, height, width, channels]` |
    /// | `weights` | `[outputs, patch height, patch width, channels]` |
    /// | `out` | `[images * patches, outputs]` |
    ///
    /// [`Gpu::conv`] with the patch as its stride gives the same for any size, and is quicker for a batch.
    pub fn project_patches<T: Float>(
        &self,
        images: &Tensor<T>,
        weights: &Tensor<T>,
        out: &mut Tensor<T>,
    ) -> Result<()> {
        let [count, height, width, channels] = images.sizes("project_patches: images")?;
        let [outputs, patch_height, patch_width, _] = weights.sizes("project_patches: weights")?;
        weights.expect_shape("project_patches: weights", &[outputs, patch_height, patch_width, channels])?;
        let invalid = |cause: &str| {
            Err(Error::Invalid(format!(
                "project_patches: a patch of {patch_height}x{patch_width}x{channels} {cause}"
            )))
        };
        if !(1..=height).contains(&patch_height) || !(1..=width).contains(&patch_width) || channels == 0 {
            return invalid(&format!("does not fit an image of {height}x{width}"));
        }
        let len = patch_height * patch_width * channels;
        if len > MAX_PATCH_LEN {
            return invalid("does not fit in shared memory; use conv");
        }
        let (down, across) = (height / patch_height, width / patch_width);
        let patches = count * down * across;
        out.expect_shape("project_patches: out", &[patches, outputs])?;

        let p = Patches {
            images: self.view(images)?,
            weights: self.view(weights)?,
            out: self.view(out)?,
            down: Divisor::new(down as u32),
            across: Divisor::new(across as u32),
            image_pitch: (height * width * channels) as u32,
            row_pitch: (width * channels) as u32,
            patch_height: patch_height as u32,
            patch_row: Divisor::new((patch_width * channels) as u32),
            outputs: outputs as u32,
        };
        let kernel = project_patches();
        let grid = Grid::new(patches as u32, kernel.threads).shared((len * size_of::<f32>()) as u32);
        // SAFETY: each block reads a whole patch that its shared memory holds, and writes its own row.
        unsafe { self.launch(kernel, grid.moving(images.bytes() + weights.bytes() + out.bytes()), &p) }
    }
}
