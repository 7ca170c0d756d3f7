//! ferroclip's side of `benches/peers/race.py`.
//!
//! Each line of standard input is JSON: a job to set up, or `{"time": N}` to run the last job `N`
//! times. Each gets one line back: the seconds that one run took, by CUDA events on a GPU.

use std::io::BufRead;
use std::path::PathBuf;
use std::time::Instant;

use ferroclip::cuda::{Attention, Convolution, Epilogue, Float, Gpu, Layout, Pooling, Tensor, f16};
use ferroclip::unstable::Staged;
use ferroclip::unstable::backend::{Backend, Linear, Patches};
use ferroclip::{Activation, Device, Engine, Options, Precision, Result};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Time(u32),
    Images { model: PathBuf, kernels: String, precision: String, batch: usize },
    CpuImages { model: PathBuf, batch: usize },
    Texts { model: PathBuf, batch: usize, lengths: [usize; 2] },
    Matmul { size: [usize; 3], gelu: bool },
    Attention { batch: usize, heads: usize, tokens: usize, head_size: usize },
    Conv { batch: usize, side: usize, channels: usize },
    Patches { batch: usize, patch: usize, width: usize },
    Memory { operation: Operation, half: bool, shape: Vec<usize> },
}

/// A kernel that is bound by memory.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Operation {
    LayerNorm,
    Softmax,
    Relu,
    Add,
    Transpose,
    Pool { channels_last: bool, average: bool, window: usize },
}

/// Queues one run of a job.
type Job<'a> = &'a mut dyn FnMut() -> Result<()>;

fn main() -> Result<()> {
    let mut requests = std::io::stdin()
        .lock()
        .lines()
        .map(|line| serde_json::from_str(&line.expect("a line of text")).expect("a request"))
        .peekable();
    let mut opened = None;
    while let Some(request) = requests.next() {
        let mut serve = |gpu: Option<&Gpu>, job: Job| {
            let mut repeats = 2;
            loop {
                println!("{}", seconds(gpu, job, repeats)?);
                match requests.next_if(|request| matches!(request, Request::Time(_))) {
                    Some(Request::Time(count)) => repeats = count,
                    _ => return Ok(()),
                }
            }
        };
        if let Request::CpuImages { model, batch } = request {
            let mut options = Options::default();
            (options.device, options.batch_size) = (Device::Cpu, Some(batch));
            with_image_job(Engine::load_with(model, &options)?, batch, &mut |job| serve(None, job))?;
        } else {
            let gpu = opened.take().map_or_else(|| Gpu::open(0), Ok)?;
            with_job(&gpu, request, &mut |job| serve(Some(&gpu), job))?;
            opened = Some(gpu);
        }
    }
    Ok(())
}

fn seconds(gpu: Option<&Gpu>, job: Job, repeats: u32) -> Result<f64> {
    // One run ahead of the clock keeps the host's launch delay out of the time.
    job()?;
    let mut runs = || (0..repeats).try_for_each(|_| job());
    let start = Instant::now();
    let time = match gpu {
        Some(gpu) => gpu.time(runs)?,
        None => runs().map(|()| start.elapsed())?,
    };
    Ok(time.as_secs_f64() / f64::from(repeats))
}

fn with_image_job(engine: Engine, batch: usize, serve: &mut dyn FnMut(Job) -> Result<()>) -> Result<()> {
    with_staged_job(engine.stage_images(batch)?, batch, serve)
}

fn with_staged_job(mut staged: Staged, batch: usize, serve: &mut dyn FnMut(Job) -> Result<()>) -> Result<()> {
    assert_eq!(staged.count, batch, "the batch does not fit");
    serve(&mut || staged.pass().enqueue(true))
}

fn options(batch: usize, precision: Precision) -> Options {
    let mut options = Options::default();
    (options.batch_size, options.precision) = (Some(batch), precision);
    options
}

