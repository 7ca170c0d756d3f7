//! What a driver call returns, and the error that this becomes.
//!
//! cust's `CUresult` is a Rust enum, and drivers return codes that it lacks. To hold one of those in it
//! would be undefined behaviour. So a call's result arrives as a plain number, and a failure's is kept
//! here, while cust is told only that the call failed.

use super::symbols;
use crate::{Error, Result};
use cust::error::CudaError;
use cust::sys::CUresult;
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_uint};

/// A result as the driver gives it: any number.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(c_uint);

thread_local! {
    static LAST_FAILURE: Cell<Status> = const { Cell::new(Status::SUCCESS) };
}

impl Status {
    const SUCCESS: Self = Self(0);
    const OUT_OF_MEMORY: Self = Self(2);
    /// The library is the toolkit's stand-in for linking, and no driver.
    pub const STUB_LIBRARY: Self = Self(34);
    pub const NO_DEVICE: Self = Self(100);
    pub const NOT_SUPPORTED: Self = Self(801);

    /// The status of the last driver call that failed on this thread.
    pub fn last_failure() -> Self {
        LAST_FAILURE.get()
    }

    /// A value that cust's enum has. A failure is kept for [`Status::last_failure`].
    pub fn for_cust(self) -> CUresult {
        if self == Self::SUCCESS {
            return CUresult::CUDA_SUCCESS;
        }
        LAST_FAILURE.set(self);
        if self == Self::OUT_OF_MEMORY {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY
        } else {
            CUresult::CUDA_ERROR_UNKNOWN
        }
    }

    fn into_error(self, operation: &str) -> Error {
        if self == Self::OUT_OF_MEMORY {
            return Error::OutOfMemory;
        }
        let text = self.ask_driver("cuGetErrorString").unwrap_or("unknown error".into());
        let name = self.ask_driver("cuGetErrorName").unwrap_or(format!("code {}", self.0));
        Error::Gpu { operation: operation.into(), cause: format!("{text} ({name})") }
    }

    /// What one of the driver's two functions that put a status into words says, if it knows this one.
    fn ask_driver(self, function: &str) -> Option<String> {
        let mut text = std::ptr::null();
        // SAFETY: both have this type, and leave a static string, or null for a status that they do not know.
        unsafe {
            symbols::find::<unsafe extern "C" fn(Self, *mut *const c_char) -> Self>(function)?(
                self, &mut text,
            );
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        }
    }
}

/// Turns the result of the driver call that was just made into an error that names `operation`.
pub fn check(operation: &str, result: CUresult) -> Result<()> {
    match result {
        CUresult::CUDA_SUCCESS => Ok(()),
        _ => Err(Status::last_failure().into_error(operation)),
    }
}

/// The same for a driver call that cust has just made.
pub fn cust_error(operation: &str) -> impl Fn(CudaError) -> Error {
    move |_| Status::last_failure().into_error(operation)
}
