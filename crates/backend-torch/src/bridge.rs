use std::ffi::CStr;
use std::path::{Path, PathBuf};

use nereid_backend::{RuntimeInfo, admit_block, open_library, release_block, watch_allocations};
use nereid_status::{Error, Result};
use parking_lot::Mutex;

use crate::ffi;

static LOADED: Mutex<Option<(PathBuf, &'static ffi::BridgeFunctionTable)>> = Mutex::new(None);

/// Opens a compiled bridge, and libtorch with it. A process can hold only one, so later calls must name the same file.
pub fn load_runtime(bridge: &Path) -> Result<RuntimeInfo> {
    let mut loaded = LOADED.lock();
    let api = match &*loaded {
        Some((path, api)) if path == bridge => *api,
        Some(_) => return Err(Error::unavailable("this process already uses another PyTorch, and can hold only one")),
        None => {
            // SAFETY: the entry's name carries the version of its table.
            let api: &ffi::BridgeFunctionTable = unsafe { open_library(bridge)?.table(ffi::ENTRY) }?;
            // The bridge's allocator sees tensors. The scratch memory of oneDNN and FBGEMM bypasses it, so it needs
            // these hooks.
            watch_allocations(&["libtorch_cpu."])?;
            (api.watch_blocks)(ffi::AllocationHooks { admit: admit_block, release: release_block });
            loaded.insert((bridge.into(), api)).1
        }
    };
    // SAFETY: the version is a static C string.
    let version = unsafe { CStr::from_ptr((api.version)()) }.to_string_lossy().into_owned();
    Ok(RuntimeInfo { version, has_cuda: (api.has_cuda)() })
}

pub(crate) fn api() -> Result<&'static ffi::BridgeFunctionTable> {
    LOADED.lock().as_ref().map(|&(_, api)| api).ok_or_else(|| Error::internal("PyTorch has not been loaded"))
}
