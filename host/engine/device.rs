//! Where a model runs. The CPU or a GPU is chosen here, and nowhere else.

use std::fmt;
use std::str::FromStr;

use super::tower::{BackendTower, Tower};
use crate::backend::Backend;
use crate::cpu::Cpu;
use crate::cuda::{Gpu, KernelSet};
use crate::model::description::TowerWeights;
use crate::model::network::Precision;
use crate::{Error, Result};

/// A device, written `auto`, `cpu`, `cuda` or `cuda:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The first GPU, or the CPU where there is no usable one.
    #[default]
    Auto,
    /// The CPU, in f32 on all cores.
    Cpu,
    /// The GPU with this number. It never falls back to the CPU.
    Cuda(usize),
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            _ => {
                name.strip_prefix("cuda:").and_then(|number| number.parse().ok()).map(Self::Cuda).ok_or_else(
                    || Error::Invalid(format!("unknown device {name:?}: expected auto, cpu, cuda or cuda:N")),
                )
            }
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => write!(formatter, "auto"),
            Self::Cpu => write!(formatter, "cpu"),
            Self::Cuda(ordinal) => write!(formatter, "cuda:{ordinal}"),
        }
    }
}

/// How to run a model. Start from the default and set what you need.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The device.
    pub device: Device,
    /// The GPU's kernel set; by default the best that it can run.
    pub kernels: Option<KernelSet>,
    /// The most images or texts to run at once; by default what suits the device.
    pub batch_size: Option<usize>,
    /// Whether to wait after every launch, so that an error names the kernel that failed.
    pub sync: bool,
    /// The branch, tag or commit of a model on the hub; by default `main`.
    pub revision: Option<String>,
    /// The most patches that an image is cut into, up to 4,096, for a NaFlex model; by default the model's own.
    pub patches: Option<u32>,
    /// The numbers that the largest products are made in.
    pub precision: Precision,
}

/// An open device.
#[allow(missing_docs, reason = "their names say it")]
pub enum Processor {
    Cpu { fallback_reason: Option<String> },
    Gpu { gpu: Gpu, ordinal: usize },
}

impl Processor {
    /// The one that `options` leads to.
    pub fn open(options: &Options) -> Result<Self> {
        let (mut gpu, ordinal) = match options.device {
            Device::Cpu => return Ok(Self::Cpu { fallback_reason: None }),
            Device::Cuda(ordinal) => (Gpu::open(ordinal)?, ordinal),
            Device::Auto => match Gpu::open(0) {
                Ok(gpu) => (gpu, 0),
                Err(error) => return Ok(Self::Cpu { fallback_reason: Some(error.to_string()) }),
            },
        };
        if let Some(kernels) = options.kernels {
            gpu = gpu.with_kernels(kernels)?;
        }
        Ok(Self::Gpu { gpu: gpu.with_sync(options.sync), ordinal })
    }

    /// The GPU, if it is one.
    pub fn gpu(&self) -> Option<&Gpu> {
        if let Self::Gpu { gpu, .. } = self { Some(gpu) } else { None }
    }

    /// The size of a weight or an activation, in the default precision.
    pub(super) fn element_bytes(&self) -> usize {
        if self.gpu().is_some() { size_of::<half::f16>() } else { size_of::<f32>() }
    }

    /// Why [`Device::Auto`] took the CPU, if it did.
    pub fn fallback_reason(&self) -> Option<&str> {
        if let Self::Cpu { fallback_reason } = self { fallback_reason.as_deref() } else { None }
    }

    pub(super) fn device(&self) -> Device {
        match self {
            Self::Cpu { .. } => Device::Cpu,
            Self::Gpu { ordinal, .. } => Device::Cuda(*ordinal),
        }
    }

    /// For images and for texts: the size that was `asked` for, or enough to keep the device busy.
    pub(super) fn batch_sizes(&self, asked: Option<usize>) -> Result<[usize; 2]> {
        Ok(match (self, asked) {
            (_, Some(0)) => return Err(Error::Invalid("the batch size must be at least 1".into())),
            (Self::Cpu { .. }, None) => [16, 64],
            // A GPU refuses memory that it lacks, but Linux grants it and later kills the process.
            (Self::Cpu { .. }, Some(size)) => [size.min(256), size.min(1024)],
            (Self::Gpu { .. }, None) => [256, 1024],
            (Self::Gpu { .. }, Some(size)) => [size, size],
        })
    }

    pub(super) fn tower(&self, weights: &TowerWeights, precision: Precision) -> Result<Box<dyn Tower>> {
        let (precision, weights) = (precision.of(weights)?, weights.clone());
        Ok(match self {
            Self::Cpu { .. } => Box::new(BackendTower::new(Cpu, weights, precision)),
            Self::Gpu { gpu, .. } => Box::new(BackendTower::new(gpu.clone(), weights, precision)),
        })
    }

    /// Fails if it cannot run this precision.
    pub(super) fn check(&self, precision: Precision) -> Result<()> {
        match self.gpu().map(Gpu::kernels) {
            Some(KernelSet::Basic) if precision == Precision::Int8 => {
                Err(Error::Invalid("int8 needs tensor cores, which the basic kernels do not use".into()))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn similarity(&self, a: &[f32], b: &[f32], width: usize) -> Result<Vec<f32>> {
        match self {
            Self::Cpu { .. } => Cpu.similarity(a, b, width),
            Self::Gpu { gpu, .. } => gpu.similarity(a, b, width),
        }
    }
}

impl fmt::Display for Processor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu { .. } => match rayon::current_num_threads() {
                1 => write!(formatter, "CPU (1 thread)"),
                threads => write!(formatter, "CPU ({threads} threads)"),
            },
            Self::Gpu { gpu, .. } => write!(formatter, "{} ({} kernels)", gpu.info().name, gpu.kernels()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_on_the_cpu_has_a_limit() {
        let sizes = |asked| Processor::Cpu { fallback_reason: None }.batch_sizes(Some(asked)).unwrap();
        assert_eq!([3, usize::MAX].map(sizes), [[3, 3], [256, 1024]]);
    }

    #[test]
    fn devices_parse_as_they_print() {
        for device in [Device::Auto, Device::Cpu, Device::Cuda(0), Device::Cuda(3)] {
            assert_eq!(device.to_string().parse::<Device>().unwrap(), device);
        }
        assert_eq!("cuda".parse::<Device>().unwrap(), Device::Cuda(0));
        for name in ["", "gpu", "cuda:", "cuda:-1", "cuda0"] {
            assert!(name.parse::<Device>().unwrap_err().to_string().contains("cuda:N"));
        }
    }
}
