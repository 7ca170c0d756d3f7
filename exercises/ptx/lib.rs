//! The exercises, as the GPU's compiler sees them.

#![no_std]
// `int_roundings` is `div_ceil`, which Rust 1.63 had not yet made stable.
#![feature(int_roundings, register_attr)]
#![register_attr(nvvm_internal)]
#![allow(dead_code, unused_imports, unused_attributes, improper_ctypes_definitions)]

#[cfg_attr(feature = "solutions", path = "../solutions/mod.rs")]
#[cfg_attr(not(feature = "solutions"), path = "../yours/mod.rs")]
mod kernels;
#[path = "../parameters.rs"]
mod parameters;
