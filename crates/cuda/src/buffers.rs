use std::sync::{Arc, Weak};

use nereid_status::Result;
use parking_lot::Mutex;

use crate::{DeviceContext, PinnedOrDevice, UnifiedAddress};

/// Device memory allocated directly from the driver. Freeing it waits for the whole GPU, so use it for long-lived data.
pub struct DeviceAllocation {
    device: Arc<DeviceContext>,
    address: UnifiedAddress,
    bytes: usize,
}

impl DeviceAllocation {
    pub fn new(device: &Arc<DeviceContext>, bytes: usize) -> Result<Self> {
        Ok(Self { address: device.allocate(PinnedOrDevice::Device, bytes.max(1))?, device: Arc::clone(device), bytes })
    }

    pub fn address(&self) -> UnifiedAddress {
        self.address
    }
}

impl Drop for DeviceAllocation {
    fn drop(&mut self) {
        // SAFETY: this is the memory's one owner, and is kept until the work queued on it has run.
        unsafe { self.device.free(PinnedOrDevice::Device, self.address) }
    }
}

/// A cache of reusable device allocations, which grow to fit. It never has more than were once in use at the same time.
pub struct DeviceBufferCache {
    device: Arc<DeviceContext>,
    spare: Arc<Mutex<Vec<DeviceAllocation>>>,
}

/// A device buffer that returns to its [`DeviceBufferCache`] when dropped, or is freed if it has none. Keep it until
/// the work queued on it has run.
pub struct DeviceBufferLease {
    allocation: Option<DeviceAllocation>,
    cache: Weak<Mutex<Vec<DeviceAllocation>>>,
}

impl DeviceBufferCache {
    pub(crate) fn new(device: &Arc<DeviceContext>) -> Self {
        Self { device: Arc::clone(device), spare: Arc::default() }
    }

    /// Takes a buffer of at least `bytes`. A reused one may be far larger.
    pub fn take(&self, bytes: usize) -> Result<DeviceBufferLease> {
        let mut spare = self.spare.lock();
        spare.sort_unstable_by_key(|allocation| allocation.bytes);
        let fitting = spare.iter().position(|allocation| allocation.bytes >= bytes);
        let allocation = match fitting {
            Some(index) => spare.remove(index),
            None => {
                drop(spare.pop());
                // A quarter is added, so that rising sizes do not each cost an allocation.
                DeviceAllocation::new(&self.device, bytes.saturating_add(bytes / 4))?
            }
        };
        Ok(DeviceBufferLease { allocation: Some(allocation), cache: Arc::downgrade(&self.spare) })
    }
}

impl DeviceBufferLease {
    /// Allocates a buffer of exactly `bytes` outside any cache, for memory that is kept long, such as a graph's.
    pub fn dedicated(device: &Arc<DeviceContext>, bytes: usize) -> Result<Self> {
        Ok(Self { allocation: Some(DeviceAllocation::new(device, bytes)?), cache: Weak::new() })
    }

    pub fn address(&self) -> UnifiedAddress {
        self.allocation.as_ref().map_or(0, DeviceAllocation::address)
    }

    pub fn capacity(&self) -> usize {
        self.allocation.as_ref().map_or(0, |allocation| allocation.bytes)
    }
}

impl Drop for DeviceBufferLease {
    fn drop(&mut self) {
        if let Some(cache) = self.cache.upgrade() {
            cache.lock().extend(self.allocation.take());
        }
    }
}
