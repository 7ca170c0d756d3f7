//! `cargo bench`: every ladder and the choices around it, ending in one table. See docs/benchmarks.md.
//!
//! `cargo test --bench kernels` is a dry run: each benchmark once, on tiny sizes, and in the simulator if
//! there is no GPU. With `FERROCLIP_REQUIRE_GPU=1`, having none is an error.

mod cublas;
mod devices;
mod jpeg;
mod memory;
mod products;
#[path = "../../tests/support/gpu.rs"]
mod real_gpu;
mod suite;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;

use ferroclip::cuda::{Gpu, f16};
use ferroclip::{Error, Result};

use crate::cublas::Cublas;
use crate::suite::Suite;

fn main() -> ExitCode {
    // Cargo passes this to a benchmark, and not to a test.
    let mut suite = Suite::new(!std::env::args().any(|argument| argument == "--bench"));
    let outcome = run(&mut suite).and_then(|notes| report(&suite, &notes));
    if let Err(error) = &outcome {
        eprintln!("error: {error}");
    }
    if outcome.is_ok() && suite.failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Returns what the table's reader should know: the hardware, and what was left out.
fn run(suite: &mut Suite) -> Result<String> {
    let cpu = format!("CPU: {} threads.", rayon::current_num_threads());
    let gpu = match real_gpu::reason_to_skip() {
        Some(_) if suite.dry_run => Gpu::simulator(),
        Some(why) => {
            devices::compare(suite, None)?;
            return Ok(format!(
                "{cpu} Left out, as there is {why}: the ladders, block sizes, activations, fused convolution, \
                 attention, JPEG, launches and cuBLAS."
            ));
        }
        None => Gpu::open(0)?,
    };
    let cublas = Cublas::open(&gpu);
    products::run(suite, &gpu, cublas.as_ref().ok())?;
    memory::run::<f16>(suite, &gpu)?;
    memory::run::<f32>(suite, &gpu)?;
    jpeg::run(suite, &gpu);
    devices::launches(suite, &gpu)?;
    devices::compare(suite, Some(&gpu))?;

    let (name, (major, minor)) = (&gpu.info().name, gpu.info().driver_version);
    let left_out = cublas.err().map(|why| format!(" cuBLAS is left out: {why}.")).unwrap_or_default();
    Ok(format!("GPU: {name}, CUDA {major}.{minor}, {} kernels. {cpu}{left_out}", gpu.kernels()))
}

fn report(suite: &Suite, notes: &str) -> Result<()> {
    if suite.rows.is_empty() {
        return Ok(());
    }
    let report = format!("{}\n{notes}\n", table::markdown(&suite.rows));
    println!("\n{report}");
    if suite.dry_run {
        println!("This was a dry run, whose figures mean nothing. `cargo bench` passes --bench to measure.");
        return Ok(());
    }
    let folder = std::env::var_os("CRITERION_HOME").map_or("target/criterion".into(), PathBuf::from);
    let path = folder.join("kernels.md");
    let written = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, report));
    written.map_err(|error| Error::File { path: path.clone(), cause: error.to_string() })?;
    println!("The table is also in {}.", path.display());
    Ok(())
}
