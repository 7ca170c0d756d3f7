//! A small untrained CLIP, with one plain kernel for each step. Read it from top to bottom.
//!
//! An image and a text each become a sequence of 256-value tokens, pass through an encoder, and are
//! averaged into one vector of unit length. Their dot product is the cosine similarity. The weights are
//! random, so it means nothing; what counts is that the GPU gets the same as plain loops on the CPU.
//!
//! The real models fuse most of these steps into three kernels. Here nothing is fused.

use std::time::{Duration, Instant};

use crate::cuda::{Epilogue, Gpu, MatmulRung};
use crate::engine::device::Processor;
use crate::reference::{self, Conv, ConvAxis};
use crate::{Error, Options, Result, Timings};

const IMAGE: usize = 224;
const PATCH: usize = 32;
const PATCHES: usize = (IMAGE / PATCH) * (IMAGE / PATCH);
const TEXT_TOKENS: usize = 77;
const VOCABULARY: usize = 1000;
/// The values in a token.
const WIDTH: usize = 256;
/// The values in the middle of the feed-forward layer.
const HIDDEN: usize = 4 * WIDTH;
const EPSILON: f32 = 1e-5;
/// How near the GPU's embeddings must be to the CPU's.
const LEAST_COSINE: f64 = 0.99999;

type Tensor = crate::cuda::Tensor<f32>;

// The model. `M` is where its numbers are: an `Array` on the host, or a `Tensor` on the GPU.

struct Clip<M> {
    image: M,
    patch_weights: M,
    image_encoder: Encoder<M>,
    token_table: M,
    text_encoder: Encoder<M>,
    expand: M,
    contract: M,
    final_norm: Norm<M>,
}

/// One head of self-attention. Each matrix has a row for each of its outputs.
struct Encoder<M> {
    query: M,
    key: M,
    value: M,
    output: M,
    norm: Norm<M>,
}

struct Norm<M> {
    gamma: M,
    beta: M,
}

/// Draws the same numbers every time, and hands each array to `place`.
fn seeded<M>(place: impl Fn(&[usize], Vec<f32>) -> Result<M>) -> Result<(Clip<M>, Vec<u32>)> {
    let random = std::cell::RefCell::new(fastrand::Rng::with_seed(0));
    let around = |centre: f32, spread: f32, shape: &[usize]| {
        let value = |_| centre + spread * (2.0 * random.borrow_mut().f32() - 1.0);
        place(shape, (0..shape.iter().product()).map(value).collect())
    };
    // At this spread, a layer's outputs are as large as its inputs.
    let weights =
        |shape: &[usize]| around(0.0, (3.0 / shape[1..].iter().product::<usize>() as f32).sqrt(), shape);
    let norm = || -> Result<_> {
        Ok(Norm { gamma: around(1.0, 0.2, &[WIDTH])?, beta: around(0.0, 0.1, &[WIDTH])? })
    };
    let square = || weights(&[WIDTH, WIDTH]);
    let encoder = || -> Result<_> {
        Ok(Encoder { query: square()?, key: square()?, value: square()?, output: square()?, norm: norm()? })
    };
    let clip = Clip {
        image: around(0.0, 2.0, &[1, IMAGE, IMAGE, 3])?,
        patch_weights: weights(&[WIDTH, PATCH, PATCH, 3])?,
        image_encoder: encoder()?,
        token_table: around(0.0, 2.0, &[VOCABULARY, WIDTH])?,
        text_encoder: encoder()?,
        expand: weights(&[HIDDEN, WIDTH])?,
        contract: weights(&[WIDTH, HIDDEN])?,
        final_norm: norm()?,
    };
    let text = (0..TEXT_TOKENS).map(|_| random.borrow_mut().u32(..VOCABULARY as u32)).collect();
    Ok((clip, text))
}

// On the GPU. Each call queues one kernel and returns at once.

fn image_tower(gpu: &Gpu, clip: &Clip<Tensor>, w: &mut Workspace) -> Result<()> {
    gpu.project_patches(&clip.image, &clip.patch_weights, &mut w.x)?;
    gpu.add_sinusoidal_positions(&mut w.x)?;
    encode(gpu, &clip.image_encoder, w)?;
    pool(gpu, w)
}

fn text_tower(
    gpu: &Gpu,
    clip: &Clip<Tensor>,
    text: &crate::cuda::Tensor<u32>,
    w: &mut Workspace,
) -> Result<()> {
    gpu.gather_rows((&clip.token_table, text), None, &mut w.x)?;
    encode(gpu, &clip.text_encoder, w)?;
    matmul(gpu, &w.x, &clip.expand, &mut w.hidden)?;
    gpu.relu(&w.hidden, &mut w.activated)?;
    matmul(gpu, &w.activated, &clip.contract, &mut w.update)?;
    add_and_norm(gpu, &clip.final_norm, w)?;
    pool(gpu, w)
}

