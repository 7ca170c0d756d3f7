//! The CUDA driver: cust, and thin owners for the handles that cust 0.3 lacks or gets wrong.

mod context;
mod stream;
mod symbols;
pub mod tensor_map;

pub use context::Context;
pub use stream::{Event, Graph, Stream};

use crate::{Error, Result};
use cust::sys::CUresult;
use std::ffi::CStr;

/// Turns the status of a driver call into an error that names `operation`.
pub fn check(operation: &str, status: CUresult) -> Result<()> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(Error::OutOfMemory),
        _ => {
            let mut text = c"unknown error".as_ptr();
            // SAFETY: the driver leaves a static string, or null for a status that it does not know.
            let cause = unsafe {
                cust::sys::cuGetErrorString(status, &mut text);
                if text.is_null() { "unknown error".into() } else { CStr::from_ptr(text).to_string_lossy() }
            };
            Err(Error::Gpu { operation: operation.into(), cause: cause.into() })
        }
    }
}

/// The same for an error that cust returned.
fn cust_error(operation: &str) -> impl Fn(cust::error::CudaError) -> Error {
    move |error| match error {
        cust::error::CudaError::OutOfMemory => Error::OutOfMemory,
        _ => Error::Gpu { operation: operation.into(), cause: error.to_string().replace('"', "") },
    }
}
