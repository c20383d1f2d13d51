//! Intercepts the aligned allocations of runtimes that accept no custom allocator, to enforce the memory limit.
//!
//! Those runtimes allocate tensors with these calls, and fail a run cleanly when one returns null. The blocks still
//! come from the C library, so any code may free them, and the rest of the process is unaffected.

use std::ffi::{c_int, c_void};

use nereid_status::Result;

use crate::imports::redirect_imports;
use crate::{admit_block, release_block};

/// Watches the loaded libraries whose file names start with one of `prefixes`.
pub fn watch_allocations(prefixes: &[&str]) -> Result<()> {
    let hooks = [
        (c"free", free as *const ()),
        (c"posix_memalign", posix_memalign as *const ()),
        (c"_ZdlPvSt11align_val_t", aligned_delete as *const ()),
        (c"_ZnwmSt11align_val_tRKSt9nothrow_t", aligned_new as *const ()),
    ];
    // SAFETY: each has the type and the contract of the function that it stands for.
    unsafe { redirect_imports(prefixes, &hooks) }
}

/// Allocates first, and frees the block if it is over the limit. That costs nothing, since pages take no memory until
/// they are written to.
unsafe extern "C" fn posix_memalign(out: *mut *mut c_void, alignment: usize, bytes: usize) -> c_int {
    let mut block = std::ptr::null_mut();
    // SAFETY: the caller keeps the C function's contract, and a refused block is known to nobody else.
    unsafe {
        let status = libc::posix_memalign(&mut block, alignment, bytes);
        // An allocation of nothing may succeed with no block.
        if (status != 0 || bytes > 0) && !admit_block(block, bytes) {
            libc::free(block);
            return if status == 0 { libc::ENOMEM } else { status };
        }
        out.write(block);
        0
    }
}

/// Replaces C++'s aligned, non-throwing `operator new`, which also allocates from the C library.
unsafe extern "C" fn aligned_new(bytes: usize, alignment: usize, _nothrow: *const c_void) -> *mut c_void {
    let mut block = std::ptr::null_mut();
    // SAFETY: the alignment is a power of two, and no less than a pointer's.
    unsafe { posix_memalign(&mut block, alignment.max(size_of::<usize>()), bytes.max(1)) };
    block
}

unsafe extern "C" fn aligned_delete(block: *mut c_void, _alignment: usize) {
    // SAFETY: as for `aligned_new`, the block is null or the C library's.
    unsafe { free(block) }
}

unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: the block is null or the C library's, and both calls take either.
    unsafe {
        release_block(block, libc::malloc_usable_size(block));
        libc::free(block);
    }
}
