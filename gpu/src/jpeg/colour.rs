//! Upsampling, colour conversion and orientation: one block a tile of 64x64 pixels.
//!
//! A thread converts runs of eight pixels along a stored row, which share their chroma samples. Half of the
//! eight orientations turn rows into columns, so the tile goes through shared memory, as in a transpose,
//! and is written along whichever axis is a row of the upright picture.

use crate::arch::{sync_block, thread_index};
use crate::batch::Batch;
use crate::divisor::Divisor;
use crate::registers::Registers;
use crate::view::Global;

/// The pixels along each side of a tile.
pub const TILE: u32 = 64;
/// One more than a tile's row, so that the pixels of a column lie in different banks.
const TILE_PITCH: u32 = TILE + 1;
const THREADS: u32 = 256;
const RUN: u32 = 8;

type Run = Registers<i32, { RUN as usize }>;

/// How the chroma planes are brought to the picture's size, along one axis.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Upsampling {
    /// 1 if they have half the picture's resolution, and otherwise 0.
    pub halved: u32,
    /// Whether a pixel takes a quarter from the next nearest sample. Otherwise samples are repeated.
    pub blends: bool,
    /// Their last sample that is inside the picture.
    pub last: u32,
}

/// Where a stored pixel `(x, y)` goes: to byte `origin + x * x_step + y * y_step`, which wraps.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Turn {
    /// Where the first stored pixel goes.
    pub origin: u32,
    /// The bytes to where its right neighbour goes.
    pub x_step: u32,
    /// The bytes to where the one below it goes.
    pub y_step: u32,
    /// Whether stored rows become columns.
    pub transposes: bool,
}

/// One image's planes, and where its pixels go.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Picture {
    /// The plane of Y.
    pub luma: Global<u8>,
    /// The plane of Cb. A grey picture has none.
    pub blue: Global<u8>,
    /// The plane of Cr. A grey picture has none.
    pub red: Global<u8>,
    /// The samples from one row of `luma` to the next.
    pub pitch: u32,
    /// The picture's width, as stored.
    pub width: u32,
    /// The picture's height, as stored.
    pub height: u32,
    /// The tiles in a row of the picture.
    pub tiles_across: Divisor,
    /// Along a row.
    pub across: Upsampling,
    /// Down a column.
    pub down: Upsampling,
    /// The orientation.
    pub turn: Turn,
    /// The output: rows of RGB bytes, upright.
    pub rgb: Global<u8>,
}

kernel! {
    /// Turns each picture's planes into upright RGB.
    #[launch("basic", threads = 256)]
    pub fn jpeg_colour(pictures: &Batch<Picture>) {
        let (picture, block) = pictures.of_block();
        let (tile_row, tile_column) = picture.tiles_across.div_rem(block);
        let (left, top) = (tile_column * TILE, tile_row * TILE);
        let is_inside = |x, y| left + x < picture.width && top + y < picture.height;
        let tile = shared![u32; TILE * TILE_PITCH];

        for step in 0..TILE * TILE / RUN / THREADS {
            let first = (step * THREADS + thread_index()) * RUN;
            let (x, y) = (first % TILE, first / TILE);
            if is_inside(x, y) {
                let pixels = picture.convert(left + x, top + y);
                unroll!(for i in 0..RUN {
                    tile.set(y * TILE_PITCH + x + i, pixels[i]);
                });
            }
        }
        sync_block();

        let Turn { origin, x_step, y_step, transposes } = picture.turn;
        unroll!(for step in 0..TILE * TILE / THREADS {
            let (along, line) = (thread_index() % TILE, step * (THREADS / TILE) + thread_index() / TILE);
            let (x, y) = if transposes { (line, along) } else { (along, line) };
            if is_inside(x, y) {
                let offset = x_step.wrapping_mul(left + x).wrapping_add(y_step.wrapping_mul(top + y));
                let (target, pixel) = (picture.rgb.at(origin.wrapping_add(offset)), tile.get(y * TILE_PITCH + x));
                unroll!(for channel in 0..3 {
                    target.set(channel, (pixel >> (8 * channel)) as u8);
                });
            }
        });
    }
}

impl Picture {
    /// The run of pixels from `(x, y)` on, each with red in its lowest byte.
    #[inline(always)]
    fn convert(&self, x: u32, y: u32) -> Registers<u32, { RUN as usize }> {
        let luma: u64 = self.luma.load(y * self.pitch + x);
        let (mut blue, mut red) = (Run::splat(128), Run::splat(128));
        if self.blue.is_some() {
            (blue, red) = (self.upsample(self.blue, x, y), self.upsample(self.red, x, y));
        }
        let mut pixels = Registers::splat(0);
        unroll!(for i in 0..RUN {
            pixels[i] = to_rgb((luma >> (8 * i)) as u8 as i32, blue[i] - 128, red[i] - 128);
        });
        pixels
    }

    /// A chroma plane's values at the run of pixels from `(x, y)` on.
    ///
    /// Along an axis that blends, a pixel takes three quarters from the sample that covers it and one from
    /// that sample's neighbour on the pixel's side. libjpeg rounds even and odd pixels in turn up and down.
    #[inline(always)]
    fn upsample(&self, plane: Global<u8>, x: u32, y: u32) -> Run {
        let Self { across, down, .. } = *self;
        let near = y >> down.halved;
        let far = if down.blends { (near + 2 * (y % 2)).saturating_sub(1).min(down.last) } else { near };
        let pitch = self.pitch >> across.halved;
        let (near, far) = (plane.at(near * pitch), plane.at(far * pitch));
        let quarters = |column: u32| 3 * near.get(column) as i32 + far.get(column) as i32;

        let mut values = Run::splat(0);
        if across.blends {
            // The four samples that cover the run, and one more on each side.
            let mut columns = Registers::<i32, 6>::splat(0);
            unroll!(for i in 0..6 {
                columns[i] = quarters((x / 2 + i).saturating_sub(1).min(across.last));
            });
            let rounding = Registers(if down.blends { [8, 7] } else { [4, 8] });
            unroll!(for i in 0..RUN {
                values[i] = (3 * columns[i / 2 + 1] + columns[i / 2 + 2 * (i % 2)] + rounding[i % 2]) >> 4;
            });
        } else {
            unroll!(for i in 0..RUN {
                values[i] = (quarters((x + i) >> across.halved) + 1 + (y % 2) as i32) >> 2;
            });
        }
        values
    }
}

/// JFIF's conversion, in libjpeg's fixed point: 16 bits after the point.
#[inline(always)]
fn to_rgb(luma: i32, blue: i32, red: i32) -> u32 {
    let channel = |chroma: i32| (luma + ((chroma + (1 << 15)) >> 16)).clamp(0, 255) as u32;
    channel(91881 * red) | channel(-22554 * blue - 46802 * red) << 8 | channel(116130 * blue) << 16
}
