//! CLIP and SigLIP inference on GPU kernels written in Rust.

mod backend;

mod error;
pub mod input;

pub use error::{Error, Result};
pub use gpu::Activation;
