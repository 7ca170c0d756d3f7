//! Fused self-attention.

mod split;

use crate::cuda::launch::is_recording;
use crate::cuda::{Float, Gpu, Grid, KernelSet, Tensor, Work};
use crate::{Error, Result};
use gpu::arch::WARP;
use gpu::attention::wgmma::{resident, streamed};
use gpu::attention::{self as kernels, mma, tiled};
use gpu::divisor::Divisor;
use gpu::element::Half;
use gpu::kernel::Kernel;
use split::Split;
use std::any::Any;

const MAX_HEAD_SIZE: usize = 128;

/// How the rows of an attention's input divide into heads and sequences.
#[derive(Clone, Copy, Debug)]
pub struct Attention<'a> {
    heads: usize,
    tokens: usize,
    starts: Option<&'a Tensor<u32>>,
    /// Whether the caller answers for the order of `starts`.
    in_order: bool,
    causal: bool,
    streamed: bool,
}

impl<'a> Attention<'a> {
    /// Attention with `heads` heads, over sequences of `tokens` tokens each.
    pub fn new(heads: usize, tokens: usize) -> Self {
        Self { heads, tokens, starts: None, in_order: false, causal: false, streamed: false }
    }

    /// Whether a token sees only itself and those before it.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// Takes the rung that streams keys through a ring, however few they are. It needs the `hopper`
    /// set, f16, and heads of up to 80 values in multiples of 8. Unstable.
    #[doc(hidden)]
    pub fn streamed(self) -> Self {
        Self { streamed: true, ..self }
    }

    /// For sequences of up to `tokens` tokens: sequence `i` is rows `starts[i]..starts[i + 1]`.
    ///
    /// Starts that decrease are an error. If they did not come from the host, [`Gpu::attention`] waits to read them.
    pub fn ragged(self, starts: &'a Tensor<u32>) -> Self {
        Self { starts: Some(starts), in_order: false, ..self }
    }

    /// [`Attention::ragged`] with no check, so it never waits and can be recorded.
    ///
    /// # Safety
    /// Whenever the kernel runs, `starts` never decreases.
    pub(crate) unsafe fn ragged_in_order(self, starts: &'a Tensor<u32>) -> Self {
        Self { starts: Some(starts), in_order: true, ..self }
    }
}

