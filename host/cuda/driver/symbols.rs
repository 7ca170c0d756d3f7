//! Defines the driver symbols that cust calls, each forwarding to `libcuda`, opened on first use.
//!
//! That is how one binary builds with no CUDA toolkit and starts with no driver. A symbol that is used
//! but not listed here is a link error, which names it.
#![allow(non_snake_case, clippy::too_many_arguments)]

use super::status::Status;
use cust::sys::*;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

pub const LIBRARY: &str = "libcuda.so.1";

static DRIVER: LazyLock<Option<libloading::Library>> = LazyLock::new(|| {
    // SAFETY: the driver's initialisers have no preconditions.
    unsafe { libloading::Library::new(LIBRARY) }.ok()
});

pub fn driver_is_installed() -> bool {
    DRIVER.is_some()
}

/// The driver's function of this name, if it has one.
///
/// # Safety
/// `F` is a pointer to a function of its type.
pub unsafe fn find<F: Copy>(name: &str) -> Option<F> {
    // SAFETY: the caller's promise, and `DRIVER` is never closed.
    unsafe { Some(*DRIVER.as_ref()?.get(name.as_bytes()).ok()?) }
}

macro_rules! forward {
    (@define $(#[$attribute:meta])* $name:ident($($arg:ident: $ty:ty),*)) => {
        $(#[$attribute])*
        pub unsafe extern "C" fn $name($($arg: $ty),*) -> CUresult {
            type Signature = unsafe extern "C" fn($($ty),*) -> Status;
            // SAFETY: `Signature` is the symbol's type.
            static REAL: LazyLock<Option<Signature>> = LazyLock::new(|| unsafe { find(stringify!($name)) });
            // SAFETY: the caller meets the real function's contract.
            REAL.map_or(Status::NOT_SUPPORTED, |real| unsafe { real($($arg),*) }).for_cust()
        }
    };
    (known to cust: $($name:ident($($arg:ident: $ty:ty),*);)*) => {$(
        const _: unsafe extern "C" fn($($ty),*) -> CUresult = cust::sys::$name;
        forward!(@define #[unsafe(no_mangle)] $name($($arg: $ty),*));
    )*};
    (newer than cust: $($name:ident($($arg:ident: $ty:ty),*);)*) => {$(
        forward!(@define $name($($arg: $ty),*));
    )*};
}

forward! { known to cust:
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuGetErrorString(error: CUresult, text: *mut *const c_char);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, len: c_int, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    cuCtxSetCurrent(context: CUcontext);
    cuCtxSynchronize();
    cuModuleLoadDataEx(
        module: *mut CUmodule, image: *const c_void, count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void
    );
    cuModuleUnload(module: CUmodule);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(pointer: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(pointer: CUdeviceptr);
    cuMemAllocHost_v2(pointer: *mut *mut c_void, bytes: usize);
    cuMemFreeHost(pointer: *mut c_void);
    cuMemsetD8Async(to: CUdeviceptr, value: u8, bytes: usize, stream: CUstream);
    cuMemcpyAsync(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
    cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventSynchronize(event: CUevent);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
    cuGraphDestroy(graph: CUgraph);
    cuGraphExecDestroy(graph: CUgraphExec);
    cuGraphLaunch(graph: CUgraphExec, stream: CUstream);
}

forward! { newer than cust:
    cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
    cuLaunchKernelEx(config: *const LaunchConfig, kernel: CUfunction, parameters: *mut *mut c_void, extra: *mut *mut c_void);
    cuTensorMapEncodeTiled(
        map: *mut c_void, element: u32, rank: u32, address: CUdeviceptr, sizes: *const u64, pitches: *const u64,
        box_sizes: *const u32, steps: *const u32, interleave: u32, swizzle: u32, promotion: u32, fill: u32
    );
    cuTensorMapEncodeIm2col(
        map: *mut c_void, element: u32, rank: u32, address: CUdeviceptr, sizes: *const u64, pitches: *const u64,
        lower_corner: *const i32, upper_corner: *const i32, channels: u32, pixels: u32, steps: *const u32,
        interleave: u32, swizzle: u32, promotion: u32, fill: u32
    );
}

/// `CUlaunchConfig`
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: CUstream,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: u32,
}

/// `CUlaunchAttribute`
#[repr(C)]
pub struct LaunchAttribute {
    id: u32,
    value: [u64; 8],
}

impl LaunchAttribute {
    /// Programmatic dependent launch: the kernel may start before the previous one has ended.
    pub const EARLY_START: Self = Self { id: 6, value: [1, 0, 0, 0, 0, 0, 0, 0] };
}
