//! CLIP and SigLIP inference on GPU kernels written in Rust.
//!
//! ```no_run
//! let mut model = ferroclip::Model::load(ferroclip::DEFAULT_MODEL)?;
//! let images = model.embed_images(&["cat.jpg"])?;
//! let texts = model.embed_texts(&["a photo of a cat", "a photo of a dog"])?;
//! let cosines = model.similarity(&images, &texts)?;
//! println!("{:?}", model.probabilities(&cosines[0]));
//! # Ok::<(), ferroclip::Error>(())
//! ```
//!
//! A [`Model`] runs on a GPU where there is one, and otherwise on the CPU. The [`Engine`] beneath it is for
//! streams, bytes, bad inputs and many threads. [`cuda`] has the kernels by themselves:
//! a device, tensors, and one safe launcher for each operation.
//!
//! # Stability
//!
//! What this documentation shows is stable. Whatever it hides is for the program, the tests and the
//! benchmarks, and any release may change it: the module `unstable`, single rungs and tiles, the
//! simulator, and the `gpu` crate.

mod backend;
mod cpu;
pub mod cuda;
mod engine;
mod error;
mod input;
mod jobs;
mod memory;
mod model;
mod panics;
mod path;
mod python_json;
mod reference;
mod resize;
mod server;
mod simulator;
mod store;
mod store_layout;
#[cfg(test)]
mod testing;
mod tutorial;
mod vector;

pub use engine::{
    Answer, Answers, DEFAULT_MODEL, Device, Embedding, Engine, Feed, Input, Model, Options, Precision,
    Request, Timings,
};
pub use error::{Error, Result};
pub use gpu::Activation;

/// What the program, the examples and the tests use beyond the stable API. Any release may change it.
#[doc(hidden)]
pub mod unstable {
    /// The operations that a model is made of. [`Gpu`](crate::cuda::Gpu) has them too.
    pub mod backend {
        pub use crate::backend::{Backend, Linear, NO_ROW, Norm, Patches, Sequences};
        pub use crate::cpu::Cpu;
    }

    /// What each kernel computes, as plain loops in f64.
    pub mod reference {
        pub use crate::reference::*;
    }

    /// An engine behind HTTP.
    pub mod server {
        pub use crate::server::{Limits, Settings, serve};
    }

    /// The small untrained model of `ferroclip tutorial`.
    pub mod tutorial {
        pub use crate::tutorial::*;
    }

    pub use crate::engine::device::Processor;
    pub use crate::engine::{Pass, Staged};
    pub use crate::input::{image, source, text};
    pub use crate::jobs::*;
    pub use crate::model::files::checkpoint::{Checkpoint, Stored};
    pub use crate::model::files::repository::Repository;
    pub use crate::model::{Identity, TowerShape, cached_revision_v1};
    pub use crate::panics::silence_contained_panics;
    pub use crate::path::path_text;
    pub use crate::resize::{Filter, Resize, Size};
    pub use crate::simulator::{GlobalTraffic, SharedTraffic, Traffic};
    pub use crate::store::*;
    pub use crate::vector::dot;
}

/// Has `cargo test` compile the manual's Rust examples.
#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct Manual;
