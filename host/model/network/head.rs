//! The end of a tower: from each input's tokens to its embedding.

use super::basis::Basis;
use super::encoder::{Encoder, Pooled, Scratch};
use super::fold::{Dense, upload_norm};
use super::{BatchShape, Workspace};
use crate::Activation::Identity;
use crate::Result;
use crate::backend::{Backend, Finish, Linear, Norm, Sequences};
use crate::model::description::{EncoderShape, HeadWeights, LinearWeights, ProbeWeights, TowerWeights};

/// See [`HeadWeights`]. The layernorm that one starts with is folded into its first layer.
pub enum Head<B: Backend> {
    Token { projection: Linear<B> },
    Probe(Probe<B>),
    Attention { qkv: Linear<B>, out: Linear<B> },
}

pub struct Probe<B: Backend> {
    heads: usize,
    values_and_scores: Linear<B>,
    out: Linear<B>,
    norm: Norm<B>,
    up: Linear<B>,
    down: Linear<B>,
    projection: Option<Linear<B>>,
}

impl<B: Backend> Head<B> {
    pub fn load(
        backend: &B,
        TowerWeights { config, head, .. }: &TowerWeights,
        basis: Option<&Basis>,
    ) -> Result<Self> {
        let aligned = |layer: &LinearWeights| Dense::read(layer).with_aligned_outputs().upload(backend);
        Ok(match head {
            HeadWeights::Token { norm, projection } => {
                let projection =
                    projection.as_ref().map_or_else(|| Dense::identity(config.width), Dense::read);
                Self::Token {
                    projection: projection
                        .after_norm(norm)
                        .reading(basis)
                        .with_aligned_outputs()
                        .upload(backend)?,
                }
            }
            HeadWeights::Probe(ProbeWeights { norm, probe, heads, qkv, out, mlp, projection }) => {
                Self::Probe(Probe {
                    heads: *heads,
                    values_and_scores: Dense::stack(qkv)
                        .probed(&probe.values(), *heads)
                        .after_norm(norm)
                        .reading(basis)
                        .with_aligned_outputs()
                        .upload(backend)?,
                    out: Dense::read(out).upload(backend)?,
                    norm: upload_norm(backend, &mlp.norm, config.epsilon)?,
                    up: aligned(&mlp.up)?,
                    down: Dense::read(&mlp.down).with_aligned_inputs().upload(backend)?,
                    projection: projection.as_ref().map(aligned).transpose()?,
                })
            }
            HeadWeights::Attention { qkv, out } => {
                Self::Attention { qkv: Dense::stack(qkv).upload(backend)?, out: aligned(out)? }
            }
        })
    }

    /// The head runs the encoder, as it knows which tokens it needs of the last layer.
    pub fn encode_and_pool(
        &self,
        backend: &B,
        encoder: &Encoder<B>,
        shape: BatchShape,
        workspace: &mut Workspace<B>,
    ) -> Result<()> {
        let EncoderShape { width, heads, activation, epsilon, .. } = encoder.config;
        let Workspace { starts, pooled_rows, embeddings, stream, pooled, scratch, .. } = workspace;
        let sequences = match shape.is_ragged() {
            true => Sequences::Ragged { starts, longest: shape.longest },
            false => Sequences::Equal(shape.longest),
        };
        match self {
            Self::Token { projection } => {
                let wanted = Pooled { count: shape.inputs, rows: pooled_rows, stream: pooled };
                encoder.forward(backend, &sequences, stream, scratch, Some(wanted))?;
                backend.normed_linear(
                    pooled,
                    epsilon,
                    projection,
                    Finish::Activate(Identity),
                    &mut scratch.wide,
                )?;
            }
            Self::Probe(probe) => {
                encoder.forward(backend, &sequences, stream, scratch, None)?;
                let (Scratch { narrow, wide, .. }, residual) = (&mut *scratch, &mut pooled.values);
                backend.normed_linear(
                    stream,
                    epsilon,
                    &probe.values_and_scores,
                    Finish::Activate(Identity),
                    wide,
                )?;
                backend.attention_pool(wide, &sequences, probe.heads, width, narrow)?;
                backend.linear(narrow, &probe.out, Identity, None, residual)?;
                backend.layer_norm(residual, &probe.norm, narrow)?;
                backend.linear(narrow, &probe.up, activation, None, wide)?;
                backend.linear(wide, &probe.down, Identity, Some(residual), narrow)?;
                match &probe.projection {
                    Some(projection) => backend.linear(narrow, projection, Identity, None, wide)?,
                    None => return backend.l2_normalize(narrow, embeddings),
                }
            }
            Self::Attention { qkv, out } => {
                let Scratch { narrow, wide, .. } = &mut *scratch;
                backend.linear(&stream.values, qkv, Identity, None, wide)?;
                backend.attention(wide, &sequences, heads, false, narrow)?;
                backend.gather(shape.inputs, (narrow, pooled_rows), None, &mut pooled.values)?;
                backend.linear(&pooled.values, out, Identity, None, wide)?;
            }
        }
        backend.l2_normalize(&scratch.wide, embeddings)
    }
}
