//! FP8 conversions in software.

use super::half::unpack_halves;
use crate::element::Fp8;

/// The smallest normal value, 2⁻⁶.
const LEAST_NORMAL: f32 = 1.0 / 64.0;
/// The difference between the two types' exponent biases, in an f32's exponent field.
const REBIAS: u32 = (127 - 7) << 23;
const NAN: u32 = 0x7f;

/// The value of an FP8's bits.
#[inline]
pub fn fp8_to_f32(bits: u8) -> f32 {
    let magnitude = match bits as u32 & 0x7f {
        fields @ 0..=7 => fields as f32 * (LEAST_NORMAL / 8.0),
        NAN => f32::NAN,
        fields => f32::from_bits((fields << 20) + REBIAS),
    };
    f32::from_bits(magnitude.to_bits() | (bits as u32 & 0x80) << 24)
}

/// The bits of the nearest FP8.
#[inline]
pub fn f32_to_fp8(value: f32) -> u8 {
    let (sign, magnitude) = (value.to_bits() >> 24 & 0x80, value.abs().min(Fp8::LARGEST));
    let bits = if value.is_nan() {
        NAN
    } else if magnitude < LEAST_NORMAL {
        // The last bit of 2¹⁴ is worth one subnormal step, so the addition does the rounding.
        (magnitude + 16384.0).to_bits() - 16384f32.to_bits()
    } else {
        let fields = magnitude.to_bits() - REBIAS;
        (fields + 0x7_ffff + (fields >> 20 & 1)) >> 20
    };
    (sign | bits) as u8
}

/// Rounds two pairs of f16 to FP8, with the first value in the lowest byte.
#[inline]
pub fn halves_to_fp8(low: u32, high: u32) -> u32 {
    let ((a, b), (c, d)) = (unpack_halves(low), unpack_halves(high));
    u32::from_le_bytes([a, b, c, d].map(f32_to_fp8))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_rounds_to_the_nearest_and_ties_to_even() {
        assert_eq!(
            [0x01, 0x08, 0x38, 0xc4, 0x7e].map(fp8_to_f32),
            [1.0 / 512.0, 1.0 / 64.0, 1.0, -3.0, 448.0]
        );
        for bits in (0..0x7e).chain(0x80..0xfe) {
            let (low, high) = (fp8_to_f32(bits), fp8_to_f32(bits + 1));
            let between = [0.0, 0.49, 0.5, 0.51].map(|share| f32_to_fp8(low * (1.0 - share) + high * share));
            assert_eq!(between, [bits, bits, bits + bits % 2, bits + 1]);
        }
        assert_eq!([470.0, f32::NEG_INFINITY].map(f32_to_fp8), [0x7e, 0xfe]);
        assert!(fp8_to_f32(f32_to_fp8(f32::NAN)).is_nan());
    }
}
