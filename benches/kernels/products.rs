//! The kernels that arithmetic bounds: matmul, convolution and attention.

use ferroclip::cuda::{Attention, Convolution, Epilogue, Float, Gpu, KernelSet, MatmulRung, Tensor, f16};
use ferroclip::{Activation, Result};
use gpu::epilogue::Squares;
use gpu::matmul::wgmma::Shape;

use crate::cublas::Cublas;
use crate::suite::{Suite, by_type, random, rung_name};
use crate::table::Work;

/// M, N and K of the four matmuls in a layer of SigLIP B/16, at batch 256.
const ENCODER: [[usize; 3]; 4] =
    [[50176, 2304, 768], [50176, 768, 768], [50176, 3072, 768], [50176, 768, 3072]];
/// Sequences, heads, tokens and head size in B/32, B/16, L/14, L/14 at 336 px, H/14, so400m and a 512 px model.
const ATTENTIONS: [[usize; 4]; 7] = [
    [256, 12, 50, 64],
    [256, 12, 196, 64],
    [128, 16, 257, 64],
    [64, 16, 577, 64],
    [128, 16, 257, 80],
    [64, 16, 729, 72],
    [32, 16, 1024, 64],
];
const TINY: [usize; 3] = [24, 16, 16];

pub fn run(suite: &mut Suite, gpu: &Gpu, cublas: Option<&Cublas>) -> Result<()> {
    ladder::<f16>(suite, gpu, cublas)?;
    ladder::<f32>(suite, gpu, cublas)?;
    if gpu.kernels() == KernelSet::Hopper {
        tiles(suite, gpu)?;
    }
    for shape in ENCODER {
        let mut product = Product::<f16>::new(gpu, suite.size(shape, TINY))?;
        let mut group = suite.group(Some(gpu), format!("matmul f16, {}", sizes(shape)), product.work());
        group.bench("ferroclip", || gpu.matmul(&product.a, &product.b, Epilogue::new(), &mut product.out));
        if let Some(cublas) = cublas {
            group.bench("cuBLAS", || cublas.matmul(&product.a, &product.b, &mut product.out));
        }
    }
    activations(suite, gpu)?;
    eight_bits(suite, gpu)?;
    convolution(suite, gpu, 64, 56)?;
    convolution(suite, gpu, 256, 14)?;
    ATTENTIONS.into_iter().try_for_each(|shape| attention(suite, gpu, shape))
}

/// The ladder's group is the ceiling of all products in its type.
fn ceiling<T: Float>() -> &'static str {
    by_type::<T, _>("matmul f16", "matmul f32")
}

fn flops<T: Float>(products: usize) -> Work {
    Work::Flops { count: 2.0 * products as f64, ceiling: ceiling::<T>() }
}

fn sizes([m, n, k]: [usize; 3]) -> String {
    format!("{m}x{n}x{k}")
}

struct Product<T: Float> {
    a: Tensor<T>,
    b: Tensor<T>,
    out: Tensor<T>,
}

impl<T: Float> Product<T> {
    fn new(gpu: &Gpu, [m, n, k]: [usize; 3]) -> Result<Self> {
        Ok(Self { a: random(gpu, &[m, k])?, b: random(gpu, &[n, k])?, out: gpu.zeros(&[m, n])? })
    }

    fn work(&self) -> Work {
        flops::<T>(self.out.len() * self.a.shape()[1])
    }

    fn on(&mut self, gpu: &Gpu, rung: MatmulRung) -> Result<()> {
        gpu.matmul_on(rung, &self.a, &self.b, Epilogue::new(), &mut self.out)
    }
}

fn ladder<T: Float>(suite: &mut Suite, gpu: &Gpu, cublas: Option<&Cublas>) -> Result<()> {
    let mut product = Product::<T>::new(gpu, suite.size([4096; 3], TINY))?;
    let mut group = suite.group(Some(gpu), ceiling::<T>(), product.work());
    let set = by_type::<T, _>(gpu.kernels(), KernelSet::Basic);
    let rungs = [
        ("naive", MatmulRung::Naive, KernelSet::Basic),
        ("tiled", MatmulRung::Tiled, KernelSet::Basic),
        ("register", MatmulRung::Register, KernelSet::Basic),
        ("mma.sync, Turing", MatmulRung::MmaTuring, KernelSet::Turing),
        ("mma.sync", MatmulRung::Mma, KernelSet::Ampere),
        ("wgmma", MatmulRung::Wgmma(None), KernelSet::Hopper),
    ];
    for (name, rung, _) in rungs.into_iter().filter(|&(.., needs)| needs <= set) {
        group.bench(name, || product.on(gpu, rung));
    }
    if let Some(cublas) = cublas {
        group.bench("cuBLAS", || cublas.matmul(&product.a, &product.b, &mut product.out));
    }
    Ok(())
}

fn gelu(squares: &Tensor<f32>, epsilon: f32) -> Epilogue<'_, f16> {
    Epilogue::new().normed(squares, epsilon).activation(Activation::GeluTanh)
}

