use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use nereid_backend::{Level, Log};
use nereid_status::Result;
use parking_lot::Mutex;
use range_alloc::RangeAllocator;

use crate::{Address, Device, Memory};

/// What the driver's own allocations have, and the runtimes count on.
const ALIGNMENT: usize = 256;

/// One allocation, made up front and handed out in blocks, because pinning 25 MB takes longer than a batch does.
///
/// When it is exhausted, blocks come the slow way instead: from the heap, or from the driver one at a time.
pub struct Pool {
    device: Arc<dyn Device>,
    memory: Memory,
    arena: Range<Address>,
    state: Mutex<State>,
    log: Log,
}

struct State {
    free: RangeAllocator<Address>,
    usage: PoolUsage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolUsage {
    pub capacity: usize,
    pub used: usize,
    /// Blocks that did not fit.
    pub misses: u64,
}

impl Pool {
    /// A pool that cannot be allocated is reported and left empty, since that only makes it slow.
    pub fn new(device: Arc<dyn Device>, memory: Memory, capacity: usize, log: Log) -> Arc<Self> {
        let allocated = if capacity == 0 { Ok(0) } else { device.allocate(memory, capacity) };
        let arena = allocated.map(|start| start..start + capacity).unwrap_or_else(|error| {
            log(Level::Warning, &format!("running without the {capacity} bytes of {}: {error}", flag(memory)));
            0..0
        });
        let usage = PoolUsage { capacity: arena.len(), ..PoolUsage::default() };
        let state = Mutex::new(State { free: RangeAllocator::new(arena.clone()), usage });
        Arc::new(Self { device, memory, arena, state, log })
    }

    pub fn usage(&self) -> PoolUsage {
        self.state.lock().usage
    }

    /// Uninitialised memory. This fails only if the device itself is full.
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Block> {
        let rounded = bytes.max(1).next_multiple_of(ALIGNMENT);
        let mut state = self.state.lock();
        if let Ok(range) = state.free.allocate_range(rounded) {
            state.usage.used += rounded;
            return Ok(Block { address: range.start, source: Source::Arena(Arc::clone(self), range) });
        }
        state.usage.misses += 1;
        let usage = state.usage;
        drop(state);
        if usage.misses == 1 && usage.capacity > 0 {
            let (used, capacity, flag) = (usage.used, usage.capacity, flag(self.memory));
            let cause = format!("a block of {bytes} bytes did not fit in a pool with {used} of {capacity} in use");
            (self.log)(Level::Warning, &format!("{cause}, which slows requests down; raise {flag}"));
        }
        Ok(match self.memory {
            Memory::Pinned => {
                let mut heap = Vec::with_capacity(rounded / size_of::<u64>());
                Block { address: heap.as_mut_ptr() as Address, source: Source::Heap { _memory: heap } }
            }
            Memory::Device => {
                let address = self.device.allocate(Memory::Device, rounded)?;
                Block { address, source: Source::Driver(Arc::clone(self)) }
            }
        })
    }
}

fn flag(memory: Memory) -> &'static str {
    match memory {
        Memory::Pinned => "--pinned-memory-pool-byte-size",
        Memory::Device => "--cuda-memory-pool-byte-size",
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if !self.arena.is_empty() {
            // SAFETY: every block holds the pool, so none is left.
            unsafe { self.device.free(self.memory, self.arena.start) }
        }
    }
}

/// Memory that returns to its source when dropped. Keep it until the work queued on it has run.
pub struct Block {
    address: Address,
    source: Source,
}

enum Source {
    Arena(Arc<Pool>, Range<Address>),
    Driver(Arc<Pool>),
    Heap { _memory: Vec<MaybeUninit<u64>> },
}

impl Block {
    pub fn address(&self) -> Address {
        self.address
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        match &self.source {
            Source::Arena(pool, range) => {
                let mut state = pool.state.lock();
                state.usage.used -= range.len();
                state.free.free_range(range.clone());
            }
            // SAFETY: this block is the allocation's one owner.
            Source::Driver(pool) => unsafe { pool.device.free(Memory::Device, self.address) },
            Source::Heap { .. } => {}
        }
    }
}
