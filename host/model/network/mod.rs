//! A tower's forward pass: embed the input, run the encoder, pool, and scale to unit length.

mod encoder;
mod fold;
mod head;
mod input;
mod resnet;
mod rotary;
mod workspace;

use self::encoder::Encoder;
use self::head::Head;
use self::input::Input;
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
    pub fn load(backend: &B, weights: &TowerWeights) -> Result<Self> {
        let (encoder, (input, head)) = rayon::join(
            || Encoder::load(backend, weights),
            || rayon::join(|| Input::load(backend, weights), || Head::load(backend, weights)),
        );
        Ok(Self { input: input?, encoder: encoder?, head: head? })
    }

    /// Turns the workspace's pixels or ids into its embeddings.
    pub fn forward(&self, backend: &B, shape: BatchShape, workspace: &mut Workspace<B>) -> Result<()> {
        self.input.embed(backend, shape, workspace)?;
        self.head.encode_and_pool(backend, &self.encoder, shape, workspace)
    }
}
