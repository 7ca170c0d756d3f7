//! A tower's sizes, and the arithmetic that it stands for.

use super::{EncoderShape, HeadWeights, InputWeights, LinearWeights, ResNetWeights, TowerWeights};

/// The sizes of a tower.
#[derive(Clone, Copy, Debug)]
pub struct TowerShape {
    /// The tokens of an image, or the most tokens of a text.
    pub tokens: usize,
    /// The width of the residual stream.
    pub width: usize,
    /// The width inside an MLP.
    pub mlp: usize,
    /// Attention heads in a layer.
    pub heads: usize,
    /// Encoder layers.
    pub layers: usize,
    /// Whether a token sees only those before it. Only then may texts be shorter than `tokens`.
    pub causal: bool,
    /// The values in its tensors.
    pub parameters: usize,
    /// Floating-point operations for one input of `tokens` tokens, as published: with no work skipped.
    pub flops: f64,
}

impl TowerWeights {
    pub fn shape(&self) -> TowerShape {
        let &Self { config: EncoderShape { width, mlp, heads, layers, .. }, tokens, causal, .. } = self;
        let input_products = match &self.input {
            InputWeights::Patches { projection, class_token, .. } => {
                (tokens - usize::from(class_token.is_some())) * products(projection)
            }
            InputWeights::FreePatches { projection, .. } => tokens * products(projection),
            InputWeights::ResNet(resnet) => resnet.products(),
            InputWeights::Tokens { .. } => 0,
        };
        let layer_products = tokens * width * (4 * width + 2 * mlp + 2 * tokens);
        let head_products = match &self.head {
            HeadWeights::Token { projection, .. } => projection.as_ref().map_or(0, products),
            HeadWeights::Probe(head) => {
                let after = 2 * products(&head.mlp.up) + head.projection.as_ref().map_or(0, products);
                2 * (tokens + 1) * width * width + after
            }
            HeadWeights::Attention { out, .. } => (2 * tokens + 1) * width * width + products(out),
        };
        let flops = 2.0 * (input_products + layers * layer_products + head_products) as f64;
        let parameters = self.tensors().iter().map(|tensor| tensor.count()).sum();
        TowerShape { tokens, width, mlp, heads, layers, causal, parameters, flops }
    }

    /// The number of token ids that it reads: none, for an image tower.
    pub fn vocabulary(&self) -> usize {
        if let InputWeights::Tokens { vocabulary, .. } = self.input { vocabulary } else { 0 }
    }
}

impl ResNetWeights {
    fn products(&self) -> usize {
        let mut pixels = (self.side / 2).pow(2);
        let mut sum = self.stem.iter().map(|convolution| pixels * products(&convolution.layer)).sum();
        pixels /= 4;
        for block in &self.blocks {
            sum += pixels * (products(&block.narrow.layer) + products(&block.mix.layer));
            pixels /= if block.halves { 4 } else { 1 };
            let shortcut = block.shortcut.as_ref().map_or(0, |shortcut| products(&shortcut.layer));
            sum += pixels * (products(&block.widen.layer) + shortcut);
        }
        sum
    }
}

/// The multiplications for one row.
fn products(layer: &LinearWeights) -> usize {
    layer.weight.count()
}
