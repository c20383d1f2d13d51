//! Outputs that stay on their GPU, for the next step of an ensemble.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nereid_status::Result;
use nereid_tensor::{Bytes, DeviceSpan, DeviceStore};

use crate::{Address, Device, Lane, Lease, Stream};

/// What one instance may keep on its GPU, so that a fast step cannot fill that while a slow one lags.
const MAX_BYTES: usize = 256 << 20;

/// Memory of our own, since a runtime's might not outlive its model.
pub(crate) struct Resident {
    device: Arc<Device>,
    lease: Lease,
    bytes: usize,
    lane_total: Arc<AtomicUsize>,
}

impl Resident {
    /// `None` if there is no room, and the output must go to the host after all.
    pub(crate) fn new(lane: &Lane, bytes: usize) -> Option<Self> {
        let has_room = lane.resident_bytes.load(Relaxed) + bytes <= MAX_BYTES;
        let lease = has_room.then(|| lane.buffers.take(bytes))?.ok()?;
        lane.resident_bytes.fetch_add(lease.capacity(), Relaxed);
        Some(Self { device: Arc::clone(&lane.gpu.device), lease, bytes, lane_total: Arc::clone(&lane.resident_bytes) })
    }

    pub(crate) fn address(&self) -> Address {
        self.lease.address()
    }

    /// Call it once the copy that fills it has run.
    pub(crate) fn into_span(self) -> DeviceSpan {
        DeviceSpan { addresses: self.address()..self.address() + self.bytes, store: Arc::new(self) }
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        self.lane_total.fetch_sub(self.lease.capacity(), Relaxed);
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
