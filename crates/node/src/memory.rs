#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Gives freed memory back to the system. Both allocators would keep it for reuse: ours, and the C library's, which
/// the runtimes use.
pub(crate) fn return_to_system() {
    // SAFETY: neither call has any requirements.
    unsafe {
        libmimalloc_sys::mi_collect(true);
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        libc::malloc_trim(0);
    }
}
