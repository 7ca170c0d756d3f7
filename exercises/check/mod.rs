//! The list of exercises, and the check of each.

mod arrays;
mod cases;
mod limits;
mod panics;
mod rig;
#[cfg(test)]
mod wrong_answers;

pub use rig::Device;

use crate::{solutions, yours};

/// A remark on a right answer, or the first mistake in a wrong one. Either is one line.
pub type Verdict = Result<String, String>;

/// Whose answers to check.
#[derive(Clone, Copy, PartialEq)]
pub enum Set {
    Yours,
    Solutions,
}

impl Set {
    pub fn folder(self) -> &'static str {
        match self {
            Self::Yours => "yours",
            Self::Solutions => "solutions",
        }
    }
}

pub struct Exercise {
    /// Its file's name, without `.rs`.
    pub name: &'static str,
    pub check: fn(Set, Device) -> Verdict,
}

/// Takes each exercise's file and kernel. The function in [`cases`] has the kernel's name.
macro_rules! exercises {
    ($($file:ident::$kernel:ident,)*) => {
        &[$(Exercise {
            name: stringify!($file),
            check: |set, device| match set {
                Set::Yours => rig::judge(device, yours::$file::$kernel, cases::$kernel),
                Set::Solutions => rig::judge(device, solutions::$file::$kernel, cases::$kernel),
            },
        },)*]
    };
}

pub const EXERCISES: &[Exercise] = exercises![
    e01_grid_stride::grid_stride,
    e02_overrun::overrun,
    e03_coalescing::coalescing,
    e04_race::race,
    e05_transpose::transpose,
    e06_warp_sum::warp_sum,
    e07_block_sum::block_sum,
    e08_prefix_sum::prefix_sum,
    e09_softmax::softmax,
    e10_layer_norm::layer_norm,
    e11_tiled_matmul::tiled_matmul,
    e12_mma_matmul::mma_matmul,
    e13_conv_epilogue::conv_epilogue,
    e14_attention::attention,
];
