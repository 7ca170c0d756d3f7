//! `ferroclip._native`: the engine, stores and the program, with as little added as Python needs to call them.
//!
//! The package's API is in `python/ferroclip/`, where `_native.pyi` describes this module. Numbers cross as
//! plain bytes, which numpy views without a copy.

mod engine;
mod fork;
#[allow(dead_code, reason = "its `main` is the binary's")]
#[path = "../../host/cli/main.rs"]
mod program;
mod snapshot;

use std::ffi::OsString;
use std::io::Write;

use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

// The program's files look for each other at the root of their crate.
use self::program::*;

pyo3::create_exception!(ferroclip, Error, PyException, "A model, a device, a store or an input has failed.");

fn exception(error: ferroclip::Error) -> PyErr {
    match error {
        ferroclip::Error::Invalid(message) => PyValueError::new_err(message),
        other => Error::new_err(other.to_string()),
    }
}

type Floats<'py> = Bound<'py, PyByteArray>;

fn to_floats<'py>(py: Python<'py>, values: &[f32]) -> Floats<'py> {
    PyByteArray::new(py, bytemuck::cast_slice(values))
}

fn from_floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect()
}

/// Runs the `ferroclip` program, and returns its exit status.
#[pyfunction]
fn run_program(py: Python, arguments: Vec<OsString>) -> PyResult<u8> {
    fork::check()?;
    let status = py.detach(|| program::run(arguments));
    // Nothing does this for a library when the process ends.
    std::io::stdout().flush().ok();
    Ok(status)
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    // The hook that this changes belongs to this library's own copy of Rust's runtime.
    ferroclip::unstable::silence_contained_panics();
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("DEFAULT_MODEL", ferroclip::DEFAULT_MODEL)?;
    module.add("Error", module.py().get_type::<Error>())?;
    module.add_class::<engine::Engine>()?;
    module.add_class::<engine::Job>()?;
    module.add_class::<snapshot::Snapshot>()?;
    module.add_function(wrap_pyfunction!(run_program, module)?)
}
