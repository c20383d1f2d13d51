//! Outputs that stay on their GPU, for the next step of an ensemble.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nereid_status::Result;
use nereid_tensor::{Bytes, DeviceBuffer, DeviceBufferSlice};

use crate::{DeviceBufferLease, DeviceContext, InstanceGpuResources, Stream, UnifiedAddress};

/// The most output bytes that one instance keeps on its GPU, so that a fast step cannot fill it while a slow one lags.
const MAX_BYTES: usize = 256 << 20;

/// An output that is kept on the GPU. It is copied to Nereid's own memory, since a runtime's might not outlive its
/// model.
pub(crate) struct GpuResidentOutput {
    device: Arc<DeviceContext>,
    lease: DeviceBufferLease,
    bytes: usize,
    instance_total: Arc<AtomicUsize>,
}

impl GpuResidentOutput {
    /// Reserves `bytes` on the GPU. `None` if the instance's limit or the GPU is full, so the output must go to the
    /// host.
    pub(crate) fn new(resources: &InstanceGpuResources, bytes: usize) -> Option<Self> {
        let is_within_limit = resources.resident_bytes.load(Relaxed) + bytes <= MAX_BYTES;
        let lease = is_within_limit.then(|| resources.buffers.take(bytes))?.ok()?;
        resources.resident_bytes.fetch_add(lease.capacity(), Relaxed);
        Some(Self {
            device: Arc::clone(&resources.gpu.device),
            lease,
            bytes,
            instance_total: Arc::clone(&resources.resident_bytes),
        })
    }

    pub(crate) fn address(&self) -> UnifiedAddress {
        self.lease.address()
    }

    /// Converts the output to a tensor's storage. Call it only once the copy that fills it has run.
    pub(crate) fn into_span(self) -> DeviceBufferSlice {
        DeviceBufferSlice { addresses: self.address()..self.address() + self.bytes, store: Arc::new(self) }
    }
}

impl Drop for GpuResidentOutput {
    fn drop(&mut self) {
        self.instance_total.fetch_sub(self.lease.capacity(), Relaxed);
    }
}

impl DeviceBuffer for GpuResidentOutput {
    fn download(&self, addresses: Range<usize>) -> Result<Bytes> {
        let stream = Stream::new(&self.device)?;
        let mut host = vec![0_u8; addresses.len()];
        // SAFETY: a span lies within its store, and both sides outlive the copy since this waits for it.
        unsafe { stream.copy(host.as_mut_ptr() as UnifiedAddress, addresses.start, host.len()) }?;
        stream.synchronize()?;
        Ok(host.into())
    }
}
