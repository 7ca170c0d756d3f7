//! What each kernel computes, as plain loops in f64. Tests and benchmarks compare the kernels with these.
//!
//! Tensors are row-major slices, and the functions trust their arguments' sizes.

mod images;
mod products;
mod rows;

pub use images::*;
pub use products::*;
pub use rows::*;
