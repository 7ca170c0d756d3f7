//! The CPU beside the GPU, and what it costs to wait for each launch.

use ferroclip::cuda::{Gpu, f16};
use ferroclip::unstable::backend::{Backend, Cpu, Linear, Norm, Sequences};
use ferroclip::{Activation, Result};

use crate::suite::{Suite, noise, random};
use crate::table::Work;

/// A hundred kernels that have next to nothing to do.
pub fn launches(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    let (x, mut out) = (random::<f16>(gpu, &[1024])?, gpu.zeros(&[1024])?);
    let mut group = suite.group(Some(gpu), "100 small launches", Work::Time);
    for (name, gpu) in [("synchronised", gpu.with_sync(true)), ("asynchronous", gpu.with_sync(false))] {
        group.bench(name, || (0..100).try_for_each(|_| gpu.relu(&x, &mut out)));
    }
    Ok(())
}

/// The two back ends of the models, on the steps of one SigLIP B/16 layer at batch 16.
pub fn compare(suite: &mut Suite, gpu: Option<&Gpu>) -> Result<()> {
    layer(suite, &Cpu, None)?;
    gpu.map_or(Ok(()), |gpu| layer(suite, gpu, Some(gpu)))
}

fn layer<B: Backend>(suite: &mut Suite, backend: &B, gpu: Option<&Gpu>) -> Result<()> {
    let [images, tokens, heads] = suite.size([16, 196, 12], [1, 9, 1]);
    let (rows, width, hidden) = (images * tokens, 64 * heads, 256 * heads);
    let matrix = |rows, columns| backend.matrix(rows, columns, &noise(rows * columns));
    let floats = |len| backend.floats(&noise(len));
    let (x, qkv, mut out) =
        (matrix(rows, width)?, matrix(rows, 3 * width)?, backend.reserve_matrix(rows * hidden)?);
    let linear = Linear { weight: matrix(hidden, width)?, bias: floats(hidden)? };
    let norm = Norm { gamma: floats(width)?, beta: floats(width)?, epsilon: 1e-6 };

    // The GPU's ceilings say nothing of the CPU.
    let (name, [arithmetic, memory], element) = match gpu {
        Some(_) => ("GPU f16", ["matmul f16", "copy f16"], 2),
        None => ("CPU f32", [""; 2], 4),
    };
    let flops = |products: usize| Work::Flops { count: 2.0 * products as f64, ceiling: arithmetic };
    let bytes = Work::Bytes { count: (2 * rows * width * element) as f64, ceiling: memory };
    suite
        .group(gpu, "batch 16, linear and GELU", flops(rows * width * hidden))
        .bench(name, || backend.linear(&x, &linear, Activation::GeluTanh, None, &mut out));
    suite
        .group(gpu, "batch 16, attention", flops(2 * rows * tokens * width))
        .bench(name, || backend.attention(&qkv, &Sequences::Equal(tokens), heads, false, &mut out));
    suite.group(gpu, "batch 16, layernorm", bytes).bench(name, || backend.layer_norm(&x, &norm, &mut out));
    Ok(())
}
