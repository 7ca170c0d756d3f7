//! One GPU's context, and the kernels loaded into it.

use super::status::Status;
use super::{check, cust_error, symbols};
use crate::cuda::GpuInfo;
use crate::{Error, Result};
use cust::context::CurrentContext;
use cust::device::{Device, DeviceAttribute};
use cust::module::Module;
use cust::sys::{self, CUfunction, CUfunction_attribute};
use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

/// Each kernel's name and its PTX, gzipped, from `build.rs`.
static KERNELS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

/// The PTX is ISA 8.4, which came with this CUDA version.
const OLDEST_DRIVER: (u32, u32) = (12, 4);
const OLDEST_GPU: (u32, u32) = (7, 5);

pub struct Context {
    kernels: Mutex<HashMap<(&'static str, &'static str), Loaded>>,
    context: cust::context::Context,
}

struct Loaded {
    function: CUfunction,
    /// The most dynamic shared memory that it has been allowed so far.
    shared_bytes: u32,
    _module: Module,
}

// SAFETY: the driver's handles may be used from any thread on which their context is current.
unsafe impl Send for Loaded {}

impl Context {
    pub fn open(ordinal: usize) -> Result<(Self, GpuInfo)> {
        if !symbols::driver_is_installed() {
            return Err(Error::NoGpu(format!("NVIDIA's driver, {}, is not installed", symbols::LIBRARY)));
        }
        Self::open_installed(ordinal).map_err(|error| match error {
            Error::NoGpu(_) => error,
            _ => Error::NoGpu(error.to_string()),
        })
    }

    pub fn no_device() -> bool {
        if !symbols::driver_is_installed() {
            return true;
        }
        // SAFETY: no preconditions.
        if unsafe { sys::cuInit(0) } != sys::CUresult::CUDA_SUCCESS {
            return [Status::NO_DEVICE, Status::STUB_LIBRARY].contains(&Status::last_failure());
        }
        Device::num_devices() == Ok(0)
    }

    fn open_installed(ordinal: usize) -> Result<(Self, GpuInfo)> {
        let refuse = |cause| Err(Error::NoGpu(cause));
        let version = cust::CudaApiVersion::get().map_err(cust_error("asking the driver's version"))?;
        let driver @ (major, minor) = (version.major() as u32, version.minor() as u32);
        if driver < OLDEST_DRIVER {
            return refuse(format!(
                "the driver is too old: it has CUDA {major}.{minor}, and 12.4 (driver 550) is needed"
            ));
        }
        // SAFETY: no preconditions.
        check("starting the driver", unsafe { sys::cuInit(0) })?;
        let failed = cust_error("opening the GPU");
        let count = Device::num_devices().map_err(&failed)? as usize;
        if ordinal >= count {
            return refuse(format!("there is no GPU {ordinal}: the driver sees {count}"));
        }
        let device = Device::get_device(ordinal as u32).map_err(&failed)?;
        let attribute = |name| device.get_attribute(name).map(|value| value as u32).map_err(&failed);
        let info = GpuInfo {
            name: device.name().map_err(&failed)?,
            compute_capability: (
                attribute(DeviceAttribute::ComputeCapabilityMajor)?,
                attribute(DeviceAttribute::ComputeCapabilityMinor)?,
            ),
            driver_version: driver,
            multiprocessors: attribute(DeviceAttribute::MultiprocessorCount)?,
            total_memory: device.total_memory().map_err(&failed)?,
        };
        if info.compute_capability < OLDEST_GPU {
            let (name, (major, minor)) = (info.name, info.compute_capability);
            return refuse(format!("{name} has compute capability {major}.{minor}, and 7.5 is needed"));
        }
        if KERNELS.is_empty() {
            return refuse("this program was built without its kernels (FERROCLIP_SKIP_PTX)".into());
        }
        let context = cust::context::Context::new(device).map_err(&failed)?;
        Ok((Self { kernels: Mutex::default(), context }, info))
    }

    /// Makes the context current on this thread, which every other call needs.
    pub fn enter(&self) -> Result<()> {
        CurrentContext::set_current(&self.context).map_err(cust_error("entering the GPU's context"))
    }

    pub fn free_memory(&self) -> Result<usize> {
        self.enter()?;
        Ok(cust::memory::mem_get_info().map_err(cust_error("asking for free memory"))?.0)
    }

    /// A kernel that may have `shared_bytes` of dynamic shared memory. The first call compiles it.
    pub fn function(
        &self,
        name: &'static str,
        suffix: &'static str,
        shared_bytes: u32,
    ) -> Result<CUfunction> {
        use std::collections::hash_map::Entry;
        let mut kernels = self.kernels.lock().unwrap_or_else(PoisonError::into_inner);
        let loaded = match kernels.entry((name, suffix)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(load(&format!("{name}{suffix}"))?),
        };
        if shared_bytes > loaded.shared_bytes {
            let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function's module is still loaded.
            check(name, unsafe { sys::cuFuncSetAttribute(loaded.function, limit, shared_bytes as i32) })?;
            loaded.shared_bytes = shared_bytes;
        }
        Ok(loaded.function)
    }

    /// Compiles a kernel that is not built in. From then on [`Context::function`] finds it.
    pub fn add_function(&self, name: &'static str, suffix: &'static str, ptx: &str) -> Result<()> {
        let entry = format!("{name}{suffix}");
        let mut kernels = self.kernels.lock().unwrap_or_else(PoisonError::into_inner);
        if kernels.contains_key(&(name, suffix)) || KERNELS.iter().any(|(known, _)| *known == entry) {
            return Err(Error::Invalid(format!("there is already a kernel called {entry}")));
        }
        self.enter()?;
        kernels.insert((name, suffix), compile(&entry, ptx)?);
        Ok(())
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // The modules are about to be unloaded, on whichever thread this is.
        self.enter().ok();
    }
}

fn load(name: &str) -> Result<Loaded> {
    let ptx = (KERNELS.iter().find(|(known, _)| *known == name))
        .and_then(|(_, gzipped)| std::io::read_to_string(flate2::read::GzDecoder::new(*gzipped)).ok())
        .ok_or_else(|| Error::Gpu {
            operation: format!("loading kernel {name}"),
            cause: "it is not in the PTX".into(),
        })?;
    compile(name, &ptx)
}

fn compile(name: &str, ptx: &str) -> Result<Loaded> {
    let operation = format!("loading kernel {name}");
    let module = Module::from_ptx(ptx, &[]).map_err(cust_error(&operation))?;
    let function = module.get_function(name).map_err(cust_error(&operation))?.to_raw();
    Ok(Loaded { function, shared_bytes: 0, _module: module })
}
