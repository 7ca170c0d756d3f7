//! From a frame's luma and chroma to RGB bytes.
//!
//! A step of one in many pixels is enough to move an embedding, so this rounds as Pillow's plug-ins do:
//! like libheif for HEVC, and like libavif with libyuv for AV1.

use heic_rs::hevc::{ChromaFormat, Frame};

use super::layer::Codec;
use crate::input::image::{Fault, alpha};

pub(super) struct Picture {
    pub frame: Frame,
    pub coding: Coding,
}

/// How RGB became a frame's samples.
#[derive(Clone, Copy)]
pub(super) struct Coding {
    /// Its number in ITU-T H.273.
    pub matrix: u16,
    /// Whether samples span 0 to 255, or else 16 to 235.
    pub full_range: bool,
}

/// The matrices that are no weighted sum: the planes are green, blue and red, or luma, green and orange.
const IDENTITY: u16 = 0;
const YCGCO: u16 = 8;

/// The part of a frame that is shown.
pub(super) struct Window {
    pub left: usize,
    pub top: usize,
    pub width: usize,
    pub height: usize,
}

impl Window {
    pub fn whole((width, height): (u32, u32)) -> Self {
        Self { left: 0, top: 0, width: width as usize, height: height as usize }
    }

    /// Each row of `out`, with its number in the frame and its samples in the frame's first plane.
    fn rows<'a>(
        &self,
        frame: &'a Frame,
        out: &'a mut [u8],
    ) -> impl Iterator<Item = (usize, &'a [u16], &'a mut [[u8; 3]])> {
        let rows = out.as_chunks_mut().0.chunks_exact_mut(self.width).zip(self.top..);
        rows.map(move |(out, y)| (y, &frame.y[y * frame.y_stride as usize + self.left..][..self.width], out))
    }
}

pub(super) fn to_rgb(
    picture: Picture,
    codec: Codec,
    smooth: bool,
    window: &Window,
    out: &mut [u8],
) -> Result<(), Fault> {
    let Picture { mut frame, coding } = picture;
    let matrix = Matrix::new(coding, codec, smooth, &frame)?;
    let dropped_bits = frame.bit_depth - matrix.depth;
    if dropped_bits > 0 {
        frame
            .y
            .iter_mut()
            .chain(&mut frame.cb)
            .chain(&mut frame.cr)
            .for_each(|sample| *sample >>= dropped_bits);
    }

    let [mut cb, mut cr] = [(); 2].map(|()| vec![1 << (matrix.depth - 1); window.width]);
    for (y, luma, out) in window.rows(&frame, out) {
        if frame.chroma != ChromaFormat::Monochrome {
            upsample(&frame, &frame.cb, smooth, window, y, &mut cb);
            upsample(&frame, &frame.cr, smooth, window, y, &mut cr);
        }
        for (rgb, (&luma, (&cb, &cr))) in out.iter_mut().zip(luma.iter().zip(cb.iter().zip(&cr))) {
            *rgb = matrix.apply(luma, cb, cr);
        }
    }
    Ok(())
}

/// Puts the colours in `out` onto white. Alpha is the luma of a picture of its own.
pub(super) fn apply_alpha(
    alpha: &Picture,
    codec: Codec,
    premultiplied: bool,
    window: &Window,
    out: &mut [u8],
) {
    let depth = alpha.frame.bit_depth;
    let levels: Vec<u8> = match codec {
        Codec::Hevc => (0..1 << depth).map(|sample: u32| (sample >> (depth - 8)) as u8).collect(),
        Codec::Av1 => exact_levels(depth, alpha.coding.full_range).map(|level| level as u8).collect(),
    };
    for (_, samples, out) in window.rows(&alpha.frame, out) {
        for (rgb, &sample) in out.iter_mut().zip(samples) {
            *rgb = alpha::onto_white(*rgb, levels[usize::from(sample)], premultiplied);
        }
    }
}

/// A chroma plane's samples for a row of pixels. Each is the nearest, and if `smooth` has a quarter of the
/// next nearest mixed in, along each axis that is halved.
fn upsample(frame: &Frame, plane: &[u16], smooth: bool, window: &Window, y: usize, out: &mut [u16]) {
    let Window { left, top, width, height } = *window;
    let (columns, rows) = frame.chroma.chroma_size((left + width) as u32, (top + height) as u32);
    let (x_shift, y_shift) = (frame.chroma.x_shift(), frame.chroma.y_shift());
    let row = |index: usize| &plane[index * frame.c_stride as usize..][..columns as usize];
    let near = row(y >> y_shift);
    if !smooth || x_shift == 0 {
        return out.iter_mut().zip(left..).for_each(|(out, x)| *out = near[x >> x_shift]);
    }
    let next_nearest = |at: usize, count: u32| match at % 2 {
        0 => (at / 2).saturating_sub(1),
        _ => (at / 2 + 1).min(count as usize - 1),
    };
    let far = if y_shift == 0 { near } else { row(next_nearest(y, rows)) };
    let column = |index: usize| 3 * u32::from(near[index]) + u32::from(far[index]);
    for (out, x) in out.iter_mut().zip(left..) {
        // libyuv mixes nothing into the last column.
        let beside = if x + 1 == frame.width as usize { x / 2 } else { next_nearest(x, columns) };
        *out = ((3 * column(x / 2) + column(beside) + 8) / 16) as u16;
    }
}

