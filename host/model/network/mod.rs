//! A tower's forward pass: embed the input, run the encoder, pool, and scale to unit length.

mod basis;
mod encoder;
mod fold;
mod head;
mod input;
mod precision;
mod resnet;
mod rotary;
mod rounding;
mod workspace;

use self::basis::Basis;
use self::encoder::Encoder;
use self::head::Head;
use self::input::Input;
pub use self::precision::Precision;
pub use self::workspace::{BatchShape, Workspace};
use super::description::TowerWeights;
use crate::Result;
use crate::backend::Backend;

/// A tower's folded weights, on a back end.
pub struct Network<B: Backend> {
    input: Input<B>,
    encoder: Encoder<B>,
    head: Head<B>,
}

impl<B: Backend> Network<B> {
    pub fn load(backend: &B, weights: &TowerWeights, precision: Precision) -> Result<Self> {
        let basis = (precision == Precision::Int8).then(|| Basis::new(weights.config.width));
        let basis = basis.as_ref();
        let (encoder, (input, head)) = rayon::join(
            || Encoder::load(backend, weights, basis),
            || rayon::join(|| Input::load(backend, weights, basis), || Head::load(backend, weights, basis)),
        );
        Ok(Self { input: input?, encoder: encoder?, head: head? })
    }

    /// Turns the workspace's pixels or ids into its embeddings.
    pub fn forward(&self, backend: &B, shape: BatchShape, workspace: &mut Workspace<B>) -> Result<()> {
        self.input.embed(backend, shape, workspace)?;
        self.head.encode_and_pool(backend, &self.encoder, shape, workspace)
    }
}
