//! Patch embedding from a patch held in shared memory: one block a patch, and a warp for each output.
//!
//! A patch's rows lie far apart in its image. The block gathers them once, and every output is then the
//! dot product of two plain runs. This is the tutorial's kernel. It reads all the weights again for each
//! patch, so the models embed theirs by a matmul, where 128 patches share each read.

use crate::arch::{block_index, block_size, lane, sync_block, thread_index, warp, WARP};
use crate::divisor::Divisor;
use crate::element::Float;
use crate::reduce::{Sum, Team, Warp};
use crate::vector::Vector;
use crate::view::{Global, Shared};

/// The parameter of [`project_patches`], which needs an f32 of dynamic shared memory for each value of a patch.
#[repr(C)]
pub struct Patches<T> {
    /// `[images, height, width, channels]`
    pub images: Global<T>,
    /// `[outputs, patch height, patch width, channels]`
    pub weights: Global<T>,
    /// `[images, down, across, outputs]`
    pub out: Global<T>,
    /// The patches along an image's height.
    pub down: Divisor,
    /// The patches along an image's width.
    pub across: Divisor,
    /// Elements from one image to the next.
    pub image_pitch: u32,
    /// Elements from one of an image's rows to the next.
    pub row_pitch: u32,
    /// The rows of a patch.
    pub patch_height: u32,
    /// The elements in a row of a patch.
    pub patch_row: Divisor,
    /// The values that a patch is projected to.
    pub outputs: u32,
}

kernel! {
    /// Projects each whole patch of each image.
    #[launch("basic", threads = 256)]
    pub fn project_patches<T: Float>(p: &Patches<T>) {
        let (patch, len) = (Shared::dynamic(), p.patch_height * p.patch_row.get());
        gather(p, patch, len);
        sync_block();
        vectorised!(T, len, |N| project::<T, N>(p, patch, len))
    }
}

#[inline(always)]
fn gather<T: Float>(p: &Patches<T>, patch: Shared<f32>, len: u32) {
    let (rest, x) = p.across.div_rem(block_index());
    let (image, y) = p.down.div_rem(rest);
    let corner =
        p.images.at(image * p.image_pitch + y * p.patch_height * p.row_pitch + x * p.patch_row.get());
    let mut i = thread_index();
    while i < len {
        let (row, column) = p.patch_row.div_rem(i);
        patch.set(i, corner.get(row * p.row_pitch + column).to_f32());
        i += block_size();
    }
}

#[inline(always)]
fn project<T: Float, const N: usize>(p: &Patches<T>, patch: Shared<f32>, len: u32) {
    let mut output = warp();
    while output < p.outputs {
        let weights = p.weights.slice(output * len, len);
        let (mut sums, mut i) = (Vector::<N>::splat(0.0), lane() * N as u32);
        while i < len {
            sums = sums + Vector::load(patch, i) * Vector::load(weights, i);
            i += WARP * N as u32;
        }
        let sum = Warp::reduce::<Sum>(sums.reduce(|a, b| a + b));
        if lane() == 0 {
            p.out.set(block_index() * p.outputs + output, T::from_f32(sum));
        }
        output += block_size() / WARP;
    }
}
