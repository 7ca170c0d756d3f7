//! Fused self-attention.

use crate::cuda::launch::is_recording;
use crate::cuda::{Float, Gpu, Grid, KernelSet, Tensor, Work};
use crate::{Error, Result};
use gpu::arch::{WARP, hopper::WARPGROUP};
use gpu::attention::{self as kernels, mma, tiled, wgmma};
use gpu::divisor::Divisor;
use gpu::element::Half;
use gpu::kernel::Kernel;
use std::any::Any;

const MAX_HEAD_SIZE: usize = 128;
/// Of a Hopper multiprocessor. Each block also takes 1 KiB for the system.
const SHARED_BYTES: u32 = 228 * 1024;

/// How the rows of an attention's input divide into heads and sequences.
#[derive(Clone, Copy, Debug)]
pub struct Attention<'a> {
    heads: usize,
    tokens: usize,
    starts: Option<&'a Tensor<u32>>,
    /// Whether the caller answers for the order of `starts`.
    in_order: bool,
    causal: bool,
}

impl<'a> Attention<'a> {
    /// Attention with `heads` heads, over sequences of `tokens` tokens each.
    pub fn new(heads: usize, tokens: usize) -> Self {
        Self { heads, tokens, starts: None, in_order: false, causal: false }
    }

    /// Whether a token sees only itself and those before it.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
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

/// How one head's queries are shared out.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Split {
    /// Queries for each block.
    queries: u32,
    threads: u32,
    shared_bytes: u32,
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
        let Attention { heads, tokens, starts, in_order, causal } = attention;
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
        let Some((&half, generation)) =
            half.zip(self.kernels().generation()).filter(|_| head_size.is_multiple_of(8))
        else {
            let kernel = tiled::attention_tiled();
            let split = Split { queries: tiled::QUERIES, threads: kernel.threads, shared_bytes: 0 };
            return self.launch_attention(kernel, split, all_heads, parameter);
        };
        if self.kernels() == KernelSet::Hopper
            && head_size == wgmma::HEAD_SIZE
            && let Some(split) = wgmma_split(half.tokens, all_heads, self.info().multiprocessors)
        {
            return self.launch_attention(wgmma::attention_wgmma(), split, all_heads, half);
        }
        let (kernel, largest_head) =
            mma::kernel(generation, head_size).expect("there is one for the largest head");
        let split =
            mma_split(half.tokens, kernel.threads / WARP, mma::shared_bytes(generation, largest_head));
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
        let values = f64::from(p.rows * p.heads.get() * p.head_size);
        let work = Work {
            flops: if p.causal { 2.0 } else { 4.0 } * values * f64::from(p.tokens),
            bytes: 4.0 * values * size_of::<T>() as f64,
            shape: [all_heads, p.tokens, p.head_size].map(|size| size as usize),
        };
        let grid = Grid::new(all_heads * parts, threads).shared(shared_bytes).doing(work);
        // SAFETY: the shapes agree, and the kernels hold `starts` inside them. Those never decrease, so no
        // two sequences share a row.
        unsafe { self.launch(kernel, grid, &kernels::Attention { parts: Divisor::new(parts), queries, ..p }) }
    }
}

/// The fewest blocks that can hold the queries, all of about one size.
fn mma_split(tokens: u32, most_warps: u32, shared_bytes: u32) -> Split {
    let all_warps = tokens.div_ceil(mma::WARP_QUERIES);
    let warps = all_warps.div_ceil(all_warps.div_ceil(most_warps));
    Split { queries: warps * mma::WARP_QUERIES, threads: warps * WARP, shared_bytes }
}

/// Each block loads all of a head's keys and values, so a head is split only to fit into shared memory,
/// or to occupy a GPU that has few heads to do. `None` if the keys and values alone do not fit.
fn wgmma_split(tokens: u32, all_heads: u32, multiprocessors: u32) -> Option<Split> {
    const WARPGROUPS_A_MULTIPROCESSOR: u32 = 4;
    let all_tiles = tokens.div_ceil(wgmma::TILE_QUERIES);
    if tokens > SHARED_BYTES / (4 * wgmma::HEAD_SIZE) {
        return None;
    }
    let fewest_parts = (multiprocessors / all_heads.max(1)).clamp(1, all_tiles);
    (fewest_parts..=all_tiles).find_map(|parts| {
        let tiles = all_tiles.div_ceil(parts);
        let queries = tiles * wgmma::TILE_QUERIES;
        let shared_bytes = wgmma::shared_bytes(queries, tokens);
        let resident = SHARED_BYTES / (shared_bytes + 1024);
        let warpgroups = WARPGROUPS_A_MULTIPROCESSOR.checked_div(resident)?.clamp(1, tiles);
        Some(Split { queries, threads: warpgroups * WARPGROUP, shared_bytes })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mma_blocks_are_even() {
        assert_eq!([50, 196, 257].map(|tokens| mma_split(tokens, 8, 0).queries), [64, 112, 96]);
    }

    #[test]
    fn a_head_stays_whole_if_it_fits_and_the_gpu_is_full() {
        let queries = |tokens, heads| wgmma_split(tokens, heads, 132).map(|split| split.queries);
        assert_eq!(queries(257, 2048), Some(320));
        assert_eq!(queries(257, 16), Some(64));
        assert_eq!(queries(577, 2048), Some(320));
        assert_eq!(queries(1100, 2048), None);
    }
}
