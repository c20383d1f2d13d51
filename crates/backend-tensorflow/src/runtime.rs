use std::ffi::CStr;
use std::path::Path;
use std::{env, slice};

use nereid_backend::{OwnedHandle, RuntimeInfo, RuntimeLibraryCell, c_path, open_library, watch_allocations};
use nereid_status::{Error, ErrorCode, Result};
use prost::Message;

use crate::ffi::{Api, OpaqueStatus};

/// The environment variable that silences TensorFlow's logging to stderr. It must be set before the library loads.
/// Errors still reach callers.
const LOG_LEVEL: &str = "TF_CPP_MIN_LOG_LEVEL";

/// The environment variable that selects the system allocator. With oneDNN's own, TensorFlow never frees its peak
/// usage, and waits ten seconds before an allocation fails.
const SYSTEM_ALLOCATOR: &str = "TF_ONEDNN_USE_SYSTEM_ALLOCATOR";

const INVALID_ARGUMENT: i32 = 3;

pub(crate) static RUNTIME: RuntimeLibraryCell<(Api, RuntimeInfo)> = RuntimeLibraryCell::new("TensorFlow");

/// Loads TensorFlow. `library` is the path of `libtensorflow_cc` or `libtensorflow`.
pub fn load_runtime(library: &Path) -> Result<RuntimeInfo> {
    RUNTIME.load(library, load).map(|(_, info)| info.clone())
}

fn load(library: &Path) -> Result<(Api, RuntimeInfo)> {
    for (name, value) in [(LOG_LEVEL, "3"), (SYSTEM_ALLOCATOR, "1")] {
        if env::var_os(name).is_none() {
            // SAFETY: this races only with a `getenv` in C on another thread, as any write to `process.env` does.
            unsafe { env::set_var(name, value) };
        }
    }
    let api = Api::load(&open_library(library)?)?;
    watch_allocations(&["libtensorflow"])?;
    // SAFETY: the version is a static string.
    let version = unsafe { CStr::from_ptr((api.TF_Version)()) }.to_string_lossy().into_owned();
    let info = RuntimeInfo { version, has_cuda: api.has_gpu_kernels()? };
    Ok((api, info))
}

#[derive(Message)]
struct KernelList {
    #[prost(message, repeated, tag = "1")]
    kernels: Vec<KernelDef>,
}

#[derive(Message)]
struct KernelDef {
    #[prost(string, tag = "2")]
    device: String,
}

impl Api {
    /// Calls a C function that reports through a `TF_Status`, and converts a failure to an error.
    pub(crate) fn checked<T>(&self, call: impl FnOnce(*mut OpaqueStatus) -> T) -> Result<T> {
        // SAFETY: the status is new, and its message is copied before it is freed.
        unsafe {
            let status = OwnedHandle::new((self.TF_NewStatus)(), self.TF_DeleteStatus);
            let result = call(status.raw());
            let code = match (self.TF_GetCode)(status.raw()) {
                0 => return Ok(result),
                INVALID_ARGUMENT => ErrorCode::InvalidArgument,
                _ => ErrorCode::Internal,
            };
            let message = CStr::from_ptr((self.TF_Message)(status.raw())).to_string_lossy();
            Err(Error::new(code, format!("TensorFlow: {}", message.split_whitespace().collect::<Vec<_>>().join(" "))))
        }
    }

    /// Registers a library's operators, for the whole process.
    pub(crate) fn load_operators(&self, library: &Path) -> Result<()> {
        let path = c_path(library)?;
        // SAFETY: the user chose this library. Freeing the handle leaves it loaded.
        self.checked(|status| unsafe {
            drop(OwnedHandle::new((self.TF_LoadLibrary)(path.as_ptr(), status), self.TF_DeleteLibraryHandle));
        })
    }

    /// Whether this build supports GPUs. Listing devices would tell too, but would freeze their allocators' options
    /// before any model has set them.
    fn has_gpu_kernels(&self) -> Result<bool> {
        // SAFETY: a successful call gives a buffer of the caller's own, and every build has kernels for this operator.
        let kernels = unsafe {
            let list = self.checked(|status| (self.TF_GetRegisteredKernelsForOp)(c"MatMul".as_ptr(), status))?;
            let list = OwnedHandle::new(list, self.TF_DeleteBuffer);
            KernelList::decode(slice::from_raw_parts((*list.raw()).data, (*list.raw()).length))
        };
        Ok(kernels.is_ok_and(|list| list.kernels.iter().any(|kernel| kernel.device == "GPU")))
    }
}