/// `x = layernorm(x + output(softmax(Q Kᵀ / sqrt(width)) V))`
fn encode(gpu: &Gpu, encoder: &Encoder<Tensor>, w: &mut Workspace) -> Result<()> {
    matmul(gpu, &w.x, &encoder.query, &mut w.queries)?;
    // Keys and values come out with a column for each token. That suits the values' product, but not the keys'.
    matmul(gpu, &encoder.key, &w.x, &mut w.key_columns)?;
    matmul(gpu, &encoder.value, &w.x, &mut w.value_columns)?;
    gpu.transpose(&w.key_columns, &mut w.keys)?;

    matmul(gpu, &w.queries, &w.keys, &mut w.products)?;
    gpu.scale(&w.products, (WIDTH as f32).sqrt().recip(), &mut w.scores)?;
    gpu.softmax(&w.scores, &mut w.weights)?;
    matmul(gpu, &w.weights, &w.value_columns, &mut w.mixed)?;

    matmul(gpu, &w.mixed, &encoder.output, &mut w.update)?;
    add_and_norm(gpu, &encoder.norm, w)
}

/// `x = layernorm(x + update)`
fn add_and_norm(gpu: &Gpu, norm: &Norm<Tensor>, w: &mut Workspace) -> Result<()> {
    gpu.add_in_place(&mut w.update, &w.x)?;
    gpu.layer_norm(&w.update, &norm.gamma, &norm.beta, EPSILON, &mut w.x)
}

fn pool(gpu: &Gpu, w: &mut Workspace) -> Result<()> {
    w.x.reshape(&[1, w.x.shape()[0], WIDTH])?;
    gpu.mean_pool(&w.x, &mut w.mean)?;
    gpu.l2_normalize(&w.mean, &mut w.embedding)
}

/// `out = a · bᵀ`, from tiles in shared memory.
fn matmul(gpu: &Gpu, a: &Tensor, b: &Tensor, out: &mut Tensor) -> Result<()> {
    gpu.matmul_on(MatmulRung::Tiled, a, b, Epilogue::new(), out)
}

/// What each step of a tower writes. It is allocated beforehand, so that the time is the kernels' alone.
struct Workspace {
    x: Tensor,
    queries: Tensor,
    key_columns: Tensor,
    value_columns: Tensor,
    keys: Tensor,
    products: Tensor,
    scores: Tensor,
    weights: Tensor,
    mixed: Tensor,
    update: Tensor,
    hidden: Tensor,
    activated: Tensor,
    mean: Tensor,
    embedding: Tensor,
}

impl Workspace {
    fn new(gpu: &Gpu, tokens: usize) -> Result<Self> {
        let matrix = |rows, columns| gpu.zeros(&[rows, columns]);
        Ok(Self {
            x: matrix(tokens, WIDTH)?,
            queries: matrix(tokens, WIDTH)?,
            key_columns: matrix(WIDTH, tokens)?,
            value_columns: matrix(WIDTH, tokens)?,
            keys: matrix(tokens, WIDTH)?,
            products: matrix(tokens, tokens)?,
            scores: matrix(tokens, tokens)?,
            weights: matrix(tokens, tokens)?,
            mixed: matrix(tokens, WIDTH)?,
            update: matrix(tokens, WIDTH)?,
            hidden: matrix(tokens, HIDDEN)?,
            activated: matrix(tokens, HIDDEN)?,
            mean: matrix(1, WIDTH)?,
            embedding: matrix(1, WIDTH)?,
        })
    }
}

/// What one device made of the image and the text.
pub struct Outcome {
    image: Vec<f64>,
    text: Vec<f64>,
    /// The dot product of the two embeddings.
    pub cosine: f64,
    /// From the numbers on the host to the answer on the host.
    pub total: Duration,
}

/// Copies the model and its inputs to the GPU, runs both towers and the dot product, and copies the answer back.
pub fn on_gpu(gpu: &Gpu) -> Result<(Outcome, Timings)> {
    let (mut image, mut text) = (Workspace::new(gpu, PATCHES)?, Workspace::new(gpu, TEXT_TOKENS)?);
    let mut cosine = gpu.zeros(&[1, 1])?;

    // Drawing the numbers is no part of the copy, so each copy is timed by itself.
    let copying = std::cell::Cell::new(Duration::ZERO);
    let (clip, ids) = seeded(|shape, values| {
        let mut tensor = gpu.zeros(shape)?;
        copying.set(copying.get() + gpu.time(|| tensor.write(&values))?);
        Ok(tensor)
    })?;
    let mut tokens = gpu.zeros(&[TEXT_TOKENS])?;

    let start = Instant::now();
    let host_to_device = copying.get() + gpu.time(|| tokens.write(&ids))?;
    let kernels = gpu.time(|| {
        image_tower(gpu, &clip, &mut image)?;
        text_tower(gpu, &clip, &tokens, &mut text)?;
        gpu.dot(&image.embedding, &text.embedding, &mut cosine)
    })?;
    let reading = Instant::now();
    let [image, text, cosine] = [&image.embedding, &text.embedding, &cosine].map(Tensor::to_vec);
    let timings = Timings { batches: 1, host_to_device, kernels, device_to_host: reading.elapsed() };

    let total = copying.get() + start.elapsed();
    Ok((Outcome { image: widen(image?), text: widen(text?), cosine: cosine?[0].into(), total }, timings))
}

