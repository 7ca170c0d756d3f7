//! Classifies a photo with the trained ResNet-50, on ferroclip's convolution, batch norm, ReLU, add and pooling.
//!
//! ```text
//! cargo run --release --example resnet -- tests/fixtures/inputs/images/cat-progressive.jpg
//! ```
//!
//! Each step is a kernel of its own, as in the paper. For speed, one would fold each batch norm into its
//! convolution's weights, and leave the bias and the ReLU to the [`Epilogue`].

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use ferroclip::cuda::{
    BatchNorm, Convolution, Epilogue, Float, Gpu, KernelSet, Layout, Pooling, Tensor, f16,
};
use ferroclip::unstable::image;
use ferroclip::unstable::{Checkpoint, Filter, Repository, Resize, Size};
use ferroclip::{Error, Result};

/// Each stage's blocks, and the channels that they put out.
const STAGES: [(usize, usize); 4] = [(3, 256), (4, 512), (6, 1024), (3, 2048)];
const CLASSES: usize = 1000;
const LAYOUT: Layout = Layout::ChannelsLast;

const RESIZE: Resize = Resize { size: Size::ShortSide(256), crop: Some((224, 224)), filter: Filter::Bicubic };
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// Classifies a photo with ResNet-50 on the GPU, or in the simulator if there is none.
#[derive(Parser)]
struct Args {
    /// The photo
    image: PathBuf,
    /// A Hugging Face id or a folder
    #[arg(long, value_name = "ID|DIR", default_value = "microsoft/resnet-50")]
    model: PathBuf,
    /// Store f16 instead of f32, which runs on tensor cores
    #[arg(long)]
    f16: bool,
    /// basic, turing, ampere or hopper [default: the best that the GPU can run]
    #[arg(long)]
    kernels: Option<KernelSet>,
    /// Print all 1,000 logits as JSON, instead of the five best labels
    #[arg(long)]
    logits: bool,
}

/// The network. It takes each layer's weights from the checkpoint as it gets there.
struct ResNet<'a> {
    gpu: &'a Gpu,
    checkpoint: &'a Checkpoint,
}

impl ResNet<'_> {
    fn logits<T: Float>(&self, pixels: &[f32]) -> Result<Vec<f32>> {
        let image = self.upload::<T>(&[1, 224, 224, 3], pixels)?;
        let mut x =
            self.max_pool(&self.relu(&self.layer("resnet.embedder.embedder", &image, 64, 7, 2)?)?)?;
        for (stage, (blocks, channels)) in STAGES.into_iter().enumerate() {
            for block in 0..blocks {
                let stride = if stage > 0 && block == 0 { 2 } else { 1 };
                x = self.bottleneck(
                    &format!("resnet.encoder.stages.{stage}.layers.{block}"),
                    &x,
                    channels,
                    stride,
                )?;
            }
        }

        let channels = x.shape()[3];
        let (mut features, mut logits) = (self.gpu.zeros(&[1, channels])?, self.gpu.zeros(&[1, CLASSES])?);
        self.gpu.global_average_pool(&x, LAYOUT, &mut features)?;
        let weights = self.load("classifier.1.weight", &[CLASSES, channels])?;
        let bias = self.load("classifier.1.bias", &[CLASSES])?;
        self.gpu.matmul(&features, &weights, Epilogue::new().bias(&bias), &mut logits)?;
        Ok(logits.to_vec()?.into_iter().map(T::to_f32).collect())
    }

    /// Narrows to a quarter of the channels, convolves 3x3, widens again, and adds the input.
    fn bottleneck<T: Float>(
        &self,
        name: &str,
        x: &Tensor<T>,
        channels: usize,
        stride: usize,
    ) -> Result<Tensor<T>> {
        let y = self.relu(&self.layer(&format!("{name}.layer.0"), x, channels / 4, 1, 1)?)?;
        let y = self.relu(&self.layer(&format!("{name}.layer.1"), &y, channels / 4, 3, stride)?)?;
        let mut y = self.layer(&format!("{name}.layer.2"), &y, channels, 1, 1)?;
        if x.shape() == y.shape() {
            self.gpu.add_in_place(&mut y, x)?;
        } else {
            self.gpu
                .add_in_place(&mut y, &self.layer(&format!("{name}.shortcut"), x, channels, 1, stride)?)?;
        }
        self.relu(&y)
    }

    /// A convolution with a square window, then batch norm.
    fn layer<T: Float>(
        &self,
        name: &str,
        x: &Tensor<T>,
        outputs: usize,
        side: usize,
        stride: usize,
    ) -> Result<Tensor<T>> {
        // PyTorch stores the input channels before the taps, and the convolution wants them last.
        let inputs = x.shape()[3];
        let mut stored =
            self.load::<T>(&format!("{name}.convolution.weight"), &[outputs, inputs, side, side])?;
        stored.reshape(&[outputs, inputs, side * side])?;
        let mut weights = self.gpu.zeros(&[outputs, side * side, inputs])?;
        self.gpu.transpose(&stored, &mut weights)?;
        weights.reshape(&[outputs, side, side, inputs])?;

        let convolution = Convolution::new().stride(&[stride]).padding(&[side / 2]);
        let mut sums = self.gpu.zeros(&convolution.output_shape(x.shape(), weights.shape())?)?;
        self.gpu.conv(x, &weights, &convolution, Epilogue::new(), &mut sums)?;

        let load = |part: &str| self.load(&format!("{name}.normalization.{part}"), &[outputs]);
        let (mean, variance, gamma, beta) =
            (&load("running_mean")?, &load("running_var")?, &load("weight")?, &load("bias")?);
        let mut out = self.gpu.zeros(sums.shape())?;
        self.gpu.batch_norm(
            &sums,
            LAYOUT,
            BatchNorm { mean, variance, gamma, beta, epsilon: 1e-5 },
            &mut out,
        )?;
        Ok(out)
    }

    fn relu<T: Float>(&self, x: &Tensor<T>) -> Result<Tensor<T>> {
        let mut out = self.gpu.zeros(x.shape())?;
        self.gpu.relu(x, &mut out).map(|()| out)
    }

    fn max_pool<T: Float>(&self, x: &Tensor<T>) -> Result<Tensor<T>> {
        let pooling = Pooling::max([3, 3]).stride([2, 2]).padding([1, 1]);
        let mut out = self.gpu.zeros(&pooling.output_shape(x.shape(), LAYOUT)?)?;
        self.gpu.pool(x, LAYOUT, pooling, &mut out).map(|()| out)
    }

    fn load<T: Float>(&self, name: &str, shape: &[usize]) -> Result<Tensor<T>> {
        self.upload(shape, &self.checkpoint.tensor(name, shape)?.values())
    }

    fn upload<T: Float>(&self, shape: &[usize], values: &[f32]) -> Result<Tensor<T>> {
        self.gpu.tensor(shape, &values.iter().copied().map(T::from_f32).collect::<Vec<_>>())
    }
}

