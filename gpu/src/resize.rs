//! Resizes a batch of images of different sizes, to the same bytes as Pillow.
//!
//! A resize is two passes, one along each axis, with the image rounded to bytes in between. One launch
//! runs one pass of every image. The host works out the weights, so all that is left here is integer
//! arithmetic.
//!
//! Images are rows of RGB bytes with no padding. Loading them byte by byte would take three loads for
//! each weight, so threads load whole words and cut the bytes out. In a horizontal pass a thread makes
//! one pixel, from three words for every four inputs. In a vertical pass it makes four neighbouring
//! bytes, from one word of each row. Either way it does so for [`ROWS`] rows.

use crate::arch::{block_size, thread_index};
use crate::batch::Batch;
use crate::divisor::Divisor;
use crate::registers::Registers;
use crate::view::Global;

/// Weights are fixed-point numbers with this many bits after the point.
pub const PRECISION: u32 = 22;
/// A weighted sum starts at one half, so that dropping its fraction rounds it.
pub const HALF: i32 = 1 << (PRECISION - 1);
/// The rows of the output that one thread works on.
pub const ROWS: u32 = 4;
/// How far past an image's last byte a pass may read, for weights of zero.
pub const OVERREAD_BYTES: u32 = 16;
/// Red, green and blue.
const CHANNELS: u32 = 3;

/// The byte that a weighted sum stands for.
#[inline(always)]
pub fn to_byte(sum: i32) -> u8 {
    (sum >> PRECISION).clamp(0, 255) as u8
}

/// The weights of four neighbouring inputs: one 128-bit load.
#[derive(Clone, Copy, Default)]
#[repr(C, align(16))]
pub struct FourWeights(pub [i32; 4]);

/// Which inputs make each output along one axis.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Windows {
    /// Each output's first input.
    pub starts: Global<u32>,
    /// `[steps, outputs]`, so that neighbouring threads read neighbouring weights.
    pub weights: Global<FourWeights>,
    /// The inputs of an output, in fours.
    pub steps: u32,
}

/// One image's pass along one axis.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pass {
    /// The input, followed by [`OVERREAD_BYTES`] of anything.
    pub source: Global<u32>,
    /// The byte of `source` from which rows and columns are counted.
    pub corner: u32,
    /// The bytes from one input row to the next.
    pub pitch: u32,
    /// The last input row that may be read.
    pub last_row: u32,
    /// Whether the pass blends rows. Otherwise it blends the pixels within a row.
    pub vertical: bool,
    /// What it blends.
    pub windows: Windows,
    /// The output.
    pub target: Global<u8>,
    /// The output's width, in pixels.
    pub width: u32,
    /// The output's height.
    pub height: u32,
    /// The threads that share a row of the output: its pixels, or in a vertical pass its words.
    pub row_threads: Divisor,
}

kernel! {
    /// Runs one pass of each image.
    #[launch("basic", threads = 256)]
    pub fn resample(passes: &Batch<Pass>) {
        let (pass, block) = passes.of_block();
        let (band, column) = pass.row_threads.div_rem(block * block_size() + thread_index());
        for row in band * ROWS..pass.height.min((band + 1) * ROWS) {
            if pass.vertical {
                blend_rows(&pass, row, 4 * column);
            } else {
                blend_pixels(&pass, row, column);
            }
        }
    }
}

/// Makes pixel `x` of row `y`, from its neighbours in the same row.
#[inline(always)]
fn blend_pixels(pass: &Pass, y: u32, x: u32) {
    let first = pass.corner + y * pass.pitch + pass.windows.starts.get(x) * CHANNELS;
    let mut sums = Registers([HALF; CHANNELS as usize]);
    for step in 0..pass.windows.steps {
        let weights = Registers(pass.windows.weights.get(step * pass.width + x).0);
        // Four pixels are three words.
        let words = pass.source.at(first / 4 + step * CHANNELS);
        unroll!(for word in 0..CHANNELS {
            let bytes = unaligned(words.at(word), first % 4);
            unroll!(for i in 0..4 {
                let (pixel, channel) = ((4 * word + i) / CHANNELS, (4 * word + i) % CHANNELS);
                sums[channel] += bytes[i] * weights[pixel];
            });
        });
    }
    let pixel = pass.target.at((y * pass.width + x) * CHANNELS);
    unroll!(for channel in 0..CHANNELS {
        pixel.set(channel, to_byte(sums[channel]));
    });
}

/// Makes the four bytes from `offset` on in row `y`, from those above and below them.
#[inline(always)]
fn blend_rows(pass: &Pass, y: u32, offset: u32) {
    let first_row = pass.windows.starts.get(y);
    let mut sums = Registers([HALF; 4]);
    for step in 0..pass.windows.steps {
        let weights = Registers(pass.windows.weights.get(step * pass.height + y).0);
        unroll!(for tap in 0..4 {
            // A row past the last has a weight of zero, so any row will do for it.
            let row = (first_row + 4 * step + tap).min(pass.last_row);
            let first = pass.corner + row * pass.pitch + offset;
            let bytes = unaligned(pass.source.at(first / 4), first % 4);
            unroll!(for i in 0..4 {
                sums[i] += bytes[i] * weights[tap];
            });
        });
    }
    let row_bytes = pass.width * CHANNELS;
    let target = pass.target.at(y * row_bytes + offset);
    unroll!(for i in 0..4 {
        if offset + i < row_bytes {
            target.set(i, to_byte(sums[i]));
        }
    });
}

/// The four bytes that start `skip` bytes into `words`. A GPU loads a word only from a multiple of four.
#[inline(always)]
fn unaligned(words: Global<u32>, skip: u32) -> Registers<i32, 4> {
    let word = (((words.get(1) as u64) << 32 | words.get(0) as u64) >> (8 * skip)) as u32;
    let byte = |i: u32| (word >> (8 * i) & 0xff) as i32;
    Registers([byte(0), byte(1), byte(2), byte(3)])
}
