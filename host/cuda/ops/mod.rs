//! The launchers, as methods of [`Gpu`](super::Gpu). Each checks its shapes, picks a kernel and a grid,
//! and holds the one `unsafe` that promises the kernel stays in bounds.

mod batch_norm;
mod elementwise;
mod gather;
mod global_pool;
mod layout;
mod pool;
mod resize;
mod rows;
mod transpose;

pub use batch_norm::BatchNorm;
pub use layout::Layout;
pub use pool::{PoolRung, Pooling};
pub(crate) use resize::{ImageBatch, Staging};
pub use rows::{RowPlan, RowRung};
pub use transpose::TransposeRung;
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
