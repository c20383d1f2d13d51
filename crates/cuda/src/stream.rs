//! CUDA streams and events that release their handles on drop.

use std::sync::Arc;
use std::time::Duration;

use nereid_status::Result;

use crate::device::RawEventHandle;
use crate::{DeviceContext, RawStreamHandle, UnifiedAddress};

/// A CUDA stream: a queue of GPU work that runs in order.
pub struct Stream {
    device: Arc<DeviceContext>,
    id: RawStreamHandle,
}

impl Stream {
    pub(crate) fn new(device: &Arc<DeviceContext>) -> Result<Self> {
        Ok(Self { id: device.create_stream()?, device: Arc::clone(device) })
    }

    pub fn id(&self) -> RawStreamHandle {
        self.id
    }

    pub(crate) fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are owned, and so alive.
        unsafe { self.device.record(self.id, event.id) }
    }

    pub(crate) fn wait(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are owned, and so alive.
        unsafe { self.device.wait(self.id, event.id) }
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the handle is owned, and so alive.
        unsafe { self.device.synchronize_stream(self.id) }
    }

    /// # Safety
    /// Both ranges must stay valid, and `to` unused by others, until the stream has run the copy.
    pub(crate) unsafe fn copy(&self, to: UnifiedAddress, from: UnifiedAddress, bytes: usize) -> Result<()> {
        // SAFETY: the handle is owned; the caller keeps the ranges valid.
        if bytes == 0 { Ok(()) } else { unsafe { self.device.copy(self.id, to, from, bytes) } }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: this is the handle's one owner.
        unsafe { self.device.destroy_stream(self.id) }
    }
}

/// A CUDA event: a point in a stream that can be waited for and timed.
pub(crate) struct Event {
    device: Arc<DeviceContext>,
    id: RawEventHandle,
}

impl Event {
    pub(crate) fn new(device: &Arc<DeviceContext>, busy_wait: bool) -> Result<Self> {
        Ok(Self { id: device.create_event(busy_wait)?, device: Arc::clone(device) })
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the handle is owned, and so alive.
        unsafe { self.device.synchronize_event(self.id) }
    }

    pub(crate) fn since(&self, earlier: &Self) -> Result<Duration> {
        // SAFETY: both handles are owned, and so alive.
        unsafe { self.device.elapsed(earlier.id, self.id) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is the handle's one owner.
        unsafe { self.device.destroy_event(self.id) }
    }
}
