//! Checks that a parser allocates in proportion to its input, and not to sizes that the input merely claims.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// The largest allocation allowed whatever the input's size, for a parser's own buffers.
const FIXED_BYTES: usize = 256 << 10;
/// The allocation allowed for each input byte. Two bytes of protobuf can make an empty message, in a list that doubles.
const BYTES_PER_BYTE: usize = 256;

thread_local! {
    static LARGEST: Cell<usize> = const { Cell::new(0) };
}

/// The system allocator, recording each thread's largest allocation.
struct LargestAllocationTracker;

#[global_allocator]
static ALLOCATOR: LargestAllocationTracker = LargestAllocationTracker;

// SAFETY: each call goes to `System` unchanged, and `LARGEST` has no destructor, so using it cannot allocate or unwind.
unsafe impl GlobalAlloc for LargestAllocationTracker {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller's contract is `System`'s.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller's contract is `System`'s.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `pointer` came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Runs `parse`, and asserts that its largest allocation is in proportion to the size of `input`.
pub(crate) fn bounded<T>(input: &[u8], parse: impl FnOnce() -> T) -> T {
    LARGEST.set(0);
    let parsed = parse();
    let largest = LARGEST.get();
    let length = input.len();
    assert!(largest <= FIXED_BYTES + BYTES_PER_BYTE * length, "{length} bytes of input allocated {largest}");
    parsed
}