fn main() -> ExitCode {
    run(&Args::parse())
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(args: &Args) -> Result<()> {
    let photo = RESIZE.apply(&image::open(&args.image)?);
    let normalise = |(i, &byte): (usize, &u8)| (f32::from(byte) / 255.0 - MEAN[i % 3]) / DEVIATION[i % 3];
    let pixels: Vec<f32> = photo.iter().enumerate().map(normalise).collect();

    let repository = Repository::open(&args.model)?;
    let (labels, checkpoint) = (labels(&repository.file("config.json")?)?, Checkpoint::open(&repository)?);
    let gpu = match Gpu::open(0) {
        Err(why @ Error::NoGpu(_)) => {
            eprintln!("The kernels run in the simulator, which is slow, as there is {why}");
            Gpu::simulator()
        }
        gpu => gpu?,
    };
    let gpu = gpu.with_kernels(args.kernels.unwrap_or(gpu.kernels()))?;
    let network = ResNet { gpu: &gpu, checkpoint: &checkpoint };
    let logits = if args.f16 { network.logits::<f16>(&pixels) } else { network.logits::<f32>(&pixels) }?;
    if !logits.iter().all(|logit| logit.is_finite()) {
        return Err(Error::NonFinite(args.image.display().to_string()));
    }

    if args.logits {
        println!("{logits:?}");
        return Ok(());
    }
    let mut ranked: Vec<(usize, f32)> = logits.into_iter().enumerate().collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    let weight = |logit: f32| (logit - ranked[0].1).exp();
    let total: f32 = ranked.iter().map(|&(_, logit)| weight(logit)).sum();
    for &(class, logit) in &ranked[..5] {
        let label = labels.get(&class).map_or(format!("class {class}"), String::clone);
        println!("{:5.1}%  logit {logit:7.3}  {label}", 100.0 * weight(logit) / total);
    }
    Ok(())
}

fn labels(config: &Path) -> Result<HashMap<usize, String>> {
    #[derive(serde::Deserialize)]
    struct Config {
        id2label: HashMap<usize, String>,
    }
    let failure = |cause: String| Error::File { path: config.into(), cause };
    let text = std::fs::read(config).map_err(|error| failure(error.to_string()))?;
    Ok(serde_json::from_slice::<Config>(&text).map_err(|error| failure(error.to_string()))?.id2label)
}
