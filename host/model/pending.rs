//! Stands in for `crate::cuda` until that lands.
#![allow(missing_docs, dead_code)]
use crate::{Error, Result};
#[derive(Clone)]
pub struct Gpu;
pub struct Tensor<T>(T);
pub type KernelSet = String;
pub struct GpuInfo {
    pub name: String,
}
impl Gpu {
    pub fn open(_: usize) -> Result<Self> {
        Err(Error::NoGpu("no GPU back end in this build".into()))
    }
    pub fn with_kernels(self, _: KernelSet) -> Result<Self> {
        Ok(self)
    }
    pub fn with_sync(self, _: bool) -> Self {
        self
    }
    pub fn info(&self) -> &GpuInfo {
        unreachable!()
    }
    pub fn kernels(&self) -> KernelSet {
        unreachable!()
    }
    pub fn similarity(&self, _: &[f32], _: &[f32], _: usize) -> Result<Vec<f32>> {
        unreachable!()
    }
}
