//! Special functions and f16 conversions. `cuda_std`'s own f16 converts in software.

use core::arch::asm;

/// Wraps an instruction that maps one register to another.
macro_rules! unary {
    ($($(#[$doc:meta])* $name:ident($from:ty: $source:ident) -> $to:ty: $target:ident = $instruction:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(x: $from) -> $to {
            let result;
            // SAFETY: registers only.
            unsafe { asm!(concat!($instruction, " {}, {};"), out($target) result, in($source) x, options(pure, nomem)) };
            result
        }
    )*};
}

unary! {
    /// 2ˣ, to 22 bits. It is 0 for -inf.
    exp2(f32: reg32) -> f32: reg32 = "ex2.approx.ftz.f32";
    /// 1 / x, to 23 bits.
    reciprocal(f32: reg32) -> f32: reg32 = "rcp.approx.ftz.f32";
    /// 1 / sqrt(x), to 22 bits.
    rsqrt(f32: reg32) -> f32: reg32 = "rsqrt.approx.f32";
    /// |x|, which `core` lacks in Rust 1.63. It becomes a free modifier of the next instruction.
    abs(f32: reg32) -> f32: reg32 = "abs.f32";
    /// sin(x), to within 2⁻²⁰ for an `x` within a turn of zero.
    sine(f32: reg32) -> f32: reg32 = "sin.approx.ftz.f32";
    /// tanh(x), to 11 bits.
    fast_tanh(f32: reg32) -> f32: reg32 = "tanh.approx.f32";
    /// The value of an f16's bits.
    half_to_f32(u16: reg16) -> f32: reg32 = "cvt.f32.f16";
    /// The bits of the nearest f16.
    f32_to_half(f32: reg32) -> u16: reg16 = "cvt.rn.f16.f32";
}

/// Rounds two values to f16, into one register.
#[inline(always)]
pub fn pack_halves(low: f32, high: f32) -> u32 {
    // The instruction for a pair came with sm_80.
    if cfg!(feature = "basic") {
        return f32_to_half(low) as u32 | (f32_to_half(high) as u32) << 16;
    }
    let pair;
    // SAFETY: registers only.
    unsafe {
        asm!("cvt.rn.f16x2.f32 {}, {}, {};", out(reg32) pair, in(reg32) high, in(reg32) low, options(pure, nomem))
    };
    pair
}

/// The low and the high f16 of a register.
#[inline(always)]
pub fn unpack_halves(pair: u32) -> (f32, f32) {
    let (low, high);
    // SAFETY: registers only.
    unsafe {
        asm!(
            "{{ .reg .b16 l, h; mov.b32 {{l, h}}, {2}; cvt.f32.f16 {0}, l; cvt.f32.f16 {1}, h; }}",
            out(reg32) low, out(reg32) high, in(reg32) pair, options(pure, nomem),
        )
    };
    (low, high)
}

/// Adds two pairs of f16, each sum rounded to nearest.
#[inline(always)]
pub fn add_halves(a: u32, b: u32) -> u32 {
    let sums;
    // SAFETY: registers only.
    unsafe {
        asm!("add.rn.f16x2 {}, {}, {};", out(reg32) sums, in(reg32) a, in(reg32) b, options(pure, nomem))
    };
    sums
}

/// Multiplies two pairs of f16.
#[inline(always)]
pub fn multiply_halves(a: u32, b: u32) -> u32 {
    let products;
    // SAFETY: registers only.
    unsafe {
        asm!("mul.rn.f16x2 {}, {}, {};", out(reg32) products, in(reg32) a, in(reg32) b, options(pure, nomem))
    };
    products
}

/// `a * b + c` for pairs of f16.
#[inline(always)]
pub fn multiply_add_halves(a: u32, b: u32, c: u32) -> u32 {
    let results;
    // SAFETY: registers only.
    unsafe {
        asm!(
            "fma.rn.f16x2 {}, {}, {}, {};",
            out(reg32) results, in(reg32) a, in(reg32) b, in(reg32) c, options(pure, nomem),
        )
    };
    results
}

/// Rounds two pairs of f16 to FP8, with the first value in the lowest byte. What is too large becomes the
/// largest. It needs sm_89.
#[inline(always)]
pub fn halves_to_fp8(low: u32, high: u32) -> u32 {
    let bytes;
    // SAFETY: registers only.
    unsafe {
        asm!(
            "{{ .reg .b16 l, h; cvt.rn.satfinite.e4m3x2.f16x2 l, {1}; cvt.rn.satfinite.e4m3x2.f16x2 h, {2};",
            "mov.b32 {0}, {{l, h}}; }}",
            out(reg32) bytes, in(reg32) low, in(reg32) high, options(pure, nomem),
        )
    };
    bytes
}

/// `if condition { a } else { b }`, as one instruction. libnvvm turns a run of related `if`s into a
/// ladder of branches, and cannot see into this.
#[inline(always)]
pub fn select(condition: bool, a: f32, b: f32) -> f32 {
    let chosen;
    // SAFETY: registers only.
    unsafe {
        asm!(
            "{{ .reg .pred p; setp.ne.u32 p, {3}, 0; selp.f32 {0}, {1}, {2}, p; }}",
            out(reg32) chosen, in(reg32) a, in(reg32) b, in(reg32) condition as u32, options(pure, nomem),
        )
    };
    chosen
}

/// Four of the eight bytes of `low` and `high`. Each hex digit of `order` numbers one, from 0 to 7.
#[inline(always)]
pub fn pick_bytes(low: u32, high: u32, order: u32) -> u32 {
    let picked;
    // SAFETY: registers only.
    unsafe {
        asm!(
            "prmt.b32 {}, {}, {}, {};",
            out(reg32) picked, in(reg32) low, in(reg32) high, in(reg32) order, options(pure, nomem),
        )
    };
    picked
}

/// A word's bytes in reverse order, as one instruction. `u32::swap_bytes` compiles to seven.
#[inline(always)]
pub fn swap_bytes(word: u32) -> u32 {
    pick_bytes(word, 0, 0x0123)
}
