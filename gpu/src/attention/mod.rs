//! Fused self-attention, `softmax(Q Kᵀ / sqrt(head size)) V`, as a ladder.
//!
//! Every rung walks the keys in steps and keeps a running maximum and sum for each query (an *online
//! softmax*), so the scores never reach global memory.

pub mod mma;
mod online;
pub mod tiled;
pub mod wgmma;

use crate::arch::block_index;
use crate::divisor::Divisor;
use crate::view::Global;

/// The parameter of every rung. The work is in *shares*, in the order (sequence, head, part of the queries).
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Attention<T> {
    /// `[rows, 3, heads, head_size]`: queries, keys and values. Sequences lie back to back.
    pub qkv: Global<T>,
    /// `[rows, heads, head_size]`
    pub out: Global<T>,
    /// Optional: the row at which each sequence starts, then the one at which the last ends. They never decrease.
    pub starts: Global<u32>,
    /// Rows in `qkv` and in `out`.
    pub rows: u32,
    /// The length of every sequence or, with `starts`, of the longest.
    pub tokens: u32,
    /// How many heads there are.
    pub heads: Divisor,
    /// Values in a head.
    pub head_size: u32,
    /// The shares in one head of one sequence.
    pub parts: Divisor,
    /// The queries in a share.
    pub queries: u32,
    /// `log2(e) / sqrt(head_size)`: the GPU's exponential is to base 2.
    pub scale: f32,
    /// Whether a query sees only the keys up to its own position.
    pub causal: bool,
}

/// A share: some of the queries of one head of one sequence.
#[derive(Clone, Copy)]
pub struct Head<T> {
    /// Value `d` of token `t` is at `t * pitch + d`.
    pub queries: Global<T>,
    /// The head's keys, laid out like `queries`.
    pub keys: Global<T>,
    /// The head's values, laid out like `queries`.
    pub values: Global<T>,
    /// Elements from one token to the next in `queries`, `keys` and `values`.
    pub pitch: u32,
    /// Value `d` of token `t` is at `t * out_pitch + d`.
    pub out: Global<T>,
    /// Elements from one token to the next in `out`.
    pub out_pitch: u32,
    /// The sequence's length.
    pub tokens: u32,
    /// The share's first query. In a short sequence it may be past the end.
    pub first_query: u32,
}

impl<T: Copy> Attention<T> {
    /// This block's share, where each block takes one.
    #[inline(always)]
    pub fn head(&self) -> Head<T> {
        self.share(block_index())
    }

    /// Share number `index`.
    #[inline(always)]
    pub fn share(&self, index: u32) -> Head<T> {
        let (rest, part) = self.parts.div_rem(index);
        let (sequence, head) = self.heads.div_rem(rest);
        let (start, tokens) = if self.starts.is_some() {
            // The host checks only their order, so they are held inside the tensors here.
            let end = self.starts.get(sequence + 1).min(self.rows);
            let start = self.starts.get(sequence).min(end);
            (start, (end - start).min(self.tokens))
        } else {
            (sequence * self.tokens, self.tokens)
        };
        let width = self.heads.get() * self.head_size;
        let queries = self.qkv.at(start * 3 * width + head * self.head_size);
        Head {
            queries,
            keys: queries.at(width),
            values: queries.at(2 * width),
            pitch: 3 * width,
            out: self.out.at(start * width + head * self.head_size),
            out_pitch: width,
            tokens,
            first_query: part * self.queries,
        }
    }

    /// How many keys, from the first on, `query` sees in a sequence of `tokens`.
    #[inline(always)]
    pub fn visible(&self, query: u32, tokens: u32) -> u32 {
        if self.causal {
            tokens.min(query + 1)
        } else {
            tokens
        }
    }
}
