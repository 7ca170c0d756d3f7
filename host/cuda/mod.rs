//! The GPU: a [`Gpu`] handle, [`Tensor`]s in its memory, and one safe launcher for each operation.
//!
//! ```no_run
//! use ferroclip::cuda::{Epilogue, Gpu};
//!
//! let gpu = Gpu::open(0)?;
//! let a = gpu.tensor(&[1, 2], &[1.0f32, 2.0])?;
//! let b = gpu.tensor(&[1, 2], &[3.0f32, 4.0])?;
//! let mut out = gpu.zeros(&[1, 1])?;
//! gpu.matmul(&a, &b, Epilogue::new(), &mut out)?;
//! assert_eq!(out.to_vec()?, [11.0]);
//! # Ok::<(), ferroclip::Error>(())
//! ```
//!
//! Launchers check their arguments, queue a kernel and return. Reading a tensor waits for the queue.
//! Items that this documentation hides, such as single rungs and the simulator, are unstable.

mod arena;
mod backend;
mod driver;
mod foreign;
mod gpu;
mod images;
mod kernel_set;
mod launch;
mod memory;
mod ops;
mod tensor;
mod tensor_map;
mod transfer;

pub use self::gpu::{Gpu, GpuInfo};
pub use self::kernel_set::KernelSet;
#[doc(hidden)]
pub use self::{
    foreign::Launch,
    gpu::Event,
    launch::{Grid, Sample, Work},
    memory::Pinned,
};
pub use half::f16;
pub use ops::*;
pub use tensor::{Float, Tensor, Value};
