//! Outputs that stay on their GPU, for the next step of an ensemble.

use std::ops::Range;
use std::sync::Arc;

use nereid_status::Result;
use nereid_tensor::{Bytes, DeviceSpan, DeviceStore};

use crate::{Address, Device, Lane, Lease, Stream};

/// Memory of our own, since a runtime's might not outlive its model.
pub(crate) struct Resident {
    device: Arc<dyn Device>,
    lease: Lease,
}

impl Resident {
    pub(crate) fn new(lane: &Lane, bytes: usize) -> Result<Self> {
        Ok(Self { device: Arc::clone(&lane.gpu.device), lease: lane.buffers.take(bytes)? })
    }

    pub(crate) fn address(&self) -> Address {
        self.lease.address()
    }

    /// Call it once the copy that fills it has run.
    pub(crate) fn into_span(self, bytes: usize) -> DeviceSpan {
        DeviceSpan { addresses: self.address()..self.address() + bytes, store: Arc::new(self) }
    }
}

impl DeviceStore for Resident {
    fn download(&self, addresses: Range<usize>) -> Result<Bytes> {
        let (stream, mut host) = (Stream::new(&self.device)?, vec![0_u8; addresses.len()]);
        // SAFETY: a span lies within its store, and both sides outlive the copy since this waits for it.
        unsafe { stream.copy(host.as_mut_ptr() as Address, addresses.start, host.len()) }?;
        stream.synchronize()?;
        Ok(host.into())
    }
}
