//! The start of a tower: from pixels or token ids to a row for each token.

use super::basis::Basis;
use super::encoder::Scratch;
use super::fold::{Dense, upload_norm};
use super::resnet::ResNet;
use super::{BatchShape, Workspace};
use crate::backend::{Backend, Grids, Linear, Norm, Patches, Window};
use crate::model::description::{InputWeights, TowerWeights};
use crate::{Activation, Result};

pub struct Input<B: Backend> {
    source: Source<B>,
    positions: B::Matrix,
    norm: Option<Norm<B>>,
    /// Into the stream's basis, if it has one of its own that `source` does not write in.
    rotation: Option<Linear<B>>,
}

/// See [`InputWeights`].
enum Source<B: Backend> {
    Patches { geometry: Patches, projection: Linear<B> },
    FreePatches { window: Window, projection: Linear<B> },
    ResNet(ResNet<B>),
    Tokens { table: B::Matrix },
}

impl<B: Backend> Input<B> {
    pub fn load(backend: &B, weights: &TowerWeights, basis: Option<&Basis>) -> Result<Self> {
        let (width, epsilon) = (weights.config.width, weights.config.epsilon);
        let mut positions = weights.positions.values().into_owned();
        // With no layernorm in the way, a projection can write in the stream's basis at no cost.
        let projects =
            matches!(weights.input, InputWeights::Patches { .. } | InputWeights::FreePatches { .. });
        let folded = basis.filter(|_| projects && weights.first_norm.is_none());
        let source = match &weights.input {
            InputWeights::Patches { geometry, normalisation, projection, class_token } => {
                // The class token has no patch, so its embedding can be part of its position's.
                if let Some(token) = class_token {
                    crate::vector::add(&mut positions[..width], &token.values());
                }
                let projection = Dense::read(projection).channels_last(3).on_bytes(normalisation);
                Source::Patches {
                    geometry: *geometry,
                    projection: projection.writing(folded).with_aligned_inputs().upload(backend)?,
                }
            }
            InputWeights::FreePatches { patch, normalisation, projection } => Source::FreePatches {
                window: Window {
                    side: *patch,
                    stride: *patch,
                    padding: 0,
                    scale: [1.0 / 128.0; 3],
                    shift: [-1.0; 3],
                },
                projection: Dense::read(projection)
                    .on_bytes(normalisation)
                    .writing(folded)
                    .with_aligned_inputs()
                    .upload(backend)?,
            },
            InputWeights::ResNet(resnet) => Source::ResNet(ResNet::load(backend, resnet, epsilon)?),
            InputWeights::Tokens { vocabulary, table } => {
                Source::Tokens { table: backend.matrix(*vocabulary, width, &table.values())? }
            }
        };
        if let Some(basis) = folded {
            positions.chunks_mut(width).for_each(|position| basis.rotate(position));
        }
        let rotation = basis.filter(|_| folded.is_none()).map(|_| Dense::identity(width).writing(basis));
        Ok(Self {
            source,
            rotation: rotation.map(|rotation| rotation.upload(backend)).transpose()?,
            positions: backend.matrix(positions.len() / width, width, &positions)?,
            norm: weights.first_norm.as_ref().map(|norm| upload_norm(backend, norm, epsilon)).transpose()?,
        })
    }

    /// Fills the stream with each token's embedding plus its position's.
    pub fn embed(&self, backend: &B, shape: BatchShape, workspace: &mut Workspace<B>) -> Result<()> {
        let Workspace { pixels, ids, places, starts, across, maps, stream, scratch, .. } = workspace;
        let Scratch { narrow, wide, .. } = scratch;
        let (sums, spare) = match self.norm.is_some() || self.rotation.is_some() {
            true => (&mut *narrow, &mut stream.values),
            false => (&mut stream.values, &mut *narrow),
        };
        let look_up = |table: &B::Matrix, sums: &mut B::Matrix| {
            backend.gather(shape.rows, (table, ids), Some((&self.positions, places)), sums)
        };
        match &self.source {
            Source::Tokens { table } => look_up(table, sums)?,
            Source::Patches { geometry, projection } => {
                let patches = Patches { images: shape.inputs, ..*geometry };
                backend.embed_patches(pixels, patches, projection, wide, spare)?;
                look_up(spare, sums)?;
            }
            Source::ResNet(resnet) => {
                let maps = maps.as_mut().expect("a workspace is made for its tower");
                resnet.forward(backend, pixels, shape.inputs, maps, wide)?;
                look_up(wide, sums)?;
            }
            Source::FreePatches { window, projection } => {
                let BatchShape { inputs: images, rows: cells, longest: most_cells } = shape;
                let grids = Grids { images, starts, across, cells, most_cells };
                backend.unroll_pixels(pixels, &grids, window, wide)?;
                backend.linear(wide, projection, Activation::Identity, None, sums)?;
                backend.add_resized_positions(&self.positions, &grids, sums)?;
            }
        }
        let Some(rotation) = &self.rotation else {
            return self
                .norm
                .as_ref()
                .map_or(Ok(()), |norm| backend.layer_norm(narrow, norm, &mut stream.values));
        };
        let tokens = match &self.norm {
            Some(norm) => backend.layer_norm(narrow, norm, wide).map(|()| wide)?,
            None => narrow,
        };
        backend.linear(tokens, rotation, Activation::Identity, None, &mut stream.values)
    }
}
