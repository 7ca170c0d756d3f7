//! The epilogue of the tensor-core kernels, which each warp runs on *pieces* of 8 rows by 64 columns.
//!
//! Tensor cores leave a thread two columns in every eight, which would make for 4-byte stores. So the
//! warp applies scale and bias, rounds to f16, and passes each piece through shared memory. It comes
//! back as eight consecutive columns a thread, and a whole 128-byte line for every eight threads.

use super::factors::Biases;
use super::rotary::rotate;
use super::{rectify, Epilogue, Form, Squares};
use crate::activation::{activate, gated, gated_halves, Activation};
use crate::arch::{lane, select, sync_warp, WARP};
use crate::divisor::Divisor;
use crate::element::{Element, Half, Packet};
use crate::reduce::sum_of_lanes;
use crate::registers::Registers;
use crate::tensor_cores::Format;
use crate::view::Shared;
use core::marker::PhantomData;

/// The columns of a piece.
pub const PIECE_COLUMNS: u32 = Squares::SPAN;
/// The padding moves each row on by four banks, so a fragment's eight rows meet no conflict.
const PITCH: u32 = PIECE_COLUMNS + 8;

/// A thread's 16 values of a piece. They go in as eight pairs of one row, and come out as two runs of
/// eight, four rows apart.
pub type Piece = Registers<Packet, 2>;

/// Where in the output a piece belongs.
#[derive(Clone, Copy)]
pub struct Spot {
    /// The piece's first row.
    pub row: u32,
    /// The piece's first column.
    pub column: u32,
    /// Columns from this one on are not written.
    pub end: u32,
    /// Rows from this one on are not written, even if the output has them.
    pub bottom: u32,
}

impl Spot {
    /// A spot with no bottom but the output's.
    #[inline(always)]
    pub fn new(row: u32, column: u32, end: u32) -> Self {
        Self { row, column, end, bottom: u32::MAX }
    }

    /// The spot so many pieces down and across.
    #[inline(always)]
    pub fn plus(self, down: u32, across: u32) -> Self {
        Self { row: self.row + 8 * down, column: self.column + PIECE_COLUMNS * across, ..self }
    }
}

#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct BiasPair([f32; 2]);

/// The f16 values of shared memory that a [`WarpEpilogue`] needs, for a warp with this many columns.
pub const fn shared_len(slots: u32, columns: u32) -> u32 {
    slots * 8 * PITCH + 2 * columns
}

/// One warp's way to the output, for products of the format `F`.
#[derive(Clone, Copy)]
pub struct WarpEpilogue<'a, F> {
    epilogue: &'a Epilogue<Half>,
    form: Form,
    slots: Shared<Half>,
    bias: Shared<f32>,
    /// See [`Self::dropping`].
    dropped: Option<(u32, Divisor)>,
    format: PhantomData<F>,
}

impl<'a, F: Format> WarpEpilogue<'a, F> {
    /// `shared` is this warp's alone, with room for `slots` pieces.
    #[inline(always)]
    pub fn new(epilogue: &'a Epilogue<Half>, form: Form, shared: Shared<Half>, slots: u32) -> Self {
        let len = shared_len(slots, 0);
        let (slots, bias) = (shared.slice(0, len), shared.at(len).cast());
        Self { epilogue, form, slots, bias, dropped: None, format: PhantomData }
    }

    /// The same, but the last `count` rows of every `line` are not written, and the others close up. It has no row scales.
    #[inline(always)]
    pub fn dropping(self, count: u32, line: Divisor) -> Self {
        Self { dropped: (count > 0).then_some((count, line)), ..self }
    }

    /// What the kernel knows of its epilogue.
    #[inline(always)]
    pub fn form(self) -> Form {
        self.form
    }

    /// Gets ready for [`Self::affine`] on so many `columns`: lets every lane see all of their biases.
    #[inline(always)]
    pub fn share(self, biases: Biases, columns: u32) {
        sync_warp();
        unroll!(for i in 0..columns / 64 {
            self.bias.at(2 * lane()).store(i * 64, BiasPair(F::pair_up(biases[i])));
        });
        sync_warp();
    }

    /// The top and the bottom piece of eight fragments from `first`, with their scales and biases.
    #[inline(always)]
    pub fn affine<const N: usize>(
        self,
        sums: &Registers<[F::Sum; 4], N>,
        first: u32,
        scales: [f32; 2],
    ) -> [Piece; 2] {
        let (mut top, mut bottom) = (Piece::splat(Packet::ZERO), Piece::splat(Packet::ZERO));
        unroll!(for i in 0..8 {
            let BiasPair(biases) = self.bias.at(lane() % 4 * 2).load((first + i) * 8);
            let [a, b, c, d] = sums[first + i];
            top[i / 4].0[i as usize % 4] = F::affine([a, b], scales[0], biases);
            bottom[i / 4].0[i as usize % 4] = F::affine([c, d], scales[1], biases);
        });
        [top, bottom]
    }

