use std::ptr;
use std::sync::Arc;

use cudarc::driver::result::ctx;
use cudarc::driver::sys;
use nereid_status::{Error, Result};

use crate::{DeviceContext, Stream, UnifiedAddress};

/// Another process's allocation on a GPU, opened by its IPC handle.
pub struct ImportedIpcMemory {
    device: Arc<DeviceContext>,
    stream: Stream,
    base: UnifiedAddress,
    size: usize,
}

impl ImportedIpcMemory {
    pub(crate) fn open(device: Arc<DeviceContext>, handle: &[u8]) -> Result<Self> {
        let bytes: [u8; 64] = handle
            .try_into()
            .map_err(|_| Error::invalid(format!("a CUDA IPC handle has 64 bytes, got {}", handle.len())))?;
        let stream = Stream::new(&device)?;
        let handle = sys::CUipcMemHandle { reserved: bytes.map(|byte| byte as _) };
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        let mut base = 0;
        // SAFETY: the driver checks the handle, and writes only `base`.
        let open = || unsafe { sys::cuIpcOpenMemHandle_v2(&mut base, handle, flags).result() };
        device.call("open the IPC handle", open).map_err(|error| Error::invalid(error.message))?;
        let mut memory = Self { device, stream, base: base as UnifiedAddress, size: 0 };
        // SAFETY: `base` is mapped, and the driver writes only `size`.
        let measure = || unsafe { sys::cuMemGetAddressRange_v2(ptr::null_mut(), &mut memory.size, base).result() };
        memory.device.call("measure the shared allocation", measure)?;
        Ok(memory)
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn read(&self, offset: usize, to: &mut [u8]) -> Result<()> {
        let from = self.address(offset, to.len())?;
        let _restore = RestoreContextOnDrop::save();
        // SAFETY: both ranges are checked, and outlive the copy since this waits for it. If the wait fails, the
        // context is broken and runs nothing more.
        unsafe { self.stream.copy(to.as_mut_ptr() as UnifiedAddress, from, to.len()) }?;
        self.stream.synchronize()
    }

    pub fn write(&self, offset: usize, from: &[u8]) -> Result<()> {
        let to = self.address(offset, from.len())?;
        let _restore = RestoreContextOnDrop::save();
        // SAFETY: as in `read`.
        unsafe { self.stream.copy(to, from.as_ptr() as UnifiedAddress, from.len()) }?;
        self.stream.synchronize()
    }

    fn address(&self, offset: usize, length: usize) -> Result<UnifiedAddress> {
        let end = offset.checked_add(length).filter(|&end| end <= self.size);
        end.map(|_| self.base + offset).ok_or_else(|| Error::internal("a copy lies outside its shared allocation"))
    }
}

impl Drop for ImportedIpcMemory {
    fn drop(&mut self) {
        // SAFETY: this is the mapping's one owner, and every copy has been waited for.
        let close = || unsafe { sys::cuIpcCloseMemHandle(self.base as u64).result() };
        let _ = self.device.call("close the IPC handle", close);
    }
}

/// Restores the thread's current CUDA context when dropped. Copies run on models' threads, whose runtimes expect their
/// own GPU to stay current.
struct RestoreContextOnDrop(Option<sys::CUcontext>);

impl RestoreContextOnDrop {
    fn save() -> Self {
        Self(ctx::get_current().ok().flatten())
    }
}

impl Drop for RestoreContextOnDrop {
    fn drop(&mut self) {
        // SAFETY: it was current on this thread a moment ago.
        let _ = self.0.map(|context| unsafe { ctx::set_current(context) });
    }
}
