//! From floats to bytes as in libjxl, which Pillow's plug-in uses.
//!
//! It dithers with a square of blue noise. A model notices which noise that is: plain rounding can leave a
//! photo with a clear sky below cosine 0.999 from Pillow's.

const SIDE: usize = 32;
const STEPS: f32 = 127.0;
/// For each place, at how many of [`STEPS`] fractions libjxl 0.12 rounds up. `scripts/jxl_dither.py` measures it.
static PATTERN: &[u8; SIDE * SIDE] = include_bytes!("dither.bin");
/// How far each channel's pattern is moved from the last one's, across and down.
const CHANNEL_SHIFT: (usize, usize) = (23, 13);

/// A `sample` from 0 to 1 as a byte. One that is a whole number of 255ths stays that.
pub(super) fn to_byte(sample: f32, (x, y): (usize, usize), channel: usize) -> u8 {
    let (x, y) = ((x + channel * CHANNEL_SHIFT.0) % SIDE, (y + channel * CHANNEL_SHIFT.1) % SIDE);
    (sample * 255.0 + (f32::from(PATTERN[y * SIDE + x]) + 0.5) / STEPS) as u8
}
