//! The one error type. Every message is a single line that names what failed and why.

use std::path::{Path, PathBuf};

use crate::path::path_text;

/// The result of anything in ferroclip that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written, or does not hold what it should.
    #[error("{}: {cause}", path_text(path))]
    File {
        /// The file, as it was named.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// A model is neither in the cache nor to be had from the hub.
    #[error("{model}: {cause}")]
    Unreachable {
        /// The model's id.
        model: String,
        /// Why it could not be fetched.
        cause: String,
    },
    /// An argument does not fit: a wrong shape, an unknown name, a size out of range.
    #[error("{0}")]
    Invalid(String),
    /// There is no GPU that can run the kernels.
    #[error("no usable GPU: {0}")]
    NoGpu(String),
    /// The GPU has too little free memory.
    #[error("out of GPU memory")]
    OutOfMemory,
    /// A driver call or a kernel failed.
    #[error("{operation} failed: {cause}")]
    Gpu {
        /// The call or the kernel.
        operation: String,
        /// What the driver or the simulator reported.
        cause: String,
    },
    /// The embedding of this input holds a NaN or an infinity.
    #[error("{0}: the embedding is not finite")]
    NonFinite(String),
}

impl Error {
    pub(crate) fn file(path: impl Into<PathBuf>, cause: impl ToString) -> Self {
        Self::File { path: path.into(), cause: cause.to_string() }
    }
}

/// Names the file in an error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: ToString> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::file(path, cause))
    }
}
