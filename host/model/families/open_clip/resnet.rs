//! CLIP's ResNets, RN50 to RN50x64 (Radford et al., 2021).
//!
//! They differ from the usual ResNet in a stem of three convolutions, average pools in place of strides, and
//! attention in place of the last pool.

use super::{Common, ImageTower};
use crate::model::description::{
    BottleneckWeights, ConvolutionWeights, EncoderShape, HeadWeights, InputWeights, ResNetWeights,
    TowerWeights,
};
use crate::model::families::pixels::Pixels;
use crate::model::families::scope::Scope;
use crate::model::files::json::Object;
use crate::{Activation, Result};

/// How many times a block's output is as wide as its inside.
const EXPANSION: usize = 4;
const BATCH_NORM_EPSILON: f32 = 1e-5;

pub struct ResNet {
    side: usize,
    /// The channels of the stem's output.
    width: usize,
    /// The blocks of each stage.
    stages: [usize; 4],
    pool: EncoderShape,
    dimension: usize,
}

impl ResNet {
    pub fn read(fields: &Object, common: &Common, pixels: &Pixels) -> Result<Self> {
        let (side, height) = pixels.resize.output();
        if side != height || !(side as usize).is_multiple_of(ResNetWeights::REDUCTION) {
            return Err(fields.error("image_size", "a ResNet's must be one multiple of 32"));
        }
        let width = fields.size_or("width", 768)?;
        let (channels, head) = (8 * EXPANSION * width, fields.size_or("head_width", 64)?);
        if !width.is_multiple_of(2) || !channels.is_multiple_of(head) {
            return Err(
                fields.error("width", format!("{width} must be even, and give whole heads of {head}"))
            );
        }
        let (activation, epsilon) = (Activation::Relu, BATCH_NORM_EPSILON);
        Ok(Self {
            side: side as usize,
            width,
            stages: fields.get_or("layers", [1; 4])?,
            pool: EncoderShape {
                width: channels,
                mlp: 0,
                heads: channels / head,
                layers: 0,
                activation,
                epsilon,
            },
            dimension: common.dimension,
        })
    }

    fn blocks(&self, visual: &Scope) -> Result<Vec<BottleneckWeights>> {
        let (mut blocks, mut channels) = (Vec::new(), self.width);
        for (stage, count) in self.stages.into_iter().enumerate() {
            let (inner, outputs) = (self.width << stage, (EXPANSION * self.width) << stage);
            // open_clip makes a stage's first block, whatever its count.
            for index in 0..count.max(1) {
                let block = visual.at(&format!("layer{}.{index}", stage + 1));
                let shortcut = || convolution(&block, ["downsample.0", "downsample.1"], channels, 1, outputs);
                blocks.push(BottleneckWeights {
                    narrow: convolution(&block, ["conv1", "bn1"], channels, 1, inner)?,
                    mix: convolution(&block, ["conv2", "bn2"], inner, 3, inner)?,
                    halves: index == 0 && stage > 0,
                    widen: convolution(&block, ["conv3", "bn3"], inner, 1, outputs)?,
                    shortcut: (index == 0).then(shortcut).transpose()?,
                });
                channels = outputs;
            }
        }
        Ok(blocks)
    }
}

impl ImageTower for ResNet {
    fn family(&self) -> &'static str {
        "CLIP's ResNet"
    }

    fn find(&self, visual: &Scope, pixels: &Pixels) -> Result<TowerWeights> {
        let &Self { side, width, pool: config, dimension, .. } = self;
        let stem = [
            convolution(visual, ["conv1", "bn1"], 3, 3, width / 2)?,
            convolution(visual, ["conv2", "bn2"], width / 2, 3, width / 2)?,
            convolution(visual, ["conv3", "bn3"], width / 2, 3, width)?,
        ];
        let resnet =
            ResNetWeights { side, normalisation: pixels.normalisation, stem, blocks: self.blocks(visual)? };
        let (pool, tokens) = (visual.at("attnpool"), 1 + pixels.count_patches(ResNetWeights::REDUCTION));
        Ok(TowerWeights {
            config,
            tokens,
            dimension,
            input: InputWeights::ResNet(resnet),
            positions: pool.tensor("positional_embedding", &[tokens, config.width])?,
            rotary: None,
            first_norm: None,
            causal: false,
            layers: Vec::new(),
            head: HeadWeights::Attention {
                qkv: pool.qkv(&["q_proj", "k_proj", "v_proj"], config.width)?,
                out: pool.linear("c_proj", config.width, dimension)?,
            },
        })
    }
}

fn convolution(
    scope: &Scope,
    [name, norm]: [&str; 2],
    channels: usize,
    side: usize,
    outputs: usize,
) -> Result<ConvolutionWeights> {
    Ok(ConvolutionWeights {
        channels,
        layer: scope.convolution(name, channels, side, outputs)?,
        norm: scope.norm(norm, outputs)?,
        mean: scope.at(norm).tensor("running_mean", &[outputs])?,
        variance: scope.at(norm).tensor("running_var", &[outputs])?,
    })
}
