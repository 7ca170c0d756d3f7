//! Every tensor of a tower, in an order that fingerprints depend on.
//!
//! Each part is taken apart in full, so that a new field cannot be forgotten.

use super::{
    BottleneckWeights, ConvolutionWeights, HeadWeights, InputWeights, LayerWeights, LinearWeights,
    MlpWeights, NormWeights, ProbeWeights, ResNetWeights, TowerWeights,
};
use crate::model::files::checkpoint::Stored;

struct List<'a>(Vec<&'a Stored>);

impl TowerWeights {
    pub fn tensors(&self) -> Vec<&Stored> {
        let Self {
            input,
            positions,
            first_norm,
            layers,
            head,
            config: _,
            tokens: _,
            dimension: _,
            rotary: _,
            causal: _,
        } = self;
        let mut list = List(Vec::new());
        list.input(input);
        list.0.push(positions);
        first_norm.iter().for_each(|norm| list.norm(norm));
        if let HeadWeights::Token { norm, .. } | HeadWeights::Probe(ProbeWeights { norm, .. }) = head {
            list.norm(norm);
        }
        for LayerWeights { norm, qkv, out, mlp, scales } in layers {
            list.norm(norm);
            list.linears(qkv.iter().chain([out]));
            list.mlp(mlp);
            list.0.extend(scales.iter().flatten());
        }
        list.head(head);
        list.0
    }
}

impl<'a> List<'a> {
    fn input(&mut self, input: &'a InputWeights) {
        match input {
            InputWeights::Patches { projection, class_token, geometry: _, normalisation: _ } => {
                self.linears([projection]);
                self.0.extend(class_token);
            }
            InputWeights::FreePatches { projection, patch: _, normalisation: _ } => {
                self.linears([projection])
            }
            InputWeights::ResNet(ResNetWeights { stem, blocks, side: _, normalisation: _ }) => {
                self.convolutions(stem);
                for BottleneckWeights { narrow, mix, widen, shortcut, halves: _ } in blocks {
                    self.convolutions([narrow, mix, widen].into_iter().chain(shortcut));
                }
            }
            InputWeights::Tokens { table, vocabulary: _ } => self.0.push(table),
        }
    }

    /// All of a head but its first norm.
    fn head(&mut self, head: &'a HeadWeights) {
        match head {
            HeadWeights::Token { projection, norm: _ } => self.linears(projection),
            HeadWeights::Probe(ProbeWeights { probe, qkv, out, mlp, projection, norm: _, heads: _ }) => {
                self.0.push(probe);
                self.linears(qkv.iter().chain([out]));
                self.mlp(mlp);
                self.linears(projection);
            }
            HeadWeights::Attention { qkv, out } => self.linears(qkv.iter().chain([out])),
        }
    }

    fn convolutions(&mut self, all: impl IntoIterator<Item = &'a ConvolutionWeights>) {
        for ConvolutionWeights { layer, norm, mean, variance, channels: _ } in all {
            self.linears([layer]);
            self.norm(norm);
            self.0.extend([mean, variance]);
        }
    }

    fn mlp(&mut self, MlpWeights { norm, up, down }: &'a MlpWeights) {
        self.norm(norm);
        self.linears([up, down]);
    }

    fn linears(&mut self, all: impl IntoIterator<Item = &'a LinearWeights>) {
        for LinearWeights { weight, bias, inputs: _ } in all {
            self.0.extend([weight].into_iter().chain(bias));
        }
    }

    fn norm(&mut self, NormWeights { gamma, beta }: &'a NormWeights) {
        self.0.extend([gamma, beta]);
    }
}
