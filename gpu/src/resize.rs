//! Resizes a batch of images of different sizes, to the same bytes as Pillow.
//!
//! A resize is two passes, one along each axis, with the image rounded to bytes in between. One launch
//! runs one pass of every image. Each image has the same number of blocks, whose threads stride over
//! its output pixels. The host works out the weights, so all that is left here is integer arithmetic.
//!
//! A pass's table has one column for each output along its axis: the first input that it reads, and
//! below that its weights. Neighbouring threads thus read neighbouring words.

use crate::arch::{block_index, block_size, thread_index};
use crate::divisor::Divisor;
use crate::view::Global;

/// Weights are fixed-point numbers with this many bits after the point.
pub const PRECISION: u32 = 22;
/// A weighted sum starts at one half, so that dropping its fraction rounds it.
pub const HALF: i32 = 1 << (PRECISION - 1);
/// Red, green and blue.
const CHANNELS: u32 = 3;

/// The byte that a weighted sum stands for.
#[inline(always)]
pub fn to_byte(sum: i32) -> u8 {
    (sum >> PRECISION).clamp(0, 255) as u8
}

/// One image's pass along one axis. Offsets and strides are in bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pass {
    /// Where the input's first pixel is, in [`Resample::memory`].
    pub source: u32,
    /// From one input row to the next.
    pub source_stride: u32,
    /// Where the table is, in [`Resample::memory`].
    pub table: u32,
    /// The weights of each output.
    pub taps: u32,
    /// Not zero if the pass blends rows, and zero if it blends the pixels within a row.
    pub vertical: u32,
    /// Where the output goes, in [`Resample::target`].
    pub target: u32,
    /// The output's width.
    pub width: Divisor,
    /// The output's height.
    pub height: u32,
}

/// The parameter of [`resample`].
#[repr(C)]
pub struct Resample {
    /// One for each image.
    pub passes: Global<Pass>,
    /// The inputs and their tables.
    pub memory: Global<u8>,
    /// The outputs, as rows of RGB bytes.
    pub target: Global<u8>,
    /// The grid is this many blocks for each pass.
    pub blocks_per_image: Divisor,
}

kernel! {
    /// Runs one pass of each image.
    #[launch("basic", threads = 256)]
    pub fn resample(p: &Resample) {
        let (image, block) = p.blocks_per_image.div_rem(block_index());
        let pass = p.passes.get(image);
        let mut pixel = block * block_size() + thread_index();
        while pixel < pass.width.get() * pass.height {
            let sums = blend(p.memory, &pass, pixel);
            for channel in 0..CHANNELS {
                p.target.set(pass.target + pixel * CHANNELS + channel, to_byte(sums[channel as usize]));
            }
            pixel += p.blocks_per_image.get() * block_size();
        }
    }
}

/// The weighted sums of one output pixel's channels.
#[inline(always)]
fn blend(memory: Global<u8>, pass: &Pass, pixel: u32) -> [i32; CHANNELS as usize] {
    let (y, x) = pass.width.div_rem(pixel);
    let (output, outputs, line, step) = match pass.vertical {
        0 => (x, pass.width.get(), y * pass.source_stride, CHANNELS),
        _ => (y, pass.height, x * CHANNELS, pass.source_stride),
    };
    let column = memory.at(pass.table).cast::<i32>().at(output);
    let inputs = memory.at(pass.source + line + column.get(0) as u32 * step);

    let mut sums = [HALF; CHANNELS as usize];
    for tap in 0..pass.taps {
        let weight = column.get((1 + tap) * outputs);
        for channel in 0..CHANNELS {
            sums[channel as usize] += inputs.get(tap * step + channel) as i32 * weight;
        }
    }
    sums
}
