//! The launchers, as methods of [`Gpu`](super::Gpu). Each checks its shapes, picks a kernel and a grid,
//! and holds the one `unsafe` that promises the kernel stays in bounds.

mod attention;
mod batch_norm;
mod conv;
mod conv_pixels;
mod elementwise;
mod epilogue;
mod gather;
mod global_pool;
mod grids;
mod int8;
pub(super) mod jpeg;
mod layout;
mod matmul;
mod patches;
mod pool;
mod product;
pub(super) mod resize;
mod rows;
mod scan;
mod transpose;
mod wgmma_plan;

pub use attention::Attention;
pub use batch_norm::BatchNorm;
pub use conv::Convolution;
pub use epilogue::Epilogue;
pub use jpeg::HuffmanRung;
pub use layout::Layout;
pub use matmul::MatmulRung;
pub use pool::{PoolRung, Pooling};
pub use rows::{RowPlan, RowRung};
pub use transpose::TransposeRung;
