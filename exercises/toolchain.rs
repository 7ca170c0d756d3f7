//! Building the exercises for a real GPU, by way of the crate in `ptx/`.

use crate::Result;
use crate::check::Set;
use ferroclip::cuda::{Gpu, KernelSet};
use std::env;
use std::path::PathBuf;
use std::process::Command;
use tempfile::{NamedTempFile, TempPath};

/// A file with the PTX of every exercise that this machine's GPU can run.
pub fn build_ptx(set: Set) -> Result<TempPath> {
    let (arch, modules) = match Gpu::open(0)?.kernels() {
        KernelSet::Basic | KernelSet::Turing => ("compute_75", "basic"),
        _ => ("compute_80", "basic,ampere"),
    };
    let features = if set == Set::Solutions { format!("{modules},solutions") } else { modules.into() };
    let default = || env::home_dir().unwrap_or_default().join(".cache/rust-cuda-1.63");
    let prefix = env::var_os("RUST_CUDA_PREFIX").filter(|prefix| !prefix.is_empty());
    let compiler = prefix.map_or_else(default, PathBuf::from).join("bin/rust-cuda");
    if !compiler.exists() {
        return Err("--gpu needs the kernel toolchain: run toolchain/setup.sh".into());
    }

    let ptx = NamedTempFile::new()?.into_temp_path();
    let mut command = Command::new(compiler);
    command.args([concat!(env!("CARGO_MANIFEST_DIR"), "/exercises/ptx"), arch]).arg(&ptx);
    if !command.args(["--features", &features]).status()?.success() {
        return Err("the exercises do not compile for the GPU, where they are no_std Rust 1.63".into());
    }
    Ok(ptx)
}
