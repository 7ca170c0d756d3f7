//! A program written against the first release, which every later one must still compile and run.
//!
//! Never edit `commands.rs`, `kernels.rs`, `model.rs` or `types.rs`: if one fails, a user's program has
//! broken too. This file only says where they run. `FERROCLIP_BIN` names another build of the program.

mod commands;
mod kernels;
mod model;
#[path = "../support/gpu.rs"]
mod real_gpu;
mod types;

use std::io::Write;

use ferroclip::cuda::Gpu;
use ferroclip::{Device, Result};

#[test]
fn the_model_on_the_cpu() -> Result<()> {
    model::run(Device::Cpu)
}

#[test]
fn the_kernels_in_the_simulator() -> Result<()> {
    kernels::run(&Gpu::simulator())
}

#[test]
fn the_model_and_the_kernels_on_a_gpu() -> Result<()> {
    if let Some(why) = real_gpu::reason_to_skip() {
        // Straight to standard error, which the test harness does not capture.
        writeln!(std::io::stderr(), "skipped the released API's test on a GPU: {why}").unwrap();
        return Ok(());
    }
    kernels::run(&Gpu::open(0)?)?;
    model::run(Device::Cuda(0))
}
