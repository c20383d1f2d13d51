use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::{Arc, Once};

use nereid_backend::{Level, LogCallback};
use parking_lot::Mutex;
use range_alloc::RangeAllocator;

use crate::{Address, DeviceContext, MemoryKind};

/// The alignment of blocks. The driver's own allocations have it, and the runtimes count on that.
const ALIGNMENT: usize = 256;

/// A memory pool: one allocation, made up front and handed out in blocks, since pinning 25 MB takes longer than a
/// batch.
pub struct MemoryPool {
    device: Arc<DeviceContext>,
    memory: MemoryKind,
    arena: Range<Address>,
    state: Mutex<PoolState>,
    first_miss: Once,
    log: LogCallback,
}

struct PoolState {
    free: RangeAllocator<Address>,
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

impl MemoryPool {
    /// Allocates the pool. If that fails, it logs a warning and leaves the pool empty, which only makes requests
    /// slower.
    pub(crate) fn new(device: Arc<DeviceContext>, memory: MemoryKind, capacity: usize, log: LogCallback) -> Arc<Self> {
        let allocated = if capacity == 0 { Ok(0) } else { device.allocate(memory, capacity) };
        let arena = allocated.map(|start| start..start + capacity).unwrap_or_else(|error| {
            log(Level::Warning, &format!("running without the {capacity} bytes of {}: {error}", flag(memory)));
            0..0
        });
        let usage = PoolUsage { capacity: arena.len(), ..PoolUsage::default() };
        let state = Mutex::new(PoolState { free: RangeAllocator::new(arena.clone()), usage });
        Arc::new(Self { device, memory, arena, state, first_miss: Once::new(), log })
    }

    pub fn usage(&self) -> PoolUsage {
        self.state.lock().usage
    }

    /// Takes a block of uninitialised memory. If none fits, it counts a miss and returns `None`.
    pub fn take(self: &Arc<Self>, bytes: usize) -> Option<MemoryBlock> {
        let rounded = bytes.max(1).next_multiple_of(ALIGNMENT);
        let mut state = self.state.lock();
        let Ok(range) = state.free.allocate_range(rounded) else {
            state.usage.misses += 1;
            return None;
        };
        state.usage.used += rounded;
        Some(MemoryBlock { address: range.start, source: BlockSource::Arena(Arc::clone(self), range) })
    }

    /// Takes a pinned block, or on a miss ordinary heap memory, which the GPU copies several times more slowly.
    pub(crate) fn take_or_heap(self: &Arc<Self>, bytes: usize) -> MemoryBlock {
        self.take(bytes).unwrap_or_else(|| {
            let PoolUsage { used, capacity, .. } = self.usage();
            if capacity > 0 {
                self.first_miss.call_once(|| {
                    let cause =
                        format!("a block of {bytes} bytes did not fit in a pool with {used} of {capacity} in use");
                    (self.log)(
                        Level::Warning,
                        &format!("{cause}, which slows requests down; raise {}", flag(self.memory)),
                    );
                });
            }
            let mut heap = Vec::with_capacity(bytes.div_ceil(size_of::<u64>()));
            MemoryBlock { address: heap.as_mut_ptr() as Address, source: BlockSource::Heap { _memory: heap } }
        })
    }
}

fn flag(memory: MemoryKind) -> &'static str {
    match memory {
        MemoryKind::Pinned => "--pinned-memory-pool-byte-size",
        MemoryKind::Device => "--cuda-memory-pool-byte-size",
    }
}

impl Drop for MemoryPool {
    fn drop(&mut self) {
        if !self.arena.is_empty() {
            // SAFETY: every block holds the pool, so none is left.
            unsafe { self.device.free(self.memory, self.arena.start) }
        }
    }
}

/// A block of a [`MemoryPool`], or of the heap, which is given back on drop. Keep it until the work queued on it has
/// run.
pub struct MemoryBlock {
    address: Address,
    source: BlockSource,
}

enum BlockSource {
    Arena(Arc<MemoryPool>, Range<Address>),
    Heap { _memory: Vec<MaybeUninit<u64>> },
}

impl MemoryBlock {
    pub fn address(&self) -> Address {
        self.address
    }
}

impl Drop for MemoryBlock {
    fn drop(&mut self) {
        if let BlockSource::Arena(pool, range) = &self.source {
            let mut state = pool.state.lock();
            state.usage.used -= range.len();
            state.free.free_range(range.clone());
        }
    }
}
