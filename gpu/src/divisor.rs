//! Division by a number that the host knows.
//!
//! A GPU has no integer divider: `/` costs some twenty instructions, and in Rust a check for zero.
//! With a reciprocal worked out by the host it is a multiplication and a shift.

/// A divisor from 1 to 2³¹, for dividends below 2³¹.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Divisor {
    value: u32,
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    /// Prepares to divide by `value`, or by 1 if that is 0, as it is for an empty tensor.
    pub fn new(value: u32) -> Self {
        let value = value.max(1);
        let shift = 31 + value.next_power_of_two().trailing_zeros();
        let multiplier = (((1 << shift) - 1) / value as u64 + 1) as u32;
        Self { value, multiplier, shift }
    }

    /// The divisor itself.
    #[inline(always)]
    pub fn get(self) -> u32 {
        self.value
    }

    /// The quotient and the remainder.
    #[inline(always)]
    pub fn div_rem(self, dividend: u32) -> (u32, u32) {
        let quotient = ((dividend as u64 * self.multiplier as u64) >> self.shift) as u32;
        (quotient, dividend.wrapping_sub(quotient.wrapping_mul(self.value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_division_at_the_edges() {
        const LARGEST: u32 = (1 << 31) - 1;
        for value in (1..2000).chain([65535, 65537, 1 << 30, (1 << 30) + 1, LARGEST, 1 << 31]) {
            let last_multiple = LARGEST / value * value;
            for n in
                [0, 1, value - 1, value.min(LARGEST), last_multiple.saturating_sub(1), last_multiple, LARGEST]
            {
                assert_eq!(Divisor::new(value).div_rem(n), (n / value, n % value), "{n} / {value}");
            }
        }
    }
}
