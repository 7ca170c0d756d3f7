//! The host's half: copies two vectors to the GPU, launches the kernel, and checks its answer.

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg, sys::is_culib_present};

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // SAFETY: this opens the driver's library, whose initialisers have no preconditions.
    if !unsafe { is_culib_present() } {
        return Err("no NVIDIA driver is installed".into());
    }
    let context = CudaContext::new(0)?;
    let stream = context.default_stream();
    let saxpy = context.load_module(PTX.into())?.load_function("saxpy")?;

    let (a, len) = (2.0f32, 1_000_000u32);
    let x = stream.clone_htod(&(0..len).map(|i| i as f32).collect::<Vec<_>>())?;
    let mut y = stream.clone_htod(&vec![1.0f32; len as usize])?;

    let mut launch = stream.launch_builder(&saxpy);
    launch.arg(&a).arg(&x).arg(&mut y).arg(&len);
    // SAFETY: the arguments have the kernel's types, and `x` and `y` hold `len` floats each.
    unsafe { launch.launch(LaunchConfig::for_num_elems(len)) }?;

    let y = stream.clone_dtoh(&y)?;
    assert!((0..len).all(|i| y[i as usize] == a * i as f32 + 1.0), "the kernel's answer is wrong");
    println!("saxpy of {len} elements on {}: {:?} ...", context.name()?, &y[..4]);
    Ok(())
}
