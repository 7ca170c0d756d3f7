//! How a kernel divides the work, and its shared memory.

use super::STEP;
use crate::element::Half;
use crate::epilogue::warp::{self, WarpEpilogue};
use crate::epilogue::{Epilogue, Form};
use crate::ring::{Layout, Ring};
use crate::tensor_cores::Format;
use crate::view::Shared;

/// The pieces that each consumer warp can have on their way through shared memory.
const SLOTS: u32 = 2;

/// How a kernel divides the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Rows in a tile. There is a consumer warpgroup for every 64.
    pub rows: u32,
    /// Columns in a tile.
    pub columns: u32,
    /// Stages in the ring.
    pub stages: u32,
    /// The blocks in a cluster.
    pub cluster: u32,
    /// How many of a convolution's horizontal taps a step takes. See [`Taps`](super::Taps).
    pub taps: u32,
}

impl Shape {
    /// 128x256 in clusters of two: the most work for each byte loaded.
    pub const LARGE: Self = Self { rows: 128, columns: 256, stages: 4, cluster: 2, taps: 1 };
    /// 128x192 in clusters of two, for a width such as 1,152.
    pub const MEDIUM: Self = Self { columns: 192, stages: 5, ..Self::LARGE };
    /// 128x128 with no cluster, for outputs that wider tiles would fill badly.
    pub const SQUARE: Self = Self { rows: 128, columns: 128, stages: 6, cluster: 1, taps: 1 };
    /// 256x64, for convolutions with few output channels.
    pub const TALL: Self = Self { rows: 256, columns: 64, ..Self::LARGE };
    /// The same, for windows that are three taps wide.
    pub const THREE_TAPS: Self = Self { taps: 3, stages: 3, ..Self::TALL };
    /// 64x128, for few rows. Two blocks fit on a multiprocessor, so the next kernel's can get ready meanwhile.
    pub const SMALL: Self = Self { rows: 64, stages: 4, ..Self::SQUARE };
    /// 64x64, for outputs so small that larger tiles would leave most multiprocessors idle.
    pub const TINY: Self = Self { rows: 64, columns: 64, ..Self::SQUARE };

    /// The dynamic shared memory that a block needs, with the slack to align it.
    pub const fn shared_bytes(self) -> u32 {
        1024 + 2 * (self.ring().shared_len() + self.consumer_warps() * self.epilogue_len())
    }

    /// Whether its tiles are cut down to share an output's rows evenly. Only the lowest are: they serve outputs
    /// of a few tiles, which take as long as their slowest tile takes to load.
    pub const fn is_trimmed(self) -> bool {
        self.rows == Self::TINY.rows
    }

    /// The rows that each tile loads and writes, of an output with `rows`. So 257 make five tiles of 52, not four
    /// of 64 and one that lies almost wholly outside the matrix.
    pub const fn height(self, rows: u32) -> u32 {
        if !self.is_trimmed() {
            return self.rows;
        }
        let tiles = (rows + self.rows - 1) / self.rows;
        (rows + tiles - 1) / tiles
    }

    /// The rows of `a` in a stage. Later taps reach past the tile's, and `b` must start at a multiple of 8.
    pub const fn loaded_rows(self) -> u32 {
        (self.rows + self.taps - 1 + 7) / 8 * 8
    }

    pub(super) const fn ring(self) -> Layout {
        let stage_len = (self.loaded_rows() + self.taps * self.columns) * STEP;
        Layout { stages: self.stages, stage_len, cluster: self.cluster }
    }

    /// The rows of `a` in the ring's current stage, and those of `b` for each tap in turn.
    #[inline(always)]
    pub(super) fn operands(self, ring: Ring) -> [Shared<Half>; 2] {
        [ring.operands(), ring.operands().at(self.loaded_rows() * STEP)]
    }

    pub(super) const fn consumer_warps(self) -> u32 {
        self.rows / 16
    }

    /// The way out for consumer warp number `warp`, whose part of `shared` lies behind the ring.
    #[inline(always)]
    pub(super) fn warp_epilogue<F: Format>(
        self,
        epilogue: &Epilogue<Half>,
        form: Form,
        shared: Shared<Half>,
        warp: u32,
    ) -> WarpEpilogue<'_, F> {
        let own = shared.at(self.ring().shared_len() + warp * self.epilogue_len());
        WarpEpilogue::new(epilogue, form, own, SLOTS)
    }

    const fn epilogue_len(self) -> u32 {
        warp::shared_len(SLOTS, self.columns)
    }
}
