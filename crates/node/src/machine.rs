//! Facts about the host, and system calls, that Node does not offer.

use napi_derive::napi;

/// The number of cores that this process may use, within its affinity mask and its container's quota.
#[napi(catch_unwind)]
pub fn core_count() -> u32 {
    nereid_backend::core_count() as u32
}

/// The newest CUDA that the driver runs, such as `13.0`. It does not start the driver.
#[napi(catch_unwind)]
pub fn cuda_version() -> Option<String> {
    nereid_cuda::cuda_version().map(|(major, minor)| format!("{major}.{minor}"))
}

/// Duplicates a file descriptor, which the caller then owns. Null if the process has run out of them.
#[napi(catch_unwind)]
pub fn duplicate_descriptor(descriptor: i32) -> Option<i32> {
    // SAFETY: the call touches no memory, and fails for a number that is not open.
    Some(unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0) }).filter(|&copy| copy >= 0)
}
