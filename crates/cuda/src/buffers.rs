use std::sync::{Arc, Weak};

use nereid_status::Result;
use parking_lot::Mutex;

use crate::{Address, Device, Memory};

/// Device memory with one owner, straight from the driver. Freeing it waits for the whole GPU, so it is for keeping.
pub struct Allocation {
    device: Arc<Device>,
    address: Address,
    bytes: usize,
}

impl Allocation {
    pub fn new(device: &Arc<Device>, bytes: usize) -> Result<Self> {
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
pub struct Buffers {
    device: Arc<Device>,
    spare: Arc<Mutex<Vec<Allocation>>>,
}

/// Device memory that returns to its [`Buffers`], or is freed, when dropped. Keep it until the work queued on it has run.
pub struct Lease {
    allocation: Option<Allocation>,
    home: Weak<Mutex<Vec<Allocation>>>,
}

impl Buffers {
    pub(crate) fn new(device: &Arc<Device>) -> Self {
        Self { device: Arc::clone(device), spare: Arc::default() }
    }

    /// At least `bytes`, and perhaps far more.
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
        Ok(Lease { allocation: Some(allocation), home: Arc::downgrade(&self.spare) })
    }
}

impl Lease {
    /// Exactly `bytes`, for memory that is kept long, as a graph's is.
    pub fn dedicated(device: &Arc<Device>, bytes: usize) -> Result<Self> {
        Ok(Self { allocation: Some(Allocation::new(device, bytes)?), home: Weak::new() })
    }

    pub fn address(&self) -> Address {
        self.allocation.as_ref().map_or(0, Allocation::address)
    }

    pub fn capacity(&self) -> usize {
        self.allocation.as_ref().map_or(0, |allocation| allocation.bytes)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade() {
            home.lock().extend(self.allocation.take());
        }
    }
}
