//! Loads the bridge, and llama.cpp with it.

use std::ffi::CStr;
use std::path::Path;

use nereid_backend::{RuntimeInfo, RuntimeLibraryCell, c_path, c_string, open_library};
use nereid_status::Result;

use crate::ffi::{BridgeFunctionTable, ENTRY};

static RUNTIME: RuntimeLibraryCell<&BridgeFunctionTable> = RuntimeLibraryCell::new("bridge to llama.cpp");

pub fn load_runtime(bridge: &Path) -> Result<RuntimeInfo> {
    let api = RUNTIME.load(bridge, |path| {
        // SAFETY: the entry's name carries the version of its table.
        let api: &BridgeFunctionTable = unsafe { open_library(path)?.table(ENTRY) }?;
        (api.initialize)().check().map(|()| api)
    })?;
    // SAFETY: the version is a static C string.
    let version = unsafe { CStr::from_ptr((api.version)()) }.to_string_lossy().into_owned();
    Ok(RuntimeInfo { version, has_cuda: (api.has_cuda)() })
}

pub(crate) fn api() -> Result<&'static BridgeFunctionTable> {
    RUNTIME.get().copied()
}

/// Writes a copy of a GGUF file with its weights quantized. `quantization` is a name such as `Q4_K_M`.
pub fn quantize(from: &Path, to: &Path, quantization: &str) -> Result<()> {
    let (from, to, quantization) = (c_path(from)?, c_path(to)?, c_string(quantization)?);
    // SAFETY: the strings outlive the call.
    unsafe { (api()?.quantize)(from.as_ptr(), to.as_ptr(), quantization.as_ptr()) }.check()
}
