//! The allocator for every session's host memory. It enforces the limit on what all running batches allocate together.
//!
//! ONNX Runtime's own arena does not fit: its limit would count the weights too, and it never frees its peak usage.
//! Only the thread that calls a run is counted and refused. Pool threads allocate little, and catch no exception.

use std::alloc::{Layout, alloc, dealloc};
use std::ffi::c_void;
use std::path::Path;
use std::sync::OnceLock;
use std::{mem, ptr};

use nereid_backend::ThreadMemoryAccount;
use nereid_status::{Error, Result};
use ort::environment::Environment;
use ort::sys::{OrtAllocator, OrtMemoryInfo};
use ort::{AsPointer, api};

use crate::value::{HOST, check};

/// The alignment that ONNX Runtime's kernels expect. It is also the padding before a block, which holds the block's
/// size, and after it, since some kernels read a little past the end.
const ALIGNMENT: usize = 64;

/// C++'s `operator new`.
type OperatorNewFn = unsafe extern "C-unwind" fn(usize) -> *mut c_void;
static OPERATOR_NEW: OnceLock<OperatorNewFn> = OnceLock::new();

/// Registers our allocator with the environment, for all sessions that use the environment's allocators.
pub(crate) fn register(environment: &Environment, library: &Path) -> Result<()> {
    // SAFETY: the library is loaded for good, and this symbol of its C++ library has this type.
    let new =
        unsafe { libloading::Library::new(library).and_then(|it| it.get::<OperatorNewFn>("_Znwm").map(|new| *new)) };
    let new = new.map_err(|error| Error::unavailable(format!("its C++ library has no `operator new`: {error}")))?;
    OPERATOR_NEW.get_or_init(|| new);
    type AllocFn = unsafe extern "system" fn(*mut OrtAllocator, usize) -> *mut c_void;
    type UnwindingAllocFn = unsafe extern "system-unwind" fn(*mut OrtAllocator, usize) -> *mut c_void;
    // SAFETY: the two differ only in whether an exception may pass, and only C++ calls it.
    let allocate = Some(unsafe { mem::transmute::<UnwindingAllocFn, AllocFn>(allocate) });
    // SAFETY: the three functions that it must have are set.
    let table =
        unsafe { OrtAllocator { Alloc: allocate, Free: Some(free), Info: Some(info), ..OrtAllocator::default() } };
    // SAFETY: the environment is alive, and the table is never freed.
    unsafe { check((api().RegisterAllocator)(environment.ptr().cast_mut(), Box::leak(Box::new(table)))) }
}

fn layout(size: usize) -> Option<Layout> {
    Layout::from_size_align(size.checked_add(2 * ALIGNMENT)?, ALIGNMENT).ok()
}

/// Allocates a block. ONNX Runtime would write through a null pointer, so a failure throws `std::bad_alloc` as its own
/// allocator does, by asking C++ for more memory than any machine has.
unsafe extern "system-unwind" fn allocate(_: *mut OrtAllocator, size: usize) -> *mut c_void {
    if size == 0 {
        return ptr::null_mut();
    }
    let layout = layout(size).filter(|_| ThreadMemoryAccount::charge(size));
    // SAFETY: the layout is not empty, and the block starts with room for its size. The exception passes only this
    // frame, which has nothing to drop.
    unsafe {
        let block = layout.map_or(ptr::null_mut(), |layout| alloc(layout));
        if block.is_null() {
            return OPERATOR_NEW.get().map_or(ptr::null_mut(), |new| new(isize::MAX as usize));
        }
        block.cast::<usize>().write(size);
        block.add(ALIGNMENT).cast()
    }
}

unsafe extern "system" fn free(_: *mut OrtAllocator, data: *mut c_void) {
    if data.is_null() {
        return;
    }
    // SAFETY: `allocate` made the block, with the layout of the size that it wrote there.
    unsafe {
        let block = data.cast::<u8>().sub(ALIGNMENT);
        let size = block.cast::<usize>().read();
        ThreadMemoryAccount::credit(size);
        dealloc(block, layout(size).unwrap_unchecked());
    }
}

extern "system" fn info(_: *const OrtAllocator) -> *const OrtMemoryInfo {
    HOST.ptr()
}
