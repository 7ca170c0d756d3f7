//! Kernels.

/// The function that an epilogue applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum Activation { #[default] Identity, Relu, Sigmoid, Tanh, Gelu, GeluTanh, QuickGelu, Swish }
