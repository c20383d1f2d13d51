use std::sync::Arc;

use nereid_status::Result;
use parking_lot::Mutex;

use crate::{Address, Device, Memory};

/// Device memory with one owner, straight from the driver. Freeing it waits for the whole GPU, so it is for keeping.
pub struct Allocation {
    device: Arc<dyn Device>,
    address: Address,
    bytes: usize,
}

impl Allocation {
    pub fn new(device: &Arc<dyn Device>, bytes: usize) -> Result<Self> {
        Ok(Self { address: device.allocate(Memory::Device, bytes.max(1))?, device: Arc::clone(device), bytes })
    }

    pub fn address(&self) -> Address {
        self.address
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: this is the memory's one owner, and is kept until the work queued on it has run.
        unsafe { self.device.free(Memory::Device, self.address) }
    }
}

/// Allocations that are used again. There are never more than were once in use together, and they grow to fit.
///
/// Outputs come from here and not the shared pool, since a few large ones would exhaust that on every batch.
pub struct Buffers {
    device: Arc<dyn Device>,
    spare: Arc<Mutex<Vec<Allocation>>>,
}

/// Returns to its [`Buffers`] when dropped. Keep it until the work queued on it has run.
pub struct Lease {
    allocation: Option<Allocation>,
    home: Arc<Mutex<Vec<Allocation>>>,
}

impl Buffers {
    pub(crate) fn new(device: &Arc<dyn Device>) -> Self {
        Self { device: Arc::clone(device), spare: Arc::default() }
    }

    pub fn take(&self, bytes: usize) -> Result<Lease> {
        let mut spare = self.spare.lock();
        spare.sort_unstable_by_key(|allocation| allocation.bytes);
        let fitting = spare.iter().position(|allocation| allocation.bytes >= bytes);
        let allocation = match fitting {
            Some(index) => spare.remove(index),
            None => {
                drop(spare.pop());
                // With room to grow, so that rising sizes do not each cost an allocation.
                Allocation::new(&self.device, bytes.saturating_add(bytes / 4))?
            }
        };
        Ok(Lease { allocation: Some(allocation), home: Arc::clone(&self.spare) })
    }
}

impl Lease {
    pub fn address(&self) -> Address {
        self.allocation.as_ref().map_or(0, Allocation::address)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.home.lock().extend(self.allocation.take());
    }
}