impl Gpu {
    /// `softmax(Q Kᵀ / sqrt(head size)) V` for each head of each sequence. No score reaches memory.
    ///
    /// `qkv` has shape `[rows, 3 * width]`, with a token's queries, keys and values side by side, and
    /// `out` has `[rows, width]`. Sequences lie back to back. A head has at most 128 values.
    pub fn attention<T: Float>(
        &self,
        qkv: &Tensor<T>,
        attention: Attention,
        out: &mut Tensor<T>,
    ) -> Result<()> {
        let Attention { heads, tokens, starts, in_order, causal, streamed } = attention;
        let [rows, width] = out.sizes("attention: out")?;
        qkv.expect_shape("attention: qkv", &[rows, 3 * width])?;
        if out.is_empty() {
            return Ok(());
        }
        let invalid = |cause| Err(Error::Invalid(format!("attention: {cause}")));
        if !width.is_multiple_of(heads) || width / heads > MAX_HEAD_SIZE {
            return invalid(format!(
                "a width of {width} is not {heads} heads of at most {MAX_HEAD_SIZE} values"
            ));
        }
        let (sequences, tokens) = match starts {
            Some(starts) if tokens > 0 => (starts.len().saturating_sub(1), tokens.min(rows)),
            None if rows.is_multiple_of(tokens) => (rows / tokens, tokens),
            _ => return invalid(format!("{rows} rows are not sequences of {tokens} tokens")),
        };
        if sequences.saturating_mul(heads).saturating_mul(tokens.div_ceil(16)) > i32::MAX as usize {
            return invalid(format!("{sequences} sequences of {tokens} tokens are past the index range"));
        }
        let head_size = (width / heads) as u32;
        let parameter = kernels::Attention {
            qkv: self.view(qkv)?,
            out: self.view(out)?,
            starts: self.optional_view(starts)?,
            rows: rows as u32,
            tokens: tokens as u32,
            heads: Divisor::new(heads as u32),
            head_size,
            parts: Divisor::new(1),
            queries: 0,
            scale: std::f32::consts::LOG2_E / (head_size as f32).sqrt(),
            causal,
        };
        if let Some(starts) = starts.filter(|_| !in_order) {
            if is_recording() {
                return invalid(
                    "ragged sequences cannot be recorded, as a replay would not check them".into(),
                );
            }
            if !starts.never_decreases()? {
                return invalid("the starts decrease, so the sequences would overlap".into());
            }
        }
        let all_heads = (sequences * heads) as u32;
        let half = (&parameter as &dyn Any).downcast_ref::<kernels::Attention<Half>>();
        let half = half.filter(|_| head_size.is_multiple_of(8));
        let on_hopper = half.is_some() && self.kernels() == KernelSet::Hopper;
        if streamed || (on_hopper && split::suits_streamed(parameter.tokens, head_size)) {
            return self.launch_streamed_attention(all_heads, half);
        }
        let Some((&half, generation)) = half.zip(self.kernels().generation()) else {
            let kernel = tiled::attention_tiled();
            let split = Split { queries: tiled::QUERIES, threads: kernel.threads, shared_bytes: 0 };
            return self.launch_attention(kernel, split, all_heads, parameter);
        };
        if on_hopper
            && head_size == resident::HEAD_SIZE
            && let Some(split) = split::for_resident(half.tokens, all_heads, self.info().multiprocessors)
        {
            return self.launch_attention(resident::attention_wgmma(), split, all_heads, half);
        }
        let (kernel, largest_head) =
            mma::kernel(generation, head_size).expect("there is one for the largest head");
        let split =
            split::for_mma(half.tokens, kernel.threads / WARP, mma::shared_bytes(generation, largest_head));
        self.launch_attention(kernel, split, all_heads, half)
    }

    fn launch_attention<T>(
        &self,
        kernel: Kernel<kernels::Attention<T>>,
        Split { queries, threads, shared_bytes }: Split,
        all_heads: u32,
        p: kernels::Attention<T>,
    ) -> Result<()> {
        let parts = p.tokens.div_ceil(queries);
        let grid = Grid::new(all_heads * parts, threads).shared(shared_bytes).doing(work(&p, all_heads));
        // SAFETY: the shapes agree, and the kernels hold `starts` inside them. Those never decrease, so no
        // two sequences share a row.
        unsafe { self.launch(kernel, grid, &kernels::Attention { parts: Divisor::new(parts), queries, ..p }) }
    }

    fn launch_streamed_attention(&self, all_heads: u32, p: Option<&kernels::Attention<Half>>) -> Result<()> {
        let refusal = || {
            Error::Invalid("attention: the streamed rung does not take this type, head or kernel set".into())
        };
        let p = p.filter(|_| self.kernels() == KernelSet::Hopper).ok_or_else(refusal)?;
        let (kernel, largest_head) = streamed::kernel(p.head_size).ok_or_else(refusal)?;
        let multiprocessors = self.info().multiprocessors;
        let queries = split::streamed_queries(p.tokens, all_heads, multiprocessors);
        let parts = p.tokens.div_ceil(queries);
        let attention = kernels::Attention { parts: Divisor::new(parts), queries, ..*p };
        let shares = streamed::Shares { attention, count: all_heads * parts };
        let blocks = split::streamed_blocks(shares.count, parts, multiprocessors);
        let grid = Grid::new(blocks, kernel.threads).shared(streamed::shared_bytes(largest_head));
        // SAFETY: as for the other rungs.
        unsafe { self.launch(kernel, grid.doing(work(p, all_heads)), &shares) }
    }
}

fn work<T>(p: &kernels::Attention<T>, all_heads: u32) -> Work {
    let values = f64::from(p.rows * p.heads.get() * p.head_size);
    Work {
        flops: if p.causal { 2.0 } else { 4.0 } * values * f64::from(p.tokens),
        bytes: 4.0 * values * size_of::<T>() as f64,
        shape: [all_heads, p.tokens, p.head_size].map(|size| size as usize),
    }
}
