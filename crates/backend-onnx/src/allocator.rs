//! The allocator of every session's host memory, which bounds what the runs under way take together.
//!
//! The runtime's own arena will not do: its limit would count the weights too, and it keeps what a peak made it take.

use std::alloc::{Layout, alloc, dealloc};
use std::cell::Cell;
use std::ffi::c_void;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{mem, ptr};

use nereid_status::{Error, Result};
use ort::environment::Environment;
use ort::sys::{OrtAllocator, OrtMemoryInfo};
use ort::{AsPointer, api};

use crate::value::{HOST, check};

/// What the runtime's kernels expect. So many bytes come before a block, with its size, and after it, since some
/// kernels read a little past the end.
const ALIGNMENT: usize = 64;

/// A run may take this much without being counted. So a small run touches nothing shared, and is never refused.
const UNCOUNTED_BYTES: usize = 4 << 20;

/// By all the runs of the process, since it has one runtime.
static RESERVED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// C++'s `operator new`.
type OperatorNew = unsafe extern "C-unwind" fn(usize) -> *mut c_void;
static OPERATOR_NEW: OnceLock<OperatorNew> = OnceLock::new();

#[derive(Clone, Copy)]
struct Run {
    limit: usize,
    used: usize,
    /// Its part of `RESERVED_BYTES`.
    reserved: usize,
    /// What it would have come to with the last allocation that was refused.
    refused: Option<usize>,
}

thread_local! {
    /// Only the thread that calls a run is counted and refused. The pool's threads take little, and catch no exception.
    static RUN: Cell<Option<Run>> = const { Cell::new(None) };
}

/// Makes it the allocator of the sessions that ask for the environment's.
pub(crate) fn register(environment: &Environment, library: &Path) -> Result<()> {
    // SAFETY: the library is loaded for good, and this symbol of its C++ library has this type.
    let new =
        unsafe { libloading::Library::new(library).and_then(|it| it.get::<OperatorNew>("_Znwm").map(|new| *new)) };
    let new = new.map_err(|error| Error::unavailable(format!("its C++ library has no `operator new`: {error}")))?;
    OPERATOR_NEW.get_or_init(|| new);
    type Alloc = unsafe extern "system" fn(*mut OrtAllocator, usize) -> *mut c_void;
    type Unwinding = unsafe extern "system-unwind" fn(*mut OrtAllocator, usize) -> *mut c_void;
    // SAFETY: the two differ only in whether an exception may pass, and only C++ calls it.
    let allocate = Some(unsafe { mem::transmute::<Unwinding, Alloc>(allocate) });
    // SAFETY: the three functions that it must have are set.
    let table =
        unsafe { OrtAllocator { Alloc: allocate, Free: Some(free), Info: Some(info), ..OrtAllocator::default() } };
    // SAFETY: the environment is alive, and the table is never freed.
    unsafe { check((api().RegisterAllocator)(environment.ptr().cast_mut(), Box::leak(Box::new(table)))) }
}

/// Calls `run`, which fails if its memory and that of the other runs would pass `limit`.
pub(crate) fn bounded<T>(limit: usize, run: impl FnOnce() -> Result<T>) -> Result<T> {
    RUN.set(Some(Run { limit, used: 0, reserved: 0, refused: None }));
    let outcome = run();
    let Some(mut ended) = RUN.take() else { return outcome };
    ended.resize(0);
    let flag = "--max-total-run-byte-size";
    outcome.map_err(|error| match ended.refused {
        None => error,
        Some(bytes) if bytes > limit => Error::invalid(format!(
            "the run needs at least {bytes} bytes of memory, and the limit is {limit}; ask for less, or raise {flag}"
        )),
        Some(bytes) => Error::unavailable(format!(
            "all runs share {limit} bytes of memory, and there is no room for {bytes} more; retry later, or raise {flag}"
        )),
    })
}

impl Run {
    /// Gives whether there was room. Shrinking never fails.
    fn resize(&mut self, used: usize) -> bool {
        let reserved = if used > UNCOUNTED_BYTES { used } else { 0 };
        let change = |all: usize| {
            (all - self.reserved).checked_add(reserved).filter(|&all| reserved < self.reserved || all <= self.limit)
        };
        if reserved != self.reserved && RESERVED_BYTES.fetch_update(Relaxed, Relaxed, change).is_err() {
            self.refused = Some(used);
            return false;
        }
        (self.used, self.reserved) = (used, reserved);
        true
    }
}

/// Changes what this thread's run uses, if it has one. Gives whether there was room.
fn account(change: impl FnOnce(usize) -> usize) -> bool {
    let Some(mut run) = RUN.get() else { return true };
    let has_room = run.resize(change(run.used));
    RUN.set(Some(run));
    has_room
}

fn layout(size: usize) -> Option<Layout> {
    Layout::from_size_align(size.checked_add(2 * ALIGNMENT)?, ALIGNMENT).ok()
}

/// The runtime would write through a null pointer. So this throws `std::bad_alloc` as the runtime's own allocator
/// does, by asking C++ for more than any machine has.
unsafe extern "system-unwind" fn allocate(_: *mut OrtAllocator, size: usize) -> *mut c_void {
    if size == 0 {
        return ptr::null_mut();
    }
    let layout = layout(size).filter(|_| account(|used| used.saturating_add(size)));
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
        account(|used| used.saturating_sub(size));
        dealloc(block, layout(size).unwrap_unchecked());
    }
}

extern "system" fn info(_: *const OrtAllocator) -> *const OrtMemoryInfo {
    HOST.ptr()
}
