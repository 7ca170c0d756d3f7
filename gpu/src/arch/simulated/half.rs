//! f16 conversions in software.

/// The smallest normal f16, 2⁻¹⁴.
const LEAST_NORMAL: f32 = 1.0 / 16384.0;
/// The difference between the two types' exponent biases, in an f32's exponent field.
const REBIAS: u32 = (127 - 15) << 23;

/// The value of an f16's bits.
#[inline]
pub fn half_to_f32(bits: u16) -> f32 {
    let (sign, fields) = (bits as u32 & 0x8000, (bits as u32 & 0x7fff) << 13);
    let magnitude = match bits & 0x7c00 {
        0 => (bits & 0x3ff) as f32 * (LEAST_NORMAL / 1024.0),
        0x7c00 => f32::from_bits(fields | 0x7f80_0000),
        _ => f32::from_bits(fields + REBIAS),
    };
    f32::from_bits(magnitude.to_bits() | sign << 16)
}

/// The bits of the nearest f16.
#[inline]
pub fn f32_to_half(value: f32) -> u16 {
    let (sign, magnitude) = (value.to_bits() >> 16 & 0x8000, value.abs());
    let bits = if value.is_nan() {
        0x7fff
    } else if magnitude >= 65520.0 {
        0x7c00
    } else if magnitude < LEAST_NORMAL {
        // The last bit of 0.5 is worth one subnormal step, so the addition does the rounding.
        (magnitude + 0.5).to_bits() - 0.5f32.to_bits()
    } else {
        let fields = magnitude.to_bits() - REBIAS;
        (fields + 0xfff + (fields >> 13 & 1)) >> 13
    };
    (sign | bits) as u16
}

/// Rounds two values to f16, into one register.
#[inline]
pub fn pack_halves(low: f32, high: f32) -> u32 {
    f32_to_half(low) as u32 | (f32_to_half(high) as u32) << 16
}

/// The low and the high f16 of a register.
#[inline]
pub fn unpack_halves(pair: u32) -> (f32, f32) {
    (half_to_f32(pair as u16), half_to_f32((pair >> 16) as u16))
}

/// The sums of two pairs of f16 values.
#[inline]
pub fn add_halves(a: u32, b: u32) -> u32 {
    let (a, b) = (unpack_halves(a), unpack_halves(b));
    pack_halves(a.0 + b.0, a.1 + b.1)
}

/// The products of two pairs of f16 values.
#[inline]
pub fn multiply_halves(a: u32, b: u32) -> u32 {
    let (a, b) = (unpack_halves(a), unpack_halves(b));
    pack_halves(a.0 * b.0, a.1 * b.1)
}

/// `a * b + c` for pairs of f16 values.
#[inline]
pub fn multiply_add_halves(a: u32, b: u32, c: u32) -> u32 {
    let (a, b, c) = (unpack_halves(a), unpack_halves(b), unpack_halves(c));
    pack_halves(a.0 * b.0 + c.0, a.1 * b.1 + c.1)
}
