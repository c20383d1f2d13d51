use std::error::Error as _;
use std::ffi::CStr;
use std::path::{Path, PathBuf};

use libloading::os::unix::Library;
use nereid_backend::RuntimeInfo;
use nereid_status::{Error, Result};
use parking_lot::Mutex;

use crate::ffi;

static LOADED: Mutex<Option<(PathBuf, &'static ffi::Api)>> = Mutex::new(None);

/// Opens a compiled bridge, and libtorch with it. A process can hold only one, so later calls must name the same file.
pub fn load_runtime(bridge: &Path) -> Result<RuntimeInfo> {
    let mut loaded = LOADED.lock();
    let api = match &*loaded {
        Some((path, api)) if path == bridge => *api,
        Some(_) => return Err(Error::unavailable("this process already uses another PyTorch, and can hold only one")),
        None => {
            let library = open_for_good(bridge)?;
            // SAFETY: the entry's name carries the version of its table, which is static in a library that stays.
            let api = unsafe { &*library.get::<extern "C" fn() -> *const ffi::Api>(ffi::ENTRY).map_err(failure)?() };
            loaded.insert((bridge.into(), api)).1
        }
    };
    // SAFETY: the version is a static C string.
    let version = unsafe { CStr::from_ptr((api.version)()) }.to_string_lossy().into_owned();
    Ok(RuntimeInfo { version, has_cuda: (api.has_cuda)() })
}

pub(crate) fn api() -> Result<&'static ffi::Api> {
    LOADED.lock().as_ref().map(|&(_, api)| api).ok_or_else(|| Error::internal("PyTorch has not been loaded"))
}

/// Never unloaded, since libtorch keeps threads and registries. Lazy, since the bridge's Node symbols are absent
/// outside Node.
pub(crate) fn open_for_good(path: &Path) -> Result<Library> {
    // SAFETY: the user chose this library, and with that its initialisers.
    unsafe { Library::open(Some(path), libc::RTLD_LAZY | libc::RTLD_LOCAL | libc::RTLD_NODELETE) }.map_err(failure)
}

fn failure(error: libloading::Error) -> Error {
    Error::unavailable(error.source().map_or_else(|| error.to_string(), ToString::to_string))
}
