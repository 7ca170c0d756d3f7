//! When a test or a benchmark may leave out its GPU part.

use ferroclip::cuda::Gpu;

/// Why the GPU's part is left out, if it is: the machine has no driver or no device, and
/// `FERROCLIP_REQUIRE_GPU=1` is not set. Otherwise that part runs, and fails if the GPU does not open.
pub fn reason_to_skip() -> Option<String> {
    let required =
        std::env::var_os("FERROCLIP_REQUIRE_GPU").is_some_and(|value| !value.is_empty() && value != "0");
    if required || !Gpu::none_installed() {
        return None;
    }
    Gpu::open(0).err().map(|why| why.to_string())
}
