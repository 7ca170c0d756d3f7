//! Matrix multiplication, `a[M, K] x b[N, K]ᵀ`, as a ladder with one idea a rung.
//!
//! Both operands have the summed dimension innermost, as a linear layer stores its weights. From the
//! third rung on, the left one is any [`Operand`], which is how [`crate::conv`] makes convolutions of them.

pub mod mma;
pub mod naive;
pub mod register;
pub mod tiled;
pub mod wgmma;

use crate::arch::block_index;
use crate::divisor::Divisor;
use crate::element::Element;
use crate::epilogue::Epilogue;
use crate::view::Global;

/// A matrix that need not be laid out as one: it says where in memory each entry is.
///
/// A thread visits few rows many times, and each column for several rows, so the work of finding an
/// entry is split into a part for its row and a part for its column.
pub trait Operand {
    /// What memory holds.
    type Element: Element;
    /// What is worked out once for a row.
    type Row: Copy;
    /// What is worked out once for a column.
    type Column: Copy;

    /// The memory that [`Operand::locate`] indexes.
    fn data(&self) -> Global<Self::Element>;
    /// How many rows there are, at least one.
    fn rows(&self) -> u32;
    /// Prepares a row as a convolution's `group` sees it. Those past the end repeat the last.
    fn row(&self, row: u32, group: u32) -> Self::Row;
    /// Prepares any column, even one past the end.
    fn column(&self, column: u32) -> Self::Column;
    /// The entry's index, and whether it is in memory at all. If not, the entry is zero.
    fn locate(&self, row: &Self::Row, column: &Self::Column) -> (u32, bool);
    /// How many entries, from a column that is a multiple of this, lie together and aligned: 8, 2 or 1.
    fn run(&self) -> u32;

    /// Whether every eight entries of a row lie together and aligned.
    #[inline(always)]
    fn has_whole_packets(&self) -> bool {
        self.run() == 8
    }

    /// The entry's value.
    #[inline(always)]
    fn get(&self, row: &Self::Row, column: &Self::Column) -> f32 {
        match self.locate(row, column) {
            (index, true) => self.data().get(index).to_f32(),
            _ => 0.0,
        }
    }
}

/// A row-major matrix.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Matrix<T> {
    /// `[rows, columns]`
    pub data: Global<T>,
    /// Rows in the matrix.
    pub rows: u32,
    /// Elements in a row.
    pub columns: u32,
}

impl<T: Element> Operand for Matrix<T> {
    type Element = T;
    type Row = u32;
    type Column = u32;

    #[inline(always)]
    fn data(&self) -> Global<T> {
        self.data
    }

    #[inline(always)]
    fn rows(&self) -> u32 {
        self.rows
    }

    #[inline(always)]
    fn row(&self, row: u32, _group: u32) -> u32 {
        row.min(self.rows - 1) * self.columns
    }

    #[inline(always)]
    fn column(&self, column: u32) -> u32 {
        column
    }

    #[inline(always)]
    fn locate(&self, start: &u32, column: &u32) -> (u32, bool) {
        (start + column, *column < self.columns)
    }

    #[inline(always)]
    fn run(&self) -> u32 {
        if self.columns % 8 == 0 {
            8
        } else {
            1
        }
    }
}

/// The parameter of the rungs that give each block one tile of the output.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Product<A, T> {
    /// `[M, K]`
    pub a: A,
    /// `[N, K]`
    pub b: Matrix<T>,
    /// `[M, N]`
    pub epilogue: Epilogue<T>,
    /// Which block takes which tile.
    pub tiling: Tiling,
}

/// Tiles in the order (row, group, column), so that blocks that run together share rows of `a` in L2.
///
/// A grouped convolution's output columns fall into groups, each with its own `a`. No tile spans two.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Tiling {
    size: [u32; 2],
    group_columns: u32,
    tiles_a_group: Divisor,
    groups: Divisor,
}

/// The part of the output that a block computes.
#[derive(Clone, Copy)]
pub struct Tile {
    /// The tile's first row.
    pub row: u32,
    /// The tile's first column.
    pub column: u32,
    /// Where its group's columns end, which may be inside the tile.
    pub end: u32,
    /// The convolution's group, or 0.
    pub group: u32,
}

impl Tiling {
    /// Tiles of `size` rows and columns, over `groups` groups of `group_columns` each.
    pub fn new(size: [u32; 2], groups: u32, group_columns: u32) -> Self {
        let tiles_a_group = Divisor::new((group_columns + size[1] - 1) / size[1]);
        Self { size, group_columns, tiles_a_group, groups: Divisor::new(groups) }
    }

    /// The blocks to launch for an output of `rows` rows.
    pub fn blocks(&self, rows: u32) -> u32 {
        (rows + self.size[0] - 1) / self.size[0] * self.groups.get() * self.tiles_a_group.get()
    }

    /// Whether every tile's columns start and end at multiples of 8.
    #[inline(always)]
    pub fn whole_chunks(&self) -> bool {
        self.group_columns % 8 == 0
    }

    /// This block's tile.
    #[inline(always)]
    pub fn tile(&self) -> Tile {
        let (rest, across) = self.tiles_a_group.div_rem(block_index());
        let (down, group) = self.groups.div_rem(rest);
        let start = group * self.group_columns;
        Tile {
            row: down * self.size[0],
            column: start + across * self.size[1],
            end: start + self.group_columns,
            group,
        }
    }
}
