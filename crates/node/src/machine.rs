//! Facts about the host that Node cannot read.

use std::thread;

use napi_derive::napi;

/// Within the affinity mask and the container's quota.
#[napi(catch_unwind)]
pub fn core_count() -> u32 {
    thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

/// The newest CUDA that the driver runs, such as `13.0`. It does not start the driver.
#[napi(catch_unwind)]
pub fn cuda_version() -> Option<String> {
    nereid_cuda::cuda_version().map(|(major, minor)| format!("{major}.{minor}"))
}