/// An MLP's first matmul with its layernorm and GELU, in f16 and in bytes. The rounding is part of the time.
fn eight_bits(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    let shape @ [m, n, k] = suite.size(ENCODER[2], TINY);
    let mut product = Product::<f16>::new(gpu, shape)?;
    let weights: Vec<i8> = (0..n * k).map(|_| fastrand::i8(..)).collect();
    let (weights, columns, bias) =
        (gpu.tensor(&[n, k], &weights)?, random(gpu, &[n, 2])?, random(gpu, &[n])?);
    let (mut bytes, mut squares) =
        (gpu.zeros(&[m, k])?, gpu.zeros(&[m, Squares::parts_for(k as u32) as usize])?);

    let mut group = suite.group(Some(gpu), format!("eight bits, {}", sizes(ENCODER[2])), product.work());
    for gpu in kernel_sets(gpu).filter(|gpu| gpu.kernels() != KernelSet::Basic) {
        let Product { a, b, out } = &mut product;
        group.bench(format!("f16, {}", gpu.kernels()), || {
            gpu.matmul(a, b, gelu(&squares, 1e-5).bias(&bias), out)
        });
        group.bench(format!("int8, {}", gpu.kernels()), || {
            gpu.quantise_rows(a, 1e-5, &mut bytes, &mut squares)?;
            gpu.matmul_int8(None, [&bytes, &weights], &columns, gelu(&squares, 0.0), out)
        });
    }
    Ok(())
}

fn tiles(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    let mut product = Product::<f16>::new(gpu, suite.size([4096; 3], TINY))?;
    let mut group = suite.group(Some(gpu), "wgmma tiles", product.work());
    for tile in [Shape::TINY, Shape::SMALL, Shape::SQUARE, Shape::LARGE] {
        group.bench(format!("{}x{}", tile.rows, tile.columns), || {
            product.on(gpu, MatmulRung::Wgmma(Some(tile)))
        });
    }
    Ok(())
}

fn activations(suite: &mut Suite, gpu: &Gpu) -> Result<()> {
    let shape = ENCODER[2];
    let mut product = Product::<f16>::new(gpu, suite.size(shape, TINY))?;
    let bias = random(gpu, &product.b.shape()[..1])?;
    let mut group = suite.group(Some(gpu), format!("bias and activation, {}", sizes(shape)), product.work());
    for &activation in Activation::ALL {
        let epilogue = || Epilogue::new().bias(&bias).activation(activation);
        group.bench(rung_name(activation), || {
            gpu.matmul(&product.a, &product.b, epilogue(), &mut product.out)
        });
    }
    Ok(())
}

/// A 3x3 convolution with bias and ReLU, at batch 256.
fn convolution(suite: &mut Suite, gpu: &Gpu, channels: usize, side: usize) -> Result<()> {
    let name = format!("conv 3x3, {channels} channels, {side}x{side}");
    let shape @ [.., channels] = suite.size([256, side, side, channels], [1, 4, 4, 32]);
    let (x, weights) = (random::<f16>(gpu, &shape)?, random(gpu, &[channels, 3, 3, channels])?);
    let (bias, window) = (random(gpu, &[channels])?, Convolution::new().padding(&[1]));
    let (mut sums, mut out) = (gpu.zeros(&shape)?, gpu.zeros(&shape)?);

    let mut group = suite.group(Some(gpu), name, flops::<f16>(x.len() * 9 * channels));
    for gpu in kernel_sets(gpu) {
        let epilogue = || Epilogue::new().bias(&bias).activation(Activation::Relu);
        group.bench(format!("fused, {}", gpu.kernels()), || {
            gpu.conv(&x, &weights, &window, epilogue(), &mut out)
        });
    }
    group.bench(format!("unfused, {}", gpu.kernels()), || {
        gpu.conv(&x, &weights, &window, Epilogue::new().bias(&bias), &mut sums)?;
        gpu.relu(&sums, &mut out)
    });
    Ok(())
}

fn attention(suite: &mut Suite, gpu: &Gpu, shape: [usize; 4]) -> Result<()> {
    let [sequences, heads, tokens, head_size] = suite.size(shape, [1, 2, 9, shape[3]]);
    let (rows, width) = (sequences * tokens, heads * head_size);
    let (qkv, mut out) = (random::<f16>(gpu, &[rows, 3 * width])?, gpu.zeros(&[rows, width])?);
    let heads_of = if head_size == 64 { String::new() } else { format!(", heads of {head_size}") };
    let name = format!("attention, {} tokens{heads_of}", shape[2]);
    let mut group = suite.group(Some(gpu), name, flops::<f16>(2 * rows * tokens * width));
    for gpu in kernel_sets(gpu) {
        group.bench(gpu.kernels(), || gpu.attention(&qkv, Attention::new(heads, tokens), &mut out));
    }
    if gpu.kernels() == KernelSet::Hopper {
        group.bench("hopper, streamed", || {
            gpu.attention(&qkv, Attention::new(heads, tokens).streamed(), &mut out)
        });
    }
    Ok(())
}

fn kernel_sets(gpu: &Gpu) -> impl Iterator<Item = Gpu> {
    KernelSet::ALL.iter().filter_map(|&set| gpu.with_kernels(set).ok())
}
