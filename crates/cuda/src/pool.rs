use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::{Arc, Once};

use nereid_backend::{LogCallback, LogSeverity};
use parking_lot::Mutex;
use range_alloc::RangeAllocator;

use crate::{DeviceContext, PinnedOrDevice, UnifiedAddress};

/// The alignment of blocks. The driver's own allocations have it, and the runtimes count on that.
const ALIGNMENT: usize = 256;

/// A memory pool: one allocation, made up front and handed out in blocks, since pinning 25 MB takes longer than a
/// batch.
pub struct ArenaMemoryPool {
    device: Arc<DeviceContext>,
    memory: PinnedOrDevice,
    arena: Range<UnifiedAddress>,
    state: Mutex<FreeRangesAndUsage>,
    first_miss: Once,
    log: LogCallback,
}

struct FreeRangesAndUsage {
    free: RangeAllocator<UnifiedAddress>,
    usage: PoolUsage,
}

/// A pool's size and use, in bytes, for metrics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolUsage {
    pub capacity: usize,
    pub used: usize,
    /// The number of allocations that did not fit in the pool.
    pub misses: u64,
}

impl ArenaMemoryPool {
    /// Allocates the pool. If that fails, it logs a warning and leaves the pool empty, which only makes requests
    /// slower.
    pub(crate) fn new(
        device: Arc<DeviceContext>,
        memory: PinnedOrDevice,
        capacity: usize,
        log: LogCallback,
    ) -> Arc<Self> {
        let allocated = if capacity == 0 { Ok(0) } else { device.allocate(memory, capacity) };
        let arena = allocated.map(|start| start..start + capacity).unwrap_or_else(|error| {
            log(LogSeverity::Warning, &format!("running without the {capacity} bytes of {}: {error}", flag(memory)));
            0..0
        });
        let usage = PoolUsage { capacity: arena.len(), ..PoolUsage::default() };
        let state = Mutex::new(FreeRangesAndUsage { free: RangeAllocator::new(arena.clone()), usage });
        Arc::new(Self { device, memory, arena, state, first_miss: Once::new(), log })
    }

    pub fn usage(&self) -> PoolUsage {
        self.state.lock().usage
    }

    /// Takes a block of uninitialised memory. If none fits, it counts a miss and returns `None`.
    pub fn take(self: &Arc<Self>, bytes: usize) -> Option<PoolOrHeapBlock> {
        let rounded = bytes.max(1).next_multiple_of(ALIGNMENT);
        let mut state = self.state.lock();
        let Ok(range) = state.free.allocate_range(rounded) else {
            state.usage.misses += 1;
            return None;
        };
        state.usage.used += rounded;
        Some(PoolOrHeapBlock { address: range.start, source: BlockSource::Arena(Arc::clone(self), range) })
    }

    /// Takes a pinned block, or on a miss ordinary heap memory, which the GPU copies several times more slowly.
    pub(crate) fn take_or_heap(self: &Arc<Self>, bytes: usize) -> PoolOrHeapBlock {
        self.take(bytes).unwrap_or_else(|| {
            let PoolUsage { used, capacity, .. } = self.usage();
            if capacity > 0 {
                self.first_miss.call_once(|| {
                    let cause =
                        format!("a block of {bytes} bytes did not fit in a pool with {used} of {capacity} in use");
                    (self.log)(
                        LogSeverity::Warning,
                        &format!("{cause}, which slows requests down; raise {}", flag(self.memory)),
                    );
                });
            }
            let mut heap = Vec::with_capacity(bytes.div_ceil(size_of::<u64>()));
            PoolOrHeapBlock {
                address: heap.as_mut_ptr() as UnifiedAddress,
                source: BlockSource::Heap { _memory: heap },
            }
        })
    }
}

fn flag(memory: PinnedOrDevice) -> &'static str {
    match memory {
        PinnedOrDevice::Pinned => "--pinned-memory-pool-byte-size",
        PinnedOrDevice::Device => "--cuda-memory-pool-byte-size",
    }
}

impl Drop for ArenaMemoryPool {
    fn drop(&mut self) {
        if !self.arena.is_empty() {
            // SAFETY: every block holds the pool, so none is left.
            unsafe { self.device.free(self.memory, self.arena.start) }
        }
    }
}

/// A block of an [`ArenaMemoryPool`], or of the heap, which is given back on drop. Keep it until the work queued on it
/// has run.
pub struct PoolOrHeapBlock {
    address: UnifiedAddress,
    source: BlockSource,
}

enum BlockSource {
    Arena(Arc<ArenaMemoryPool>, Range<UnifiedAddress>),
    Heap { _memory: Vec<MaybeUninit<u64>> },
}

impl PoolOrHeapBlock {
    pub fn address(&self) -> UnifiedAddress {
        self.address
    }
}

impl Drop for PoolOrHeapBlock {
    fn drop(&mut self) {
        if let BlockSource::Arena(pool, range) = &self.source {
            let mut state = pool.state.lock();
            state.usage.used -= range.len();
            state.free.free_range(range.clone());
        }
    }
}
