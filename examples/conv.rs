//! One convolution of any rank, with its bias and activation fused.
//!
//! ```text
//! cargo run --release --example conv -- --rank 3 --size 8 --activation swish --verify --time
//! ```

use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use ferroclip::cuda::{Convolution, Epilogue, Float, Gpu, KernelSet, Tensor, f16};
use ferroclip::unstable::reference::{self, Conv, ConvAxis};
use ferroclip::{Activation, Error, Result};

/// Runs a convolution on the GPU, or in the simulator if there is none.
///
/// Each list has one value for every spatial axis, or one for all: `--size 16,24`.
#[derive(Parser)]
struct Args {
    /// The spatial axes, from 1 to 6
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=6))]
    rank: u8,
    /// The images in the batch
    #[arg(long, default_value_t = 2)]
    batch: usize,
    /// The input's positions
    #[arg(long, value_delimiter = ',', default_value = "8")]
    size: Vec<usize>,
    /// The window's taps
    #[arg(long, value_delimiter = ',', default_value = "3")]
    window: Vec<usize>,
    /// From one window to the next
    #[arg(long, value_delimiter = ',', default_value = "1")]
    stride: Vec<usize>,
    /// Zeros at both ends
    #[arg(long, value_delimiter = ',', default_value = "1")]
    padding: Vec<usize>,
    /// From one tap to the next
    #[arg(long, value_delimiter = ',', default_value = "1")]
    dilation: Vec<usize>,
    /// The input's channels
    #[arg(long, default_value_t = 16)]
    channels: usize,
    /// The output's channels
    #[arg(long, default_value_t = 32)]
    outputs: usize,
    /// Splits the channels into this many separate convolutions
    #[arg(long, default_value_t = 1)]
    groups: usize,
    /// identity, relu, sigmoid, tanh, gelu, gelu-tanh, quick-gelu or swish
    #[arg(long, default_value = "relu", value_parser = activation)]
    activation: Activation,
    /// What the input, the weights and the bias hold
    #[arg(long, value_enum, default_value_t = Init::Random)]
    init: Init,
    /// Store f32 instead of f16
    #[arg(long)]
    f32: bool,
    /// basic, turing, ampere or hopper [default: the best that the GPU can run]
    #[arg(long)]
    kernels: Option<KernelSet>,
    /// Compare every output with a plain f64 loop on the CPU
    #[arg(long)]
    verify: bool,
    /// Time the kernel
    #[arg(long)]
    time: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Init {
    /// From -1 to 1
    Random,
    /// Whole numbers from -2 to 2, whose sums are exact
    Integers,
    /// Ones, so that each sum counts its taps that are inside the image
    Ones,
}

fn activation(name: &str) -> Result<Activation, &'static str> {
    let matches = |activation: &Activation| {
        format!("{activation:?}").eq_ignore_ascii_case(&name.replace(['-', '_'], ""))
    };
    Activation::ALL.iter().copied().find(matches).ok_or("there is no such activation; --help lists them")
}

