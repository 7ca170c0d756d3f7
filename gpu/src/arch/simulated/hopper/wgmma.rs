//! What wgmma computes, and how its sums are kept from a kernel until it has waited for them.
//!
//! From their first multiplication the tensor cores hold a thread's sums, and its registers hold NaNs
//! that carry a [`Ticket`]. `pin` trades the ticket for the results.

use super::{swizzle, ROW_BYTES};
use crate::arch::hopper::Accumulator;
use crate::arch::simulated::fp8::fp8_to_f32;
use crate::arch::simulated::warp::{left_operand, product, product_of_bytes};
use crate::arch::simulated::{fault, hooks};
use crate::element::Packet;
use std::alloc::Layout;
use std::cell::Cell;
use std::ops::Range;
use std::panic::Location;

/// A thread's four sums among eight columns. Those of bytes are the bits of integers.
pub type Fragment = [f32; 4];

/// Names sums that the tensor cores hold for a warp.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ticket(pub u16);

impl Ticket {
    /// A signalling NaN, so that any arithmetic changes it. No NaN that came from an f16 has these low bits.
    const NAN: u32 = 0x7f80_0015;
    const NUMBER_SHIFT: u32 = 6;
    /// All but the number, and the bit that arithmetic changes. No sum of bytes is large enough to match.
    const MARK: u32 = 0xff80_003f;

    fn to_bits(self) -> u32 {
        Self::NAN | u32::from(self.0) << Self::NUMBER_SHIFT
    }

    /// The ticket in a thread's registers, if they hold one.
    #[track_caller]
    fn find(sums: &[Fragment]) -> Option<Self> {
        let mut registers = sums.iter().flatten().map(|sum| sum.to_bits());
        let marked = registers.clone().find(|bits| bits & Self::MARK == Self::NAN)?;
        let ticket = Self((marked >> Self::NUMBER_SHIFT) as u16);
        if registers.any(|bits| bits != ticket.to_bits()) {
            let what = "sums were changed after their wgmma, and before its wait and pin. They are used";
            fault(format_args!("{what}"), Location::caller());
        }
        Some(ticket)
    }
}

/// What all four warps of a warpgroup must execute alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WarpgroupInstruction {
    /// `wgmma.fence`
    Begin,
    /// `wgmma.mma_async`
    Multiply(Multiplication),
    /// `wgmma.commit_group`
    Commit,
    /// `wgmma.wait_group`, for all but so many groups.
    Wait(u32),
    /// `setmaxnreg`
    SetRegisters(u32),
}

/// What the operands' bits stand for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Numbers {
    Half,
    Int8,
    Fp8,
}

/// `sums[64, N] = a[64, 16] x b`, with tiles named by their addresses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Multiplication {
    /// Where the results go.
    pub sums: Ticket,
    /// N
    columns: u32,
    /// `None` if it is in registers.
    a: Option<u32>,
    b: u32,
    /// If `b` is `[16, N]` and not `[N, 16]`: the bytes from its first 64 columns to its next.
    b_panels_apart: Option<u32>,
    numbers: Numbers,
    accumulate: bool,
}

impl Multiplication {
    /// The bytes of the rows that warp `warp` of the four reads: its 16 of `a`, and all of `b`.
    pub fn reads(&self, warp: u32) -> impl Iterator<Item = Range<u32>> {
        let rows =
            |tile: u32, count: u32| tile - tile % ROW_BYTES..tile - tile % ROW_BYTES + count * ROW_BYTES;
        let (panels, apart, count) = match self.b_panels_apart {
            Some(apart) => ((self.columns + 63) / 64, apart, 16),
            None => (1, 0, self.columns),
        };
        let b = self.b;
        let a = self.a.map(|a| rows(a + warp * 16 * ROW_BYTES, 16));
        a.into_iter().chain((0..panels).map(move |panel| rows(b + panel * apart, count)))
    }

    /// Works out the 16 rows of warp `warp`. `a` has each lane's registers, and `sums` each lane's fragments.
    pub fn apply(&self, warp: u32, shared: &[Cell<Packet>], a: &[[u32; 4]; 32], sums: &mut [Fragment]) {
        let chunk = |tile: u32, row: usize, chunk: usize| {
            let address = swizzle(tile + row as u32 * ROW_BYTES + chunk as u32 * 16);
            shared[address as usize / 16].get()
        };
        let register = |lane: usize, block: usize| match self.a {
            Some(tile) => chunk(tile, 16 * warp as usize + block % 2 * 8 + lane / 4, block / 2).0[lane % 4],
            None => a[lane][block],
        };
        let fragments = self.columns as usize / 8;
        let halves = left_operand(register);
        for fragment in 0..fragments {
            let bytes = |lane: usize, block| chunk(self.b, 8 * fragment + lane / 4, block).0[lane % 4];
            let products = match self.numbers {
                Numbers::Half => product(&halves, &self.right_operand(fragment, chunk)),
                Numbers::Int8 => product_of_bytes(register, bytes, |byte| byte as i8 as i32)
                    .map(|sums| sums.map(|sum| f32::from_bits(sum as u32))),
                Numbers::Fp8 => product_of_bytes(register, bytes, fp8_to_f32),
            };
            for (own, new) in sums.chunks_exact_mut(fragments).zip(products) {
                let old = if self.accumulate { own[fragment] } else { [0.0; 4] };
                own[fragment] = std::array::from_fn(|i| match self.numbers {
                    Numbers::Int8 => f32::from_bits(old[i].to_bits().wrapping_add(new[i].to_bits())),
                    _ => old[i] + new[i],
                });
            }
        }
    }

