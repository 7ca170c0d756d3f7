//! CLIP and SigLIP inference on GPU kernels written in Rust.

#[doc(hidden)]
mod backend;
#[doc(hidden)]
mod cpu;
pub mod cuda;

mod error;
pub mod input;
mod model;
mod path;
#[doc(hidden)]
pub mod pipeline;
mod reference;
#[doc(hidden)]
mod resize;
mod simulator;
mod store;
#[cfg(test)]
mod testing;

pub use error::{Error, Result};
pub use gpu::Activation;
pub use model::{DEFAULT_MODEL, Device, Embedding, Model, Options};

/// What the program, the examples and the tests use beyond the stable API. Any release may change it.
#[doc(hidden)]
pub mod unstable {
    /// What each kernel computes, as plain loops in f64.
    pub mod reference {
        pub use crate::reference::*;
    }

    /// The operations that a model is made of. [`Gpu`](crate::cuda::Gpu) has them too.
    pub mod backend {
        pub use crate::backend::{Backend, Linear, Norm, Sequences};
        pub use crate::cpu::Cpu;
    }

    /// The small untrained model of `ferroclip tutorial`.
    pub mod tutorial {
        pub use crate::model::tutorial::*;
    }

    pub use crate::cpu::dot;
    pub use crate::model::checkpoint::{Checkpoint, Stored};
    pub use crate::model::repository::Repository;
    pub use crate::model::runner::Timings;
    pub use crate::model::tower::Pass;
    pub use crate::model::{Identity, TowerShape, check_finite};
    pub use crate::path::path_text;
    pub use crate::resize::{Filter, Resize, Size};
    pub use crate::store::*;
}
