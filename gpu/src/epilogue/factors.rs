//! The biases and row scales of a warp's part of a tile, on their way from global memory into its registers.
//!
//! That takes about as long as a step of the matmul, of which a tile may have only six. So it has two halves:
//! [`Fetched::new`] asks for them, and [`Fetched::arrive`] is the first to need them, and waits. The wgmma
//! kernels put other work in between. The mma kernels need not, as another block runs while one waits.

use super::warp::Spot;
use super::{Epilogue, RowNorm, Squares};
use crate::arch::{lane, WARP};
use crate::element::Half;
use crate::reduce::sum_of_lanes;
use crate::registers::Registers;
use glam::Vec4;

/// The lanes that share a row of a fragment. They also share the loads of its sum of squares.
const TEAM: u32 = 4;
const _: () = assert!(2 * TEAM * 4 * Squares::SPAN == Squares::MAX_WIDTH, "two loads a lane cover any row");

/// Two neighbouring biases out of every 64. Narrow tiles leave the last ones unused.
pub type Biases = Registers<[f32; 2], 4>;

/// Loads that may still be under way, for a lane that has `ROWS` rows.
#[derive(Clone, Copy)]
pub struct Fetched<const ROWS: usize> {
    biases: Biases,
    squares: Registers<Registers<Vec4, 2>, ROWS>,
}

/// A lane's part of the biases, and the scales of its rows.
#[derive(Clone, Copy)]
pub struct Factors<const ROWS: usize> {
    /// For [`WarpEpilogue::share`](super::warp::WarpEpilogue::share).
    pub biases: Biases,
    /// The rows are 8 apart.
    pub scales: Registers<f32, ROWS>,
}

impl<const ROWS: usize> Fetched<ROWS> {
    /// Starts the loads for `8 * ROWS` rows and so many `columns`, from a spot.
    #[inline(always)]
    pub fn new(epilogue: &Epilogue<Half>, Spot { row, column, .. }: Spot, columns: u32) -> Self {
        let mut biases = Biases::splat([0.0; 2]);
        if epilogue.bias.is_some() {
            let bias = |column: u32| epilogue.bias.get(column.min(epilogue.columns - 1));
            unroll!(for i in 0..columns / 64 {
                let left = column + 2 * (i * WARP + lane());
                biases[i] = [bias(left), bias(left + 1)];
            });
        }
        let Squares { sums, parts } = epilogue.norm.squares;
        let mut squares = Registers::splat(Registers::splat(Vec4::ZERO));
        unroll!(for turn in 0..2 {
            let part = 4 * (turn * TEAM + lane() % TEAM);
            if part < parts {
                unroll!(for i in 0..ROWS as u32 {
                    let own = (row + 8 * i + lane() / TEAM).min(epilogue.rows - 1);
                    squares[i][turn] = sums.load(own * parts + part);
                });
            }
        });
        Self { biases, squares }
    }

    /// Turns each row's sum of squares into its scale.
    #[inline(always)]
    pub fn arrive(self, norm: RowNorm) -> Factors<ROWS> {
        let mut scales = Registers::splat(1.0);
        if norm.squares.parts > 0 {
            unroll!(for i in 0..ROWS as u32 {
                let shares = self.squares[i].map(Squares::sum_of_four);
                scales[i] = norm.scale(sum_of_lanes::<TEAM>(shares[0] + shares[1]));
            });
        }
        Factors { biases: self.biases, scales }
    }
}