fn main() -> ExitCode {
    let args = Args::parse();
    let outcome = if args.f32 { run::<f32>(&args) } else { run::<f16>(&args) };
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run<T: Float>(args: &Args) -> Result<()> {
    let (gpu, timed_runs) = match Gpu::open(0) {
        Err(Error::NoGpu(_)) => (Gpu::simulator(), 1),
        gpu => (gpu?, 20),
    };
    let gpu = gpu.with_kernels(args.kernels.unwrap_or(gpu.kernels()))?;
    let (size, window) = (args.each_axis("size", &args.size)?, args.each_axis("window", &args.window)?);
    let mut random = fastrand::Rng::with_seed(0);
    let input =
        args.init.tensor::<T>(&gpu, &mut random, &[&[args.batch], &*size, &[args.channels]].concat())?;
    let weight_shape = [&[args.outputs], &*window, &[args.channels / args.groups.max(1)]].concat();
    let weights = args.init.tensor::<T>(&gpu, &mut random, &weight_shape)?;
    let bias = args.init.tensor::<f32>(&gpu, &mut random, &[args.outputs])?;

    let convolution = Convolution::new()
        .stride(&args.stride)
        .padding(&args.padding)
        .dilation(&args.dilation)
        .groups(args.groups);
    let mut out = gpu.zeros::<T>(&convolution.output_shape(input.shape(), weights.shape())?)?;
    let launch = |out: &mut Tensor<T>| {
        gpu.conv(&input, &weights, &convolution, Epilogue::new().bias(&bias).activation(args.activation), out)
    };
    launch(&mut out)?;
    let values = read(&out)?;

    println!("device: {} ({} kernels)", gpu.info().name, gpu.kernels());
    println!("input {:?}, weights {:?}, output {:?}", input.shape(), weights.shape(), out.shape());
    println!("first outputs: {:.3?}", &values[..values.len().min(6)]);
    if args.time {
        let seconds =
            (gpu.time(|| (0..timed_runs).try_for_each(|_| launch(&mut out)))? / timed_runs).as_secs_f64();
        let flops = 2.0 * out.len() as f64 * (weights.len() / args.outputs.max(1)) as f64;
        println!("time: {:.3} ms, {:.3} TFLOP/s", seconds * 1e3, flops / seconds / 1e12);
    }
    if args.verify {
        let (sums, bias) = (args.reference()?.apply(&read(&input)?, &read(&weights)?), read(&bias)?);
        let finish = |(sum, bias): (&f64, &f64)| reference::activate(args.activation, sum + bias);
        verify(&values, &sums.iter().zip(bias.iter().cycle()).map(finish).collect::<Vec<_>>(), args.f32)?;
    }
    Ok(())
}

impl Args {
    fn each_axis(&self, option: &str, values: &[usize]) -> Result<Vec<usize>> {
        match values {
            &[all] => Ok(vec![all; self.rank.into()]),
            _ if values.len() == usize::from(self.rank) => Ok(values.to_vec()),
            _ => Err(Error::Invalid(format!(
                "--{option} has {} values, but the rank is {}",
                values.len(),
                self.rank
            ))),
        }
    }

    fn reference(&self) -> Result<Conv> {
        let (size, window) = (self.each_axis("size", &self.size)?, self.each_axis("window", &self.window)?);
        let (stride, padding) =
            (self.each_axis("stride", &self.stride)?, self.each_axis("padding", &self.padding)?);
        let dilation = self.each_axis("dilation", &self.dilation)?;
        let axis = |i: usize| ConvAxis {
            size: size[i],
            taps: window[i],
            stride: stride[i],
            padding: padding[i],
            dilation: dilation[i],
        };
        let axes = (0..size.len()).map(axis).collect();
        Ok(Conv {
            images: self.batch,
            axes,
            inputs: self.channels,
            outputs: self.outputs,
            groups: self.groups,
        })
    }
}

impl Init {
    fn tensor<T: Float>(self, gpu: &Gpu, random: &mut fastrand::Rng, shape: &[usize]) -> Result<Tensor<T>> {
        let mut tensor = gpu.zeros(shape)?;
        let value = |_| match self {
            Self::Random => 2.0 * random.f32() - 1.0,
            Self::Integers => random.i8(-2..=2).into(),
            Self::Ones => 1.0,
        };
        tensor.write(&(0..tensor.len()).map(value).map(T::from_f32).collect::<Vec<_>>())?;
        Ok(tensor)
    }
}

fn read<T: Float>(tensor: &Tensor<T>) -> Result<Vec<f64>> {
    Ok(tensor.to_vec()?.into_iter().map(|value| value.to_f32().into()).collect())
}

/// Errors are relative to the largest output, or to 1 if that is less.
fn verify(values: &[f64], expected: &[f64], f32: bool) -> Result<()> {
    let scale = expected.iter().fold(1.0, |largest, value| value.abs().max(largest));
    let errors = values.iter().zip(expected).map(|(value, expected)| (value - expected).abs() / scale);
    // In this order a NaN is the largest of all.
    let worst = errors.max_by(f64::total_cmp).unwrap_or(0.0);
    let tolerance = if f32 { 1e-4 } else { 2e-3 };
    if worst <= tolerance {
        println!("verified: the worst error is {worst:.1e}");
        return Ok(());
    }
    Err(Error::Gpu {
        operation: "verifying".into(),
        cause: format!("an error of {worst:.1e} is over {tolerance:.0e}"),
    })
}
