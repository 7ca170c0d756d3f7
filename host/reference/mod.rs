//! What each kernel computes, as plain loops in f64. Tests and benchmarks compare the kernels with these.
//!
//! Tensors are row-major slices, and the functions trust their arguments' sizes.

mod products;
mod images;
mod rows;

pub use products::*;
pub use images::*;
pub use rows::*;
