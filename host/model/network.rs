//! A tower's forward pass: embed the input, run the encoder, pool, and scale to unit length.

use super::description::{EncoderShape, HeadWeights, InputWeights, TowerWeights};
use super::encoder::{Encoder, Pooled, Scratch};
use super::fold::{ALIGNMENT, Dense, upload_norm};
use crate::backend::{Backend, Linear, Norm, Patches, Sequences, Stream};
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

/// All that a forward pass depends on, other than the contents of its workspace.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BatchShape {
    pub inputs: usize,
    /// The tokens of all inputs.
    pub rows: usize,
    pub longest: usize,
}

impl BatchShape {
    pub fn is_ragged(&self) -> bool {
        self.rows != self.inputs * self.longest
    }
}

/// Every buffer of a forward pass.
pub struct Workspace<B: Backend> {
    pub pixels: B::Pixels,
    /// For each token, its row in the table of tokens or of embedded patches.
    pub ids: B::Indices,
    /// For each token, its position in its input.
    pub places: B::Indices,
    /// Each input's first token, and the end of the last.
    pub starts: B::Indices,
    /// For each input, the token that stands for it.
    pub pooled_rows: B::Indices,
    /// A row for each input, which may end in padding.
    pub embeddings: B::Floats,
    stream: Stream<B>,
    pooled: Stream<B>,
    scratch: Scratch<B>,
}

impl TowerWeights {
    /// The bytes of one image.
    pub fn pixel_bytes(&self) -> usize {
        match &self.input {
            InputWeights::Patches { geometry, .. } => 3 * geometry.height * geometry.width,
            InputWeights::Tokens { .. } => 0,
        }
    }

    /// The length of a row of [`Workspace::embeddings`].
    pub fn padded_dimension(&self) -> usize {
        match self.head {
            HeadWeights::Token(_) => self.dimension.next_multiple_of(ALIGNMENT),
            HeadWeights::Probe { .. } => self.dimension,
        }
    }

    /// The elements that one input takes in [`Scratch::wide`].
    pub fn wide_elements(&self) -> usize {
        let widest = (3 * self.config.width).max(self.config.mlp).next_multiple_of(ALIGNMENT);
        (self.tokens * widest).max(self.padded_dimension())
    }
}

impl<B: Backend> Workspace<B> {
    pub fn reserve(backend: &B, weights: &TowerWeights, inputs: usize) -> Result<Self> {
        let (rows, width) = (inputs * weights.tokens, weights.config.width);
        Ok(Self {
            scratch: Scratch {
                wide: backend.reserve_matrix(inputs * weights.wide_elements())?,
                narrow: backend.reserve_matrix(rows * width)?,
            },
            stream: backend.reserve_stream(rows, width)?,
            pooled: backend.reserve_stream(inputs, width)?,
            pixels: backend.reserve_pixels(inputs * weights.pixel_bytes())?,
            ids: backend.reserve_indices(rows)?,
            places: backend.reserve_indices(rows)?,
            starts: backend.reserve_indices(inputs + 1)?,
            pooled_rows: backend.reserve_indices(inputs)?,
            embeddings: backend.reserve_floats(inputs * weights.padded_dimension())?,
        })
    }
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
