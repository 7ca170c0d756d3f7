//! A whole GPU program, run in the simulator. `docs/guide/first-kernel.md` walks through it.

use ferroclip::cuda::{Gpu, Grid, Launch};
use gpu::arch::*;
use gpu::kernel;
use gpu::view::Global;
use std::process::ExitCode;

/// The kernel's arguments. A `Global` is an array in the GPU's memory.
#[repr(C)]
struct Add {
    a: Global<f32>,
    b: Global<f32>,
    out: Global<f32>,
    len: u32,
}

kernel! {
    /// `out = a + b`. Every thread runs this, and adds one pair.
    #[launch("basic", threads = 256)]
    pub fn add(p: &Add) {
        let i = block_index() * block_size() + thread_index();
        if i < p.len {
            p.out.set(i, p.a.get(i) + p.b.get(i));
        }
    }
}

fn run() -> ferroclip::Result<()> {
    let gpu = Gpu::simulator();
    let len = 1000;
    let a = gpu.tensor(&[len], &Vec::from_iter((0..len).map(|i| i as f32)))?;
    let b = gpu.tensor(&[len], &vec![0.5f32; len])?;
    let out = gpu.zeros::<f32>(&[len])?;

    let p = Add { a: gpu.view(&a)?, b: gpu.view(&b)?, out: gpu.view(&out)?, len: len as u32 };
    let blocks = p.len.div_ceil(256);
    // SAFETY: the tensors outlive the launch, and each thread keeps to its own element of them.
    unsafe { gpu.launch(add(), Grid::new(blocks, 256), &p) }?;

    let sums = out.to_vec()?;
    println!("{blocks} blocks gave {:?} ... {:?}", &sums[..3], &sums[len - 3..]);
    Ok(())
}

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