    /// Applies the activation, before or after the trip through shared memory.
    #[inline(always)]
    pub fn activate(self, piece: Piece) -> Piece {
        let (activation, mut values) = (self.epilogue.activation, piece.map(Packet::widen));
        match self.form {
            Form::Narrowed => return gated_halves(activation.gate(), self.epilogue.fp8_scale, piece),
            Form::Gated if F::IS_ROUGH => return gated_halves(activation.gate(), 1.0, piece),
            Form::Gated => gated::<Half, _>(activation.gate(), &mut values),
            Form::Gelu => activate::<Half, _>(Activation::Gelu, &mut values),
            Form::Relu => activate::<Half, _>(Activation::Relu, &mut values),
            Form::Any if activation != Activation::Identity => activate::<Half, _>(activation, &mut values),
            _ => return piece,
        }
        values.map(Packet::narrow)
    }

    /// Puts a piece into a slot. The warp must synchronise before it is taken, and again after.
    #[inline(always)]
    pub fn put(self, slot: u32, piece: Piece) {
        let mine = self.slots.at(lane() / 4 * PITCH + lane() % 4 * 2).at(slot * 8 * PITCH);
        unroll!(for i in 0..8 {
            mine.store(i * 8, piece[i / 4].0[i as usize % 4]);
        });
    }

    /// Takes a piece from a slot.
    #[inline(always)]
    pub fn take(self, slot: u32) -> Piece {
        let mine = self.slots.at(lane() / 8 * PITCH + lane() % 8 * 8).at(slot * 8 * PITCH);
        Registers([mine.load(0), mine.load(4 * PITCH)])
    }

    /// Loads the residual for [`Self::write`], or in its place the rotary turns. It has far to come, so ask early.
    #[inline(always)]
    pub fn residual(self, spot: Spot) -> Piece {
        let mut piece = Piece::splat(Packet::ZERO);
        unroll!(for run in 0..2 {
            let (row, column, inside) = self.locate(spot, run);
            if self.has_residual() & inside {
                piece[run] = self.epilogue.residual.load(row * self.epilogue.columns + column);
            }
            if self.form == Form::Rotated {
                piece[run] = self.epilogue.rotary.turns(row, column);
            }
        });
        piece
    }

    /// Writes out a piece that was taken and activated. All widths are multiples of 8.
    #[inline(always)]
    pub fn write(self, spot: Spot, mut piece: Piece, residual: Piece) {
        let Epilogue { out, columns, squares, .. } = *self.epilogue;
        unroll!(for run in 0..2 {
            let (row, column, inside) = self.locate(spot, run);
            if self.has_residual() {
                piece[run] = piece[run].plus(residual[run]);
            }
            match self.form {
                Form::Rectified => piece[run] = Packet::narrow(rectify(piece[run].widen())),
                Form::Rotated => piece[run] = Packet::narrow(rotate(piece[run].widen(), residual[run])),
                _ => {}
            }
            if inside && self.form == Form::Narrowed {
                out.store((row * columns + column) / 2, piece[run].to_fp8());
            } else if inside {
                out.store(row * columns + column, piece[run]);
            }
        });
        if self.form == Form::Residual || (self.form == Form::Any && squares.parts > 0) {
            let inside = self.locate(spot, 0).2;
            let own = piece.map(|packet| select(inside, packet.sum_of_squares(), 0.0));
            let sums = own.map(sum_of_lanes::<8>);
            unroll!(for run in 0..2 {
                let (row, column, inside) = self.locate(spot, run);
                if inside & (lane() % 8 == 0) & (squares.parts > 0) {
                    squares.sums.set(row * squares.parts + column / Squares::SPAN, sums[run]);
                }
            });
        }
    }

    /// Activates and writes out a slot value by value, for widths that are no multiple of 8.
    #[inline(always)]
    pub fn write_ragged(self, slot: u32, Spot { row, column, end, bottom }: Spot) {
        for pass in 0..8 * PIECE_COLUMNS / WARP {
            let (y, x) = (pass / 2, pass % 2 * WARP + lane());
            if row + y < self.epilogue.rows.min(bottom) && column + x < end {
                self.epilogue.finish(
                    row + y,
                    column + x,
                    self.slots.get((8 * slot + y) * PITCH + x).to_f32(),
                );
            }
        }
    }

    #[inline(always)]
    fn has_residual(self) -> bool {
        let always = matches!(self.form, Form::Residual | Form::Rectified);
        always || (self.form == Form::Any && self.epilogue.residual.is_some())
    }

    /// The row and column of one of this thread's two runs, and whether it is to be written.
    #[inline(always)]
    fn locate(self, spot: Spot, run: u32) -> (u32, u32, bool) {
        let (row, column) = (spot.row + lane() / 8 + 4 * run, spot.column + lane() % 8 * 8);
        let (row, kept) = self.dropped.map_or((row, true), |(count, line)| {
            let (lines, within) = line.div_rem(row);
            (row - lines * count, within + count < line.get())
        });
        (row, column, kept & (row < self.epilogue.rows.min(spot.bottom)) & (column < spot.end))
    }
}
