//! Dequantisation and the inverse DCT: one thread a unit, with all 64 values in its registers.
//!
//! The transform is eight 1-D ones down the columns and then eight along the rows. A thread that holds the
//! whole unit needs no shared memory to turn from the one to the other, and undoes the zigzag order for
//! free, by which register it names. Threads go in the order of the plane, not of the file, so a warp
//! writes each row of its 32 units as one run of 256 bytes.
//!
//! The arithmetic is libjpeg's "slow" integer method, whose roundings decide the last bit of a sample.

use super::{UNIT_LEN, UNIT_SIDE};
use crate::arch::{block_size, thread_index};
use crate::batch::Batch;
use crate::divisor::Divisor;
use crate::element::Packet;
use crate::registers::Registers;
use crate::view::Global;
use core::num::Wrapping;

/// Where each coefficient of the zigzag order lies in its unit.
#[rustfmt::skip]
const ZIGZAG: Registers<u32, 64> = Registers([
     0,  1,  8, 16,  9,  2,  3, 10, 17, 24, 32, 25, 18, 11,  4,  5,
    12, 19, 26, 33, 40, 48, 41, 34, 27, 20, 13,  6,  7, 14, 21, 28,
    35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51,
    58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63,
]);

/// A damaged file's coefficients may overflow.
type Int = Wrapping<i32>;
type Unit = Registers<Int, 64>;

/// One component of one image.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Plane {
    /// The image's coefficients, from this component's first unit on.
    pub coefficients: Global<i16>,
    /// What each coefficient is multiplied by, in zigzag order.
    pub quantisers: Global<u16>,
    /// The output: rows of samples, as wide and as many as whole MCUs make them.
    pub samples: Global<u8>,
    /// The units in a row of the plane.
    pub units_across: Divisor,
    /// The units in the plane.
    pub units: u32,
    /// The units of all components in an MCU.
    pub mcu_units: u32,
    /// 1 if an MCU is two of this component's units wide, and 0 if it is one.
    pub wide: u32,
    /// 1 if an MCU is two of them tall, and 0 if it is one.
    pub tall: u32,
}

kernel! {
    /// Turns each plane's coefficients into samples.
    #[launch("basic", threads = 128, minctasm = 4)]
    pub fn jpeg_transform(planes: &Batch<Plane>) {
        let (plane, block) = planes.of_block();
        let index = block * block_size() + thread_index();
        if index >= plane.units {
            return;
        }
        let (y, x) = plane.units_across.div_rem(index);
        let mut unit = plane.dequantise(x, y);
        // The constants have 13 bits after the point. Two are kept between the passes.
        unroll!(for column in 0..UNIT_SIDE {
            inverse_dct(&mut unit, column, UNIT_SIDE, 11);
        });
        unroll!(for row in 0..UNIT_SIDE {
            inverse_dct(&mut unit, row * UNIT_SIDE, 1, 18);
        });
        plane.store(x, y, &unit);
    }
}

impl Plane {
    /// The unit in column `x` and row `y` of the plane.
    #[inline(always)]
    fn dequantise(&self, x: u32, y: u32) -> Unit {
        let mcu = (y >> self.tall) * (self.units_across.get() >> self.wide) + (x >> self.wide);
        let place = ((y & self.tall) << self.wide) + (x & self.wide);
        let coefficients = self.coefficients.at((mcu * self.mcu_units + place) * UNIT_LEN);

        let mut unit = Unit::splat(Wrapping(0));
        unroll!(for packet in 0..UNIT_LEN / 8 {
            let coefficients = Registers(coefficients.load::<Packet>(8 * packet).0);
            let quantisers = Registers(self.quantisers.load::<Packet>(8 * packet).0);
            unroll!(for i in 0..8 {
                let half = |pairs: Registers<u32, 4>| (pairs[i / 2] >> (16 * (i % 2))) as u16;
                let product = half(coefficients) as i16 as i32 * half(quantisers) as i32;
                unit[ZIGZAG[8 * packet + i]] = Wrapping(product);
            });
        });
        unit
    }

    #[inline(always)]
    fn store(&self, x: u32, y: u32, unit: &Unit) {
        let pitch = self.units_across.get() * UNIT_SIDE;
        let corner = self.samples.at((y * pitch + x) * UNIT_SIDE);
        unroll!(for row in 0..UNIT_SIDE {
            let mut bytes = 0u64;
            unroll!(for column in 0..UNIT_SIDE {
                bytes |= ((unit[row * UNIT_SIDE + column].0 + 128).clamp(0, 255) as u64) << (8 * column);
            });
            corner.store(row * pitch, bytes);
        });
    }
}

/// Transforms the eight values from `first` on, `step` apart, and rounds `shift` bits off each.
#[inline(always)]
fn inverse_dct(unit: &mut Unit, first: u32, step: u32, shift: usize) {
    let x = |i: u32| unit[first + i * step];
    let times = |constant: i32, value: Int| Wrapping(constant) * value;

    let rotated = times(4433, x(2) + x(6));
    let (a, b) = (rotated + times(6270, x(2)), rotated - times(15137, x(6)));
    let half = Wrapping(1 << (shift - 1));
    let (sum, difference) = (times(8192, x(0) + x(4)) + half, times(8192, x(0) - x(4)) + half);
    let even = Registers([sum + a, difference + b, difference - b, sum - a]);

    let all = times(9633, x(1) + x(3) + x(5) + x(7));
    let (outer, inner) = (times(-7373, x(1) + x(7)), times(-20995, x(3) + x(5)));
    let (low, high) = (all - times(3196, x(1) + x(5)), all - times(16069, x(3) + x(7)));
    let odd = Registers([
        times(12299, x(1)) + outer + low,
        times(25172, x(3)) + inner + high,
        times(16819, x(5)) + inner + low,
        times(2446, x(7)) + outer + high,
    ]);

    unroll!(for i in 0..4 {
        unit[first + i * step] = (even[i] + odd[i]) >> shift;
        unit[first + (7 - i) * step] = (even[i] - odd[i]) >> shift;
    });
}