/// A channel is the luma's level plus the weighted chroma, rounded down.
struct Matrix {
    /// The bits of each sample that count.
    depth: u8,
    /// Each luma's level, in bytes' units and with the half that rounds to nearest.
    levels: Vec<f32>,
    /// What Cb and Cr add to red, green and blue. There are none if the planes are those colours.
    weights: Option<[[f32; 2]; 3]>,
}

impl Matrix {
    fn new(
        Coding { matrix, full_range }: Coding,
        codec: Codec,
        smooth: bool,
        frame: &Frame,
    ) -> Result<Self, Fault> {
        let grey = frame.chroma == ChromaFormat::Monochrome;
        let weights = if grey { Some([[0.0; 2]; 3]) } else { chroma_weights(matrix)? };
        let scaled = |scale: &dyn Fn(f32) -> f32| weights.map(|weights| weights.map(|pair| pair.map(scale)));
        let (depth, is_sum) = (frame.bit_depth, !grey && !matches!(matrix, IDENTITY | YCGCO));
        // A byte's step, in samples.
        let step = f32::from(1u16 << (depth - 8));

        Ok(match codec {
            // libyuv takes bytes, and weighs in 64ths that cannot pass 2.
            Codec::Av1 if is_sum && matches!(matrix, 1 | 2 | 5 | 6 | 9) => {
                let (gain, bias, stretch) = if full_range {
                    (16320, 32, 1.0)
                } else {
                    (if matrix == 9 { 19003 } else { 18997 }, -1160, 255.0 / 224.0)
                };
                let levels =
                    (0..256).map(|luma: i32| (((luma * 257 * gain) >> 16) + bias) as f32 / 64.0).collect();
                let weights = scaled(&|weight| ((weight * stretch * 64.0).round() / 64.0).min(2.0));
                Self { depth: 8, levels, weights }
            }
            Codec::Av1 => {
                let span = if full_range { step * 256.0 - 1.0 } else { step * 224.0 };
                let levels = exact_levels(depth, full_range).collect();
                Self { depth, levels, weights: scaled(&|weight| weight * 255.0 / span) }
            }
            // libheif's way for most photos takes bytes, and weighs in 256ths.
            Codec::Hevc if is_sum && full_range && !smooth => {
                let levels = exact_levels(8, true).collect();
                Self { depth: 8, levels, weights: scaled(&|weight| (weight * 256.0).round() / 256.0) }
            }
            // Otherwise it rounds at the frame's depth and drops the low bits, and stretches a little too far.
            Codec::Hevc => {
                // It takes grey to have the full range.
                let full_range = full_range || grey;
                let (black, gain, stretch) =
                    if full_range { (0.0, 1.0, 1.0) } else { (16.0, 1.1689, 1.1429) };
                let level = |luma: u32| ((luma as f32 - black * step) * gain + 0.5) / step;
                let levels = (0..1 << depth).map(level).collect();
                Self { depth, levels, weights: scaled(&|weight| weight * stretch / step) }
            }
        })
    }

    fn apply(&self, luma: u16, cb: u16, cr: u16) -> [u8; 3] {
        let level = |sample: u16| self.levels[usize::from(sample)];
        let Some(weights) = &self.weights else { return [cr, luma, cb].map(|sample| level(sample) as u8) };
        let neutral = f32::from(1u16 << (self.depth - 1));
        let (luma, cb, cr) = (level(luma), f32::from(cb) - neutral, f32::from(cr) - neutral);
        // The cast rounds down, and clamps.
        weights.map(|[by_cb, by_cr]| (luma + by_cb * cb + by_cr * cr) as u8)
    }
}

/// Every sample's level from 0 to 255, plus a half.
fn exact_levels(depth: u8, full_range: bool) -> impl Iterator<Item = f32> {
    let (black, span) =
        if full_range { (0, (1 << depth) - 1) } else { (16 << (depth - 8), 219 << (depth - 8)) };
    (0..1 << depth).map(move |sample: i32| (sample - black) as f32 * 255.0 / span as f32 + 0.5)
}

fn chroma_weights(matrix: u16) -> Result<Option<[[f32; 2]; 3]>, Fault> {
    // The shares of red and blue in luma.
    let (red, blue): (f32, f32) = match matrix {
        IDENTITY => return Ok(None),
        YCGCO => return Ok(Some([[-1.0, 1.0], [1.0, 0.0], [-1.0, -1.0]])),
        1 => (0.2126, 0.0722),       // BT.709
        2 | 5 | 6 => (0.299, 0.114), // unspecified, and BT.601
        4 => (0.30, 0.11),           // FCC
        7 => (0.212, 0.087),         // SMPTE 240M
        9 => (0.2627, 0.0593),       // BT.2020
        _ => return Err(Fault::Unsupported(format!("a HEIF image with colour matrix {matrix}"))),
    };
    let (to_red, to_blue, green) = (2.0 - 2.0 * red, 2.0 - 2.0 * blue, 1.0 - red - blue);
    Ok(Some([[0.0, to_red], [-to_blue * blue / green, -to_red * red / green], [to_blue, 0.0]]))
}
