//! The rules by which a wgmma product gets its tile, the order of its tiles, and its blocks.

use gpu::epilogue::Form;
use gpu::matmul::wgmma::{STEP, Schedule, Shape};

/// The usual [`band`], which makes the tiles in work at one time about a square.
const BAND: u32 = 8;
/// The most bytes that stay in Hopper's L2 while others stream through. Each half of its 50 MB keeps its own copy.
const STAYS_IN_L2: usize = 16 << 20;
/// The most shared memory that leaves room for a second block on a Hopper multiprocessor.
const HALF_OF_SHARED: u32 = 113 * 1024;

/// The stacks in a band of a [`Schedule`], for operands of so many bytes.
///
/// If only `b` can stay in L2, whole rows of tiles run together, so that `a` comes from device memory just once.
pub fn band(a_bytes: usize, b_bytes: usize) -> u32 {
    if a_bytes > STAYS_IN_L2 && b_bytes <= STAYS_IN_L2 { 1 } else { BAND }
}

/// How many blocks to launch, and the shared memory for each.
pub fn placement(shape: Shape, form: Form, stacks: u32, multiprocessors: u32) -> (u32, u32) {
    // Blocks that start early may crowd in pairs onto the multiprocessors that the previous kernel left idle, and
    // each then loads at half speed. So some ask for just enough shared memory to keep their twins away, and still
    // fit beside a small tile: tiny ones, and the matmuls that add to a residual stream, which are every other one.
    let alone = shape == Shape::TINY
        || (shape == Shape::SMALL && form == Form::Residual && stacks <= multiprocessors);
    let shared_bytes = if alone { HALF_OF_SHARED + 1024 } else { shape.shared_bytes() };
    let resident = if shared_bytes <= HALF_OF_SHARED { 2 } else { 1 };
    (stacks.min(resident * multiprocessors / shape.cluster) * shape.cluster, shared_bytes)
}

/// About how long a product takes in tiles of one shape.
///
/// Tiles run in waves of one for each multiprocessor. Large ones are quickest for their size, but may
/// leave much of the last wave idle, and have no room to start beside another kernel.
pub fn cycles(shape: Shape, [rows, columns, depth]: [u32; 3], multiprocessors: u32) -> u64 {
    const PRODUCTS_A_CYCLE: u32 = 2048;
    const BYTES_A_CYCLE: u32 = 56;
    const LATE_START: u64 = 4000;
    let multiply = shape.rows * shape.columns * STEP / PRODUCTS_A_CYCLE;
    let load = (shape.rows + shape.columns / shape.cluster) * STEP * 2 / BYTES_A_CYCLE;
    // Loads overlap the multiplications, but compete with them for shared memory and for power.
    let step = load.max(multiply + load / 3);
    let waves = Schedule::new(shape, rows, columns, BAND).stacks().div_ceil(multiprocessors / shape.cluster);
    let start = if shape.shared_bytes() > HALF_OF_SHARED { LATE_START } else { 0 };
    start + u64::from(waves) * u64::from(depth.div_ceil(STEP)) * u64::from(step)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(rows: u32, columns: u32) -> Shape {
        let shapes = [Shape::LARGE, Shape::MEDIUM, Shape::SQUARE, Shape::SMALL, Shape::TINY];
        shapes.into_iter().min_by_key(|&shape| cycles(shape, [rows, columns, 1024], 132)).unwrap()
    }

    #[test]
    fn a_large_output_gets_the_largest_tile() {
        assert_eq!(choose(50176, 3072), Shape::LARGE);
        assert_eq!(choose(8192, 8192), Shape::LARGE);
    }

    #[test]
    fn a_small_output_is_spread_over_the_gpu() {
        assert_eq!(choose(50, 768), Shape::TINY);
        assert_eq!(choose(196, 3072), Shape::SMALL);
        assert_eq!(choose(257, 4096), Shape::SMALL);
    }

    #[test]
    fn only_small_blocks_share_a_multiprocessor() {
        let share = |shape, form, stacks| {
            let (blocks, shared_bytes) = placement(shape, form, stacks, 132);
            (blocks, shared_bytes <= HALF_OF_SHARED)
        };
        assert_eq!(share(Shape::TINY, Form::Plain, 80), (80, false));
        assert_eq!(share(Shape::SMALL, Form::Plain, 160), (160, true));
        assert_eq!(share(Shape::SMALL, Form::Plain, 1000), (264, true));
        assert_eq!(share(Shape::SMALL, Form::Residual, 108), (108, false));
        assert_eq!(share(Shape::SMALL, Form::Residual, 160), (160, true));
        assert_eq!(share(Shape::LARGE, Form::Plain, 1000), (132, false));
    }

    #[test]
    fn rows_of_tiles_run_together_if_only_the_weights_fit_in_l2() {
        let bands = [(80, 13), (1, 13), (80, 32)].map(|(a, b)| band(a << 20, b << 20));
        assert_eq!(bands, [1, BAND, BAND]);
    }

    #[test]
    fn a_tile_that_fills_the_wave_beats_a_larger_one() {
        assert_eq!(choose(10 * 132 * 128, 128), Shape::SQUARE);
        assert_eq!(choose(46656, 1152), Shape::MEDIUM);
    }
}