    /// One fragment's columns of a `b` of f16, as `[k][column]`.
    fn right_operand(&self, fragment: usize, chunk: impl Fn(u32, usize, usize) -> Packet) -> [[f32; 8]; 16] {
        let mut b = [[0.0; 8]; 16];
        for i in 0..16 {
            if let Some(apart) = self.b_panels_apart {
                b[i] = chunk(self.b + fragment as u32 / 8 * apart, i, fragment % 8).widen().0;
            } else {
                let (column, half) = (i / 2, i % 2);
                let values = chunk(self.b, 8 * fragment + column, half).widen().0;
                b[8 * half..].iter_mut().zip(values).for_each(|(row, value)| row[column] = value);
            }
        }
        b
    }
}

/// The address in a descriptor, of an operand that takes `bytes` of each row.
#[track_caller]
fn tile_address(descriptor: u64, bytes: u32) -> u32 {
    let (address, site) = ((descriptor as u32 & 0x3fff) << 4, Location::caller());
    let (swizzle_mode, eight_rows) = (descriptor >> 62, (descriptor >> 32 & 0x3fff) << 4);
    if (swizzle_mode, eight_rows) != (1, 8 * u64::from(ROW_BYTES)) {
        fault(format_args!("only tiles of swizzled 128-byte rows are simulated, for the wgmma"), site);
    }
    if address % ROW_BYTES + bytes > ROW_BYTES {
        let what = "does not fit in a row of 128 bytes, for the wgmma";
        fault(format_args!("the operand at shared byte {address} {what}"), site);
    }
    address
}

#[track_caller]
fn execute(instruction: WarpgroupInstruction, a: [u32; 4]) {
    hooks().hopper().meet_warpgroup(instruction, a, Location::caller());
}

/// The ticket for these sums, which the tensor cores take over unless they have already.
#[track_caller]
fn hand_over(sums: &mut [Fragment]) -> Ticket {
    let site = Location::caller();
    Ticket::find(sums).unwrap_or_else(|| {
        let ticket = hooks().hopper().hand_over(sums, site);
        sums.fill([f32::from_bits(ticket.to_bits()); 4]);
        ticket
    })
}

fn as_bits<Sum: Accumulator>(sums: &mut [[Sum; 4]]) -> &mut [Fragment] {
    assert!(Layout::new::<Sum>() == Layout::new::<f32>());
    // SAFETY: the layouts agree, and an accumulator is a number, for which any bits are valid.
    unsafe { std::slice::from_raw_parts_mut(sums.as_mut_ptr().cast(), sums.len()) }
}

#[track_caller]
pub(crate) fn multiply<Sum: Accumulator>(
    sums: &mut [[Sum; 4]],
    [a, b]: [u64; 2],
    numbers: Numbers,
    accumulate: bool,
) {
    let sums = as_bits(sums);
    let (a, b, columns) = (Some(tile_address(a, 32)), tile_address(b, 32), 8 * sums.len() as u32);
    let what =
        Multiplication { sums: hand_over(sums), columns, a, b, b_panels_apart: None, numbers, accumulate };
    execute(WarpgroupInstruction::Multiply(what), [0; 4]);
}

#[track_caller]
pub(crate) fn multiply_fragment(sums: &mut [Fragment], a: [u32; 4], b: u64) {
    let (columns, b_panels_apart) = (8 * sums.len() as u32, Some((b as u32 >> 16 & 0x3fff) << 4));
    let (sums, b) = (hand_over(sums), tile_address(b, ROW_BYTES));
    let what = Multiplication {
        sums,
        columns,
        a: None,
        b,
        b_panels_apart,
        numbers: Numbers::Half,
        accumulate: true,
    };
    execute(WarpgroupInstruction::Multiply(what), a);
}

#[track_caller]
pub(crate) fn begin_multiplies() {
    execute(WarpgroupInstruction::Begin, [0; 4]);
}

#[track_caller]
pub(crate) fn commit_multiplies() {
    execute(WarpgroupInstruction::Commit, [0; 4]);
}

#[track_caller]
pub(crate) fn wait_multiplies(pending: u32) {
    execute(WarpgroupInstruction::Wait(pending), [0; 4]);
}

#[track_caller]
pub(crate) fn set_registers(count: u32) {
    execute(WarpgroupInstruction::SetRegisters(count), [0; 4]);
}

#[track_caller]
pub(crate) fn pin<Sum: Accumulator>(sums: &mut [[Sum; 4]]) {
    let sums = as_bits(sums);
    if let Some(ticket) = Ticket::find(sums) {
        hooks().hopper().take_back(ticket, sums, Location::caller());
    }
}

pub(crate) fn unset<Sum: Accumulator>(sums: &mut [[Sum; 4]]) {
    as_bits(sums).fill([f32::NAN; 4]);
}
