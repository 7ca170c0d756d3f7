//! Epilogues that have kernels of their own.

use super::Epilogue;
use crate::activation::Activation;

/// What is known of an [`Epilogue`] when a kernel is compiled.
///
/// A warp that feeds wgmma has little time for a piece, and each branch takes some of it. So
/// the epilogues of a transformer have kernels of their own, in which the tests fold away. The last three
/// forms exist only so, and cost the other kernels nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The kernel tests for the activation, the residual and the sums of squares as it runs.
    Any,
    /// There is only scale and bias.
    Plain,
    /// The activation is [`gated`](crate::activation::gated), and nothing follows it.
    Gated,
    /// The activation is the exact GELU, and nothing follows it.
    Gelu,
    /// The activation is a ReLU, and nothing follows it.
    Relu,
    /// There is a residual, and no activation.
    Residual,
    /// There is a residual and then a ReLU, as at the end of a ResNet's block.
    Rectified,
    /// Scale and bias are followed by a [`Rotary`](super::rotary::Rotary).
    Rotated,
    /// The activation is gated, and its results are scaled and written as FP8.
    Narrowed,
}

impl Form {
    /// The most that can be said of `epilogue`.
    pub fn of<T: Copy>(epilogue: &Epilogue<T>) -> Self {
        match (epilogue.activation, epilogue.residual.is_some(), epilogue.squares.parts) {
            _ if epilogue.rectify => Self::Rectified,
            _ if epilogue.rotary.turns.is_some() => Self::Rotated,
            _ if epilogue.fp8_scale > 0.0 => Self::Narrowed,
            (Activation::Identity, true, _) => Self::Residual,
            (Activation::Identity, false, 0) => Self::Plain,
            (activation, false, 0) if activation.is_gated() => Self::Gated,
            (Activation::Gelu, false, 0) => Self::Gelu,
            (Activation::Relu, false, 0) => Self::Relu,
            _ => Self::Any,
        }
    }

    /// Whether its wgmma kernels have the registers to ask for their [`factors`](super::factors) early.
    #[inline(always)]
    pub fn fetches_early(self) -> bool {
        self != Self::Any
    }

    /// Whether a kernel of this form can run an epilogue of the form `wanted`.
    pub fn serves(self, wanted: Self) -> bool {
        self == wanted
            || (self == Self::Any && !matches!(wanted, Self::Rectified | Self::Rotated | Self::Narrowed))
    }
}
