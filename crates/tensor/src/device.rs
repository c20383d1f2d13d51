use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use nereid_status::Result;

/// Memory on a GPU that holds finished values, and that nothing writes to any more.
pub trait DeviceBuffer: Send + Sync {
    /// Copies an address range to the host, and waits for the copy.
    fn download(&self, addresses: Range<usize>) -> Result<Bytes>;
}

/// Part of a [`DeviceBuffer`], which it keeps alive.
#[derive(Clone)]
pub struct DeviceBufferSlice {
    pub addresses: Range<usize>,
    pub store: Arc<dyn DeviceBuffer>,
}

impl PartialEq for DeviceBufferSlice {
    fn eq(&self, other: &Self) -> bool {
        self.addresses == other.addresses
    }
}

impl Eq for DeviceBufferSlice {}

impl fmt::Debug for DeviceBufferSlice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "device memory at {:x?}", self.addresses)
    }
}
