//! The transformer encoder of every tower.
//!
//! With its layernorms folded away (see [`Stream`]), a layer is four matmuls and attention.

use rayon::prelude::*;

use super::basis::Basis;
use super::fold::{Dense, MLP_ALIGNMENT};
use super::precision::LayerPrecision;
use super::rotary;
use super::rounding::Rounding;
use crate::backend::{Backend, Finish, Linear, Sequences, Stream};
use crate::model::description::{EncoderShape, LayerWeights, NormWeights, TowerWeights};
use crate::{Activation, Result};

pub struct Encoder<B: Backend> {
    pub config: EncoderShape,
    causal: bool,
    /// The cosines and sines of rotary positions, if the tower has those.
    turns: Option<B::Matrix>,
    layers: Vec<Layer<B>>,
}

struct Layer<B: Backend> {
    qkv: Normed<B>,
    out: Linear<B>,
    up: Normed<B>,
    down: Down<B>,
}

/// An MLP's second layer.
enum Down<B: Backend> {
    Float(Linear<B>),
    Fp8(B::Fp8Linear),
}

/// A layer that reads the stream through a layernorm.
enum Normed<B: Backend> {
    Float(Linear<B>),
    Int8(B::Int8Linear),
}

/// What passes between a layer's operations, with a row for each token.
pub struct Scratch<B: Backend> {
    /// As wide as the stream.
    pub narrow: B::Matrix,
    /// As wide as Q, K and V together, or as the MLP: they take turns.
    pub wide: B::Matrix,
    /// The stream as a layer in eight bits reads it.
    pub bytes: Option<B::Int8Rows>,
}

/// The only tokens that are wanted of the last layer.
pub struct Pooled<'a, B: Backend> {
    pub count: usize,
    pub rows: &'a B::Indices,
    /// Where they end up.
    pub stream: &'a mut Stream<B>,
}

impl<B: Backend> Encoder<B> {
    /// Given a `basis`, the stream is in that, and most matmuls read it in eight bits.
    pub fn load(backend: &B, weights: &TowerWeights, basis: Option<&Basis>) -> Result<Self> {
        let layers = weights.layers.par_iter().enumerate().map(|(index, layer)| {
            let precision = basis.map_or(LayerPrecision::F16, |_| {
                LayerPrecision::in_eight_bits(weights, index, backend.has_fp8())
            });
            Layer::load(backend, layer, basis, precision)
        });
        let turns = rotary::turns(weights)
            .map(|turns| backend.matrix(weights.tokens, turns.len() / weights.tokens, &turns));
        Ok(Self {
            config: weights.config,
            causal: weights.causal,
            turns: turns.transpose()?,
            layers: layers.collect::<Result<_>>()?,
        })
    }

    /// Runs every layer on `stream`. Given `pooled`, the last layer goes on from its attention with
    /// those tokens alone.
    pub fn forward(
        &self,
        backend: &B,
        sequences: &Sequences<B>,
        stream: &mut Stream<B>,
        Scratch { narrow, wide, bytes }: &mut Scratch<B>,
        mut pooled: Option<Pooled<B>>,
    ) -> Result<()> {
        let EncoderShape { heads, activation, epsilon, .. } = self.config;
        let mut read =
            |stream: &Stream<B>, layer: &Normed<B>, finish: Finish<B>, out: &mut B::Matrix| match layer {
                Normed::Float(layer) => backend.normed_linear(stream, epsilon, layer, finish, out),
                Normed::Int8(layer) => {
                    let bytes = bytes.as_mut().expect("a workspace is made for its precision");
                    backend.normed_linear_int8((stream, bytes), epsilon, layer, finish, out)
                }
            };
        backend.centre(stream)?;
        for (index, layer) in self.layers.iter().enumerate() {
            let finish = self.turns.as_ref().map_or(Finish::Activate(Activation::Identity), Finish::Rotate);
            read(stream, &layer.qkv, finish, wide)?;
            backend.attention(wide, sequences, heads, self.causal, narrow)?;

            let (attended, stream) = match pooled.take_if(|_| index + 1 == self.layers.len()) {
                None => (&*narrow, &mut *stream),
                Some(Pooled { count, rows, stream: pooled }) => {
                    backend.gather(count, (narrow, rows), None, wide)?;
                    backend.gather(count, (&stream.values, rows), None, &mut pooled.values)?;
                    backend.centre(pooled)?;
                    (&*wide, pooled)
                }
            };

            backend.add_linear(attended, &layer.out, stream)?;
            match &layer.down {
                Down::Float(down) => {
                    read(stream, &layer.up, Finish::Activate(activation), wide)?;
                    backend.add_linear(wide, down, stream)?;
                }
                Down::Fp8(down) => {
                    read(stream, &layer.up, Finish::Narrow(activation, down), wide)?;
                    backend.add_linear_fp8(wide, down, stream)?;
                }
            }
        }
        Ok(())
    }
}

impl<B: Backend> Layer<B> {
    fn load(
        backend: &B,
        LayerWeights { norm, qkv, out, mlp, scales }: &LayerWeights,
        basis: Option<&Basis>,
        precision: LayerPrecision,
    ) -> Result<Self> {
        let (mut out, mut down) = (Dense::read(out), Dense::read(&mlp.down));
        if let Some([of_attention, of_mlp]) = scales {
            (out, down) = (out.scaled(&of_attention.values()), down.scaled(&of_mlp.values()));
        }
        let hidden = mlp.up.outputs().next_multiple_of(MLP_ALIGNMENT);
        let qkv = Dense::stack(qkv).after_norm(norm).reading(basis);
        let up = Dense::read(&mlp.up).with_outputs(hidden).after_norm(&mlp.norm).reading(basis);
        let down = down.centred().writing(basis).with_inputs(hidden);

        let normed = |layer: Dense, norm: &NormWeights, in_bytes: bool| match basis.filter(|_| in_bytes) {
            Some(basis) => {
                let rounding = Rounding::after_norm(&norm.gamma.values(), &norm.beta.values(), basis);
                layer.upload_int8(backend, &rounding).map(Normed::Int8)
            }
            None => layer.upload(backend).map(Normed::Float),
        };
        let in_fp8 = match precision {
            LayerPrecision::Int8AndFp8 => backend.fp8_layer(|| down.in_fp8(up.reach()))?,
            _ => None,
        };
        Ok(Self {
            qkv: normed(qkv, norm, precision >= LayerPrecision::Int8Qkv)?,
            out: out.centred().writing(basis).upload(backend)?,
            up: normed(up, &mlp.norm, precision >= LayerPrecision::Int8)?,
            down: match in_fp8 {
                Some(layer) => Down::Fp8(layer),
                None => Down::Float(down.upload(backend)?),
            },
        })
    }
}
