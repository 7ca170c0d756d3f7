//! The launchers, as methods of [`Gpu`](super::Gpu). Each checks its shapes, picks a kernel and a grid,
//! and holds the one `unsafe` that promises the kernel stays in bounds.

mod gather;
mod global_pool;
mod resize;
mod rows;

pub(crate) use resize::{ImageBatch, Staging};
pub use rows::{RowPlan, RowRung};
mod attention;
mod conv;
mod epilogue;
mod matmul;
mod patches;
mod product;

pub use attention::Attention;
pub use conv::Convolution;
pub use epilogue::Epilogue;
#[doc(hidden)]
pub use matmul::MatmulRung;
