//! A tower's forward pass: embed the input, run the encoder, pool, and scale to unit length.

mod encoder;
mod fold;
mod workspace;

use self::encoder::{Encoder, Pooled, Scratch};
use self::fold::{Dense, upload_norm};
pub use self::workspace::{BatchShape, Workspace};
use super::description::{EncoderShape, HeadWeights, InputWeights, TowerWeights};
use crate::backend::{Backend, Linear, Norm, Patches, Sequences};
use crate::{Activation, Result};

/// A tower's folded weights, on a back end.
pub struct Network<B: Backend> {
    config: EncoderShape,
    input: Input<B>,
    positions: B::Matrix,
    first_norm: Option<Norm<B>>,
    encoder: Encoder<B>,
    head: Head<B>,
}

enum Input<B: Backend> {
    Patches { geometry: Patches, projection: Linear<B> },
    Tokens { table: B::Matrix },
}

/// The tower's last layernorm is folded into the first layer of each.
enum Head<B: Backend> {
    Token { projection: Linear<B> },
    Probe { values_and_scores: Linear<B>, out: Linear<B>, norm: Norm<B>, up: Linear<B>, down: Linear<B> },
}

impl<B: Backend> Network<B> {
    pub fn load(backend: &B, weights: &TowerWeights) -> Result<Self> {
        let config = weights.config;
        let (encoder, (input, head)) = rayon::join(
            || Encoder::load(backend, weights),
            || rayon::join(|| Input::load(backend, weights), || Head::load(backend, weights)),
        );
        // The class token has no patch, so its embedding can be part of its position's.
        let mut positions = weights.positions.values().into_owned();
        if let InputWeights::Patches { class_token: Some(token), .. } = &weights.input {
            positions.iter_mut().zip(token.values().iter()).for_each(|(position, token)| *position += token);
        }
        let first_norm = weights.first_norm.as_ref().map(|norm| upload_norm(backend, norm, config.epsilon));
        Ok(Self {
            config,
            input: input?,
            positions: backend.matrix(weights.tokens, config.width, &positions)?,
            first_norm: first_norm.transpose()?,
            encoder: encoder?,
            head: head?,
        })
    }

    /// Turns the workspace's pixels or ids into its embeddings.
    pub fn forward(&self, backend: &B, shape: BatchShape, workspace: &mut Workspace<B>) -> Result<()> {
        self.embed(backend, shape, workspace)?;

        let EncoderShape { width, heads, activation, epsilon, .. } = self.config;
        let Workspace { starts, pooled_rows, embeddings, stream, pooled, scratch, .. } = workspace;
        let sequences = match shape.is_ragged() {
            true => Sequences::Ragged { starts, longest: shape.longest },
            false => Sequences::Equal(shape.longest),
        };
        match &self.head {
            Head::Token { projection } => {
                let wanted = Pooled { count: shape.inputs, rows: pooled_rows, stream: pooled };
                self.encoder.forward(backend, &sequences, stream, scratch, Some(wanted))?;
                backend.normed_linear(
                    pooled,
                    epsilon,
                    projection,
                    Activation::Identity,
                    &mut scratch.wide,
                )?;
                backend.l2_normalize(&scratch.wide, embeddings)
            }
            Head::Probe { values_and_scores, out, norm, up, down } => {
                self.encoder.forward(backend, &sequences, stream, scratch, None)?;
                let (Scratch { narrow, wide }, residual) = (scratch, &mut pooled.values);
                backend.normed_linear(stream, epsilon, values_and_scores, Activation::Identity, wide)?;
                backend.attention_pool(wide, shape.longest, heads, width, narrow)?;
                backend.linear(narrow, out, Activation::Identity, None, residual)?;
                backend.layer_norm(residual, norm, narrow)?;
                backend.linear(narrow, up, activation, None, wide)?;
                backend.linear(wide, down, Activation::Identity, Some(residual), narrow)?;
                backend.l2_normalize(narrow, embeddings)
            }
        }
    }

    /// Starts the stream: each token's embedding plus its position's.
    fn embed(&self, backend: &B, shape: BatchShape, workspace: &mut Workspace<B>) -> Result<()> {
        let Workspace { pixels, ids, places, stream, scratch: Scratch { narrow, wide }, .. } = workspace;
        let table = match &self.input {
            Input::Tokens { table } => table,
            Input::Patches { geometry, projection } => {
                backend.embed_patches(
                    pixels,
                    Patches { images: shape.inputs, ..*geometry },
                    projection,
                    wide,
                )?;
                wide
            }
        };
        let positions = Some((&self.positions, &*places));
        match &self.first_norm {
            None => backend.gather(shape.rows, (table, ids), positions, &mut stream.values)?,
            Some(norm) => {
                backend.gather(shape.rows, (table, ids), positions, narrow)?;
                backend.layer_norm(narrow, norm, &mut stream.values)?;
            }
        }
        backend.centre(stream)
    }
}

impl<B: Backend> Input<B> {
    fn load(backend: &B, weights: &TowerWeights) -> Result<Self> {
        Ok(match &weights.input {
            InputWeights::Patches { geometry, scale, shift, projection, .. } => Self::Patches {
                geometry: *geometry,
                projection: Dense::read(projection)
                    .on_pixels(*scale, *shift)
                    .with_aligned_inputs()
                    .upload(backend)?,
            },
            InputWeights::Tokens { vocabulary, table } => {
                Self::Tokens { table: backend.matrix(*vocabulary, weights.config.width, &table.values())? }
            }
        })
    }
}

impl<B: Backend> Head<B> {
    fn load(backend: &B, TowerWeights { config, last_norm, head, .. }: &TowerWeights) -> Result<Self> {
        Ok(match head {
            HeadWeights::Token(projection) => Self::Token {
                projection: Dense::read(projection)
                    .after_norm(last_norm)
                    .with_aligned_outputs()
                    .upload(backend)?,
            },
            HeadWeights::Probe { probe, qkv, out, mlp } => Self::Probe {
                values_and_scores: Dense::read(qkv)
                    .probed(&probe.values(), config.heads)
                    .after_norm(last_norm)
                    .with_aligned_outputs()
                    .upload(backend)?,
                out: Dense::read(out).upload(backend)?,
                norm: upload_norm(backend, &mlp.norm, config.epsilon)?,
                up: Dense::read(&mlp.up).with_aligned_outputs().upload(backend)?,
                down: Dense::read(&mlp.down).with_aligned_inputs().upload(backend)?,
            },
        })
    }
}
