//! The sets of kernels, and which GPUs each is for.

use super::GpuInfo;
use crate::{Error, Result};
use gpu::tensor_cores::Generation;
use std::fmt;
use std::str::FromStr;

/// Which kernels run matmul, convolution and attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum KernelSet {
    /// Shared-memory tiles and f32 arithmetic. Compute capability 7.5 or later.
    Basic,
    /// Tensor cores, by `ldmatrix` and `mma.sync`. Compute capability 7.5 or later.
    Turing,
    /// The same, fed by `cp.async`. Compute capability 8.0 or later.
    Ampere,
    /// TMA, `mbarrier` and `wgmma`. Compute capability 9.0 only.
    Hopper,
}

impl KernelSet {
    /// Every set, slowest first.
    pub const ALL: &[Self] = &[Self::Basic, Self::Turing, Self::Ampere, Self::Hopper];

    /// The generation of its `mma.sync` kernels, if it has any.
    pub(super) fn generation(self) -> Option<Generation> {
        match self {
            Self::Basic => None,
            Self::Turing => Some(Generation::Turing),
            Self::Ampere | Self::Hopper => Some(Generation::Ampere),
        }
    }

    pub(super) fn best_for(info: &GpuInfo) -> Self {
        let best = Self::ALL.iter().copied().rfind(|set| set.runs_on(info));
        best.filter(|_| has_tensor_cores(info)).unwrap_or(Self::Basic)
    }

    pub(super) fn runs_on(self, info: &GpuInfo) -> bool {
        match self {
            Self::Basic | Self::Turing => true,
            Self::Ampere => info.compute_capability >= (8, 0),
            Self::Hopper => info.compute_capability == (9, 0),
        }
    }
}

impl fmt::Display for KernelSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Basic => "basic",
            Self::Turing => "turing",
            Self::Ampere => "ampere",
            Self::Hopper => "hopper",
        })
    }
}

impl FromStr for KernelSet {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let unknown = || {
            Error::Invalid(format!("there is no kernel set {name:?}: try basic, turing, ampere or hopper"))
        };
        Self::ALL.iter().copied().find(|set| set.to_string() == name).ok_or_else(unknown)
    }
}

/// The GTX 16 series and its kin have Turing's instructions but no tensor cores, and run `mma` several times
/// slower than plain arithmetic. The driver tells them from the rest by name alone.
fn has_tensor_cores(info: &GpuInfo) -> bool {
    let is_for_servers = |word| ["T4", "T4G", "T10", "T40"].contains(&word);
    info.compute_capability >= (8, 0)
        || info.name.contains("RTX")
        || info.name.split([' ', '-']).any(is_for_servers)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cuda::Gpu;

    #[test]
    fn each_card_gets_its_quickest_set() {
        for (name, compute_capability, set) in [
            ("NVIDIA GeForce GTX 1660 SUPER", (7, 5), KernelSet::Basic),
            ("NVIDIA T400 4GB", (7, 5), KernelSet::Basic),
            ("Tesla T4", (7, 5), KernelSet::Turing),
            ("GRID T4-16Q", (7, 5), KernelSet::Turing),
            ("NVIDIA GeForce RTX 2060", (7, 5), KernelSet::Turing),
            ("NVIDIA L4", (8, 9), KernelSet::Ampere),
            ("NVIDIA H100 PCIe", (9, 0), KernelSet::Hopper),
            ("NVIDIA B200", (10, 0), KernelSet::Ampere),
        ] {
            let info = GpuInfo { name: name.into(), compute_capability, ..Gpu::simulator().info().clone() };
            assert_eq!(KernelSet::best_for(&info), set, "{name}");
        }
    }
}
