//! Compiles `kernels/` to PTX with the toolchain that ferroclip's `toolchain/setup.sh` installs.

use std::{env, process::Command};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=kernels");
    println!("cargo::rerun-if-env-changed=RUST_CUDA_PREFIX");
    let prefix = match env::var("RUST_CUDA_PREFIX") {
        Ok(prefix) if !prefix.is_empty() => prefix,
        _ => env::var("HOME")? + "/.cache/rust-cuda-1.63",
    };
    let ptx = env::var("OUT_DIR")? + "/kernels.ptx";
    let status = Command::new(format!("{prefix}/bin/rust-cuda"))
        .args(["kernels", "compute_75", &ptx])
        .status()
        .map_err(|error| format!("no toolchain in {prefix} ({error}): run toolchain/setup.sh"))?;
    if status.success() { Ok(()) } else { Err("kernels/ does not compile".into()) }
}