/// Sets a job for the GPU up, and lends it to `serve`.
fn with_job(gpu: &Gpu, request: Request, serve: &mut dyn FnMut(Job) -> Result<()>) -> Result<()> {
    let random = |shape: &[usize]| normal::<f16>(gpu, shape, 1.0);
    match request {
        Request::Time(_) | Request::CpuImages { .. } => panic!("that is no job for the GPU"),
        Request::Images { model, kernels, precision, batch } => {
            let gpu = gpu.with_kernels(kernels.parse()?)?;
            with_image_job(Engine::load_on(model, gpu, &options(batch, precision.parse()?))?, batch, serve)
        }
        Request::Texts { model, batch, lengths: [shortest, longest] } => {
            let engine = Engine::load_on(model, gpu.clone(), &options(batch, Precision::F16))?;
            let id = |_| fastrand::u32(..engine.vocabulary() as u32);
            let texts: Vec<Vec<u32>> =
                (0..batch).map(|_| (0..fastrand::usize(shortest..=longest)).map(id).collect()).collect();
            with_staged_job(engine.stage_tokens(&texts)?, batch, serve)
        }
        Request::Matmul { size: [m, n, k], gelu } => {
            let (a, b) = (random(&[m, k])?, normal(gpu, &[n, k], (k as f32).powf(-0.5))?);
            let (bias, mut out) = (normal(gpu, &[n], 1.0)?, gpu.zeros(&[m, n])?);
            let activation = if gelu { Activation::GeluTanh } else { Activation::Identity };
            serve(&mut || gpu.matmul(&a, &b, Epilogue::new().bias(&bias).activation(activation), &mut out))
        }
        Request::Attention { batch, heads, tokens, head_size } => {
            let (rows, width) = (batch * tokens, heads * head_size);
            let (qkv, mut out) = (random(&[rows, 3 * width])?, gpu.zeros(&[rows, width])?);
            serve(&mut || gpu.attention(&qkv, Attention::new(heads, tokens), &mut out))
        }
        Request::Memory { operation, half: true, shape } => {
            with_memory_job::<f16>(gpu, operation, &shape, serve)
        }
        Request::Memory { operation, shape, .. } => with_memory_job::<f32>(gpu, operation, &shape, serve),
        Request::Patches { batch, patch, width } => {
            let (geometry, depth) =
                (Patches { images: batch, height: 224, width: 224, patch }, 3 * patch * patch);
            let (rows, depth) = (batch * (224 / patch).pow(2), depth.next_multiple_of(8));
            let bytes = Vec::from_iter((0..batch * 224 * 224 * 3).map(|_| fastrand::u8(..)));
            let (pixels, weight) = (
                gpu.tensor(&[bytes.len()], &bytes)?,
                normal(gpu, &[width, depth], (depth as f32).powf(-0.5))?,
            );
            let layer = Linear { weight, bias: normal(gpu, &[width], 1.0)? };
            let (mut unfolded, mut out) = (gpu.zeros(&[rows, depth])?, gpu.zeros(&[rows, width])?);
            serve(&mut || gpu.embed_patches(&pixels, geometry, &layer, &mut unfolded, &mut out))
        }
        Request::Conv { batch, side, channels } => {
            let (input, mut out) =
                (random(&[batch, side, side, channels])?, gpu.zeros(&[batch, side, side, channels])?);
            let weights = normal(gpu, &[channels, 3, 3, channels], (9.0 * channels as f32).powf(-0.5))?;
            let (bias, convolution) = (normal(gpu, &[channels], 1.0)?, Convolution::new().padding(&[1]));
            let epilogue = || Epilogue::new().bias(&bias).activation(Activation::Relu);
            serve(&mut || gpu.conv(&input, &weights, &convolution, epilogue(), &mut out))
        }
    }
}

fn with_memory_job<T: Float>(
    gpu: &Gpu,
    operation: Operation,
    shape: &[usize],
    serve: &mut dyn FnMut(Job) -> Result<()>,
) -> Result<()> {
    let (x, mut out) = (normal::<T>(gpu, shape, 1.0)?, gpu.zeros(shape)?);
    match operation {
        Operation::LayerNorm => {
            let (gamma, beta) = (normal(gpu, &shape[1..], 1.0)?, normal(gpu, &shape[1..], 1.0)?);
            serve(&mut || gpu.layer_norm(&x, &gamma, &beta, 1e-5, &mut out))
        }
        Operation::Softmax => serve(&mut || gpu.softmax(&x, &mut out)),
        Operation::Relu => serve(&mut || gpu.relu(&x, &mut out)),
        Operation::Add => {
            let y = normal(gpu, shape, 1.0)?;
            serve(&mut || gpu.add(&x, &y, &mut out))
        }
        Operation::Transpose => {
            out.reshape(&[shape[1], shape[0]])?;
            serve(&mut || gpu.transpose(&x, &mut out))
        }
        Operation::Pool { channels_last, average, window } => {
            let layout = if channels_last { Layout::ChannelsLast } else { Layout::ChannelsFirst };
            let pooling = if average { Pooling::average([window; 2]) } else { Pooling::max([window; 2]) };
            let pooling = pooling.stride([2; 2]).padding([(window - 1) / 2; 2]);
            out.reshape(&pooling.output_shape(shape, layout)?)?;
            serve(&mut || gpu.pool(&x, layout, pooling, &mut out))
        }
    }
}

/// Normal values, as PyTorch's side has: a GPU at its power limit is quicker on duller ones.
fn normal<T: Float>(gpu: &Gpu, shape: &[usize], deviation: f32) -> Result<Tensor<T>> {
    const PERIOD: usize = 1_000_003;
    let draw = |_| {
        let (radius, angle) =
            ((-2.0 * (1.0 - fastrand::f32()).ln()).sqrt(), std::f32::consts::TAU * fastrand::f32());
        T::from_f32(deviation * radius * angle.cos())
    };
    let len: usize = shape.iter().product();
    let period: Vec<T> = (0..len.min(PERIOD)).map(draw).collect();
    gpu.tensor(shape, &period.repeat(len.div_ceil(PERIOD))[..len])
}
