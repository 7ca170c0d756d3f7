//! Launching kernels that are declared outside the `gpu` crate, as the guide's are.

use super::{Gpu, Grid, Tensor, Value};
use crate::Result;
use gpu::kernel::Kernel;
use gpu::view::Global;

/// Gives another crate the calls that launchers are made of, under the same names. Unstable.
pub trait Launch {
    /// A tensor as a kernel's argument. The view does not keep the tensor alive.
    fn view<T: Value>(&self, tensor: &Tensor<T>) -> Result<Global<T::Device>>;

    /// Has the driver compile `kernel`'s entry in `ptx`. The simulator runs the source, and needs none.
    ///
    /// A GPU refuses a name that is built in, or that it has loaded already.
    fn load<P>(&self, kernel: &Kernel<P>, ptx: &str) -> Result<()>;

    /// Queues `kernel`.
    ///
    /// # Safety
    /// The views are of this GPU's live memory. On a real GPU, the kernel's PTX was built from its source,
    /// and its accesses are inside its views, aligned and free of races. The simulator checks those three.
    unsafe fn launch<P>(&self, kernel: Kernel<P>, grid: Grid, parameter: &P) -> Result<()>;
}

impl Launch for Gpu {
    fn view<T: Value>(&self, tensor: &Tensor<T>) -> Result<Global<T::Device>> {
        Gpu::view(self, tensor)
    }

    fn load<P>(&self, kernel: &Kernel<P>, ptx: &str) -> Result<()> {
        let Some(stream) = &self.stream else { return Ok(()) };
        stream.context().add_function(kernel.name, kernel.suffix, ptx)
    }

    unsafe fn launch<P>(&self, kernel: Kernel<P>, grid: Grid, parameter: &P) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { Gpu::launch(self, kernel, grid, parameter) }
    }
}