// On the CPU: the same model as plain loops in f64, on one core.

type Array = Vec<f64>;

/// The answer that the GPU is held to.
pub fn on_cpu() -> Result<Outcome> {
    let (clip, ids) = seeded(|_, values| Ok(widen(values)))?;
    let start = Instant::now();

    let axis = ConvAxis { size: IMAGE, taps: PATCH, stride: PATCH, padding: 0, dilation: 1 };
    let patches = Conv { images: 1, axes: vec![axis; 2], inputs: 3, outputs: WIDTH, groups: 1 };
    let x = add(
        &patches.apply(&clip.image, &clip.patch_weights),
        &reference::sinusoidal_positions(PATCHES, WIDTH),
    );
    let image = embedding(&clip.image_encoder.apply(&x));

    let x = clip.text_encoder.apply(&reference::gather_rows(&clip.token_table, &ids, WIDTH));
    let hidden: Array = reference::dot(&x, &clip.expand, WIDTH).into_iter().map(|x| x.max(0.0)).collect();
    let text = embedding(&clip.final_norm.apply(&add(&x, &reference::dot(&hidden, &clip.contract, HIDDEN))));

    Ok(Outcome { cosine: cosine(&image, &text), image, text, total: start.elapsed() })
}

impl Encoder<Array> {
    fn apply(&self, x: &[f64]) -> Array {
        let tokens = x.len() / WIDTH;
        let [q, k, v] =
            [&self.query, &self.key, &self.value].map(|weights| reference::dot(x, weights, WIDTH));
        let token = |t: usize| [&q, &k, &v].map(|part| &part[t * WIDTH..][..WIDTH]).concat();
        let mixed = reference::attention(&(0..tokens).flat_map(token).collect::<Array>(), 1, WIDTH, false);
        self.norm.apply(&add(x, &reference::dot(&mixed, &self.output, WIDTH)))
    }
}

impl Norm<Array> {
    fn apply(&self, x: &[f64]) -> Array {
        reference::layer_norm(x, &self.gamma, &self.beta, EPSILON.into())
    }
}

fn embedding(x: &[f64]) -> Array {
    reference::l2_normalize(&reference::mean_pool(x, x.len() / WIDTH, WIDTH), WIDTH)
}

fn add(a: &[f64], b: &[f64]) -> Array {
    a.iter().zip(b).map(|(a, b)| a + b).collect()
}

fn cosine(a: &[f64], b: &[f64]) -> f64 {
    reference::dot(&reference::l2_normalize(a, WIDTH), &reference::l2_normalize(b, WIDTH), WIDTH)[0]
}

fn widen(values: Vec<f32>) -> Array {
    values.into_iter().map(f64::from).collect()
}

// The two side by side.

/// The GPU that `options` asks for. Where they lead to the CPU, the simulator and the reason for that.
pub fn device(options: &Options) -> Result<(Gpu, Option<String>)> {
    Ok(match Processor::open(options)? {
        Processor::Gpu { gpu, .. } => (gpu, None),
        Processor::Cpu { fallback_reason } => {
            let reason =
                fallback_reason.map_or("the CPU was asked for".into(), |reason| format!("there is {reason}"));
            (Gpu::simulator(), Some(reason))
        }
    })
}

/// The lesser of the two embeddings' cosines with the CPU's, if both are near enough and the answers agree.
pub fn check(gpu: &Outcome, cpu: &Outcome) -> Result<f64> {
    let failure = |cause| Err(Error::Gpu { operation: "the tutorial".into(), cause });
    let cosines = [("image", cosine(&gpu.image, &cpu.image)), ("text", cosine(&gpu.text, &cpu.text))];
    if let Some((tower, cosine)) =
        cosines.iter().find(|(_, cosine)| cosine.is_nan() || *cosine < LEAST_COSINE)
    {
        return failure(format!(
            "the {tower} embedding is at cosine {cosine:.7} from the CPU's, below {LEAST_COSINE}"
        ));
    }
    if gpu.cosine.is_nan() || (gpu.cosine - cpu.cosine).abs() > 1.0 - LEAST_COSINE {
        return failure(format!("the similarity is {:.7}, but the CPU's is {:.7}", gpu.cosine, cpu.cosine));
    }
    Ok(cosines[0].1.min(cosines[1].1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slightly_wrong_answer_fails() {
        let outcome = |image: f64, text: f64, cosine| {
            let embedding = |first| [vec![first], vec![1.0; WIDTH - 1]].concat();
            Outcome { image: embedding(image), text: embedding(text), cosine, total: Duration::ZERO }
        };
        let verdict = |gpu| check(&gpu, &outcome(1.0, 1.0, 0.5)).map_err(|error| error.to_string());
        assert!(verdict(outcome(1.01, 1.0, 0.5)).is_ok());
        assert!(verdict(outcome(1.1, 1.0, 0.5)).unwrap_err().contains("image embedding"));
        assert!(verdict(outcome(1.0, f64::NAN, 0.5)).unwrap_err().contains("text embedding"));
        assert!(verdict(outcome(1.0, 1.0, 0.5001)).unwrap_err().contains("similarity"));
    }
}
