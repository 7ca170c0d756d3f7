//! Every kernel of ferroclip.
//!
//! This crate is compiled twice: to PTX by rust-cuda, and natively, where it gives the host the
//! kernels' parameter structs and lets the simulator run their source. Its API is unstable.
//!
//! Read [`view`] and [`kernel!`] first, then any kernel. [`matmul`] holds the longest ladder.
//! `docs/guide/` explains how they are built, and how to add one.

#![cfg_attr(
    target_os = "cuda",
    no_std,
    feature(asm_const, asm_experimental_arch, register_attr),
    register_attr(nvvm_internal),
    // Each PTX module holds the kernels of one architecture, and leaves the others' code unused.
    allow(dead_code, unused_imports, unused_macros, unused_attributes, improper_ctypes_definitions)
)]
#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

#[macro_use]
pub mod kernel;
#[macro_use]
pub mod registers;
#[macro_use]
pub mod view;
#[macro_use]
pub mod vector;
#[macro_use]
pub mod row;

pub mod activation;
pub mod arch;
pub mod attention;
pub mod batch;
pub mod batch_norm;
pub mod conv;
pub mod divisor;
pub mod dot;
pub mod element;
pub mod elementwise;
pub mod epilogue;
pub mod gather;
pub mod grids;
pub mod jpeg;
pub mod matmul;
pub mod norm;
pub mod patches;
pub mod pool;
pub mod quantise;
pub mod reduce;
pub mod resize;
mod ring;
pub mod scan;
pub mod softmax;
pub mod tensor_cores;
pub mod transpose;
pub mod unfold;

pub use activation::Activation;
