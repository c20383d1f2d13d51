use std::ffi::{CStr, c_char, c_void};
use std::path::Path;
use std::{ptr, slice};

use nereid_backend::{OwnedHandle, RuntimeInfo, RuntimeLibraryCell, SharedLibrary, c_path, open_library};
use nereid_status::{Error, Result};

use crate::ffi::{Api, OpaqueCompiledModel, OpaqueCore, StatusCode, Version};

/// The oldest OpenVINO release that is supported. Earlier ones number the element types differently.
const MIN_VERSION: [u32; 2] = [2025, 1];

pub(crate) static RUNTIME: RuntimeLibraryCell<LoadedRuntime> = RuntimeLibraryCell::new("OpenVINO");

pub(crate) struct LoadedRuntime {
    pub(crate) api: Api,
    /// The one `Core` that all models share. It is never freed, since that would unload device plugins whose threads
    /// still run.
    pub(crate) core: OwnedHandle<OpaqueCore>,
    library: SharedLibrary,
    version: String,
}

/// Loads OpenVINO. `library` is the path of `libopenvino_c`.
pub fn load_runtime(library: &Path) -> Result<RuntimeInfo> {
    RUNTIME.load(library, load).map(|runtime| RuntimeInfo { version: runtime.version.clone(), has_cuda: false })
}

fn load(path: &Path) -> Result<LoadedRuntime> {
    let library = open_library(path)?;
    let api = Api::load(&library)?;
    let mut found = Version::default();
    // SAFETY: a successful call fills in a string, which is read before it is freed.
    let build = unsafe {
        api.check((api.ov_get_openvino_version)(&mut found))?;
        let build = CStr::from_ptr(found.build).to_string_lossy().into_owned();
        (api.ov_version_free)(&mut found);
        build
    };
    let version = build.split('-').next().unwrap_or_default().to_owned();
    if version.split('.').map(|part| part.parse().unwrap_or(0)).lt(MIN_VERSION) {
        let [year, release] = MIN_VERSION;
        return Err(Error::unavailable(format!("it is {version}, and Nereid needs {year}.{release} or later")));
    }
    // SAFETY: `ov_core_free` frees what `ov_core_create` makes.
    let core = unsafe { api.create(api.ov_core_free, |core| (api.ov_core_create)(core)) }?;
    // Mapped weights would follow a file that is overwritten, and end the process if it shrank.
    // SAFETY: it takes a device, here none, and then one name and one value.
    api.check(unsafe {
        (api.ov_core_set_property)(core.raw(), c"".as_ptr(), c"ENABLE_MMAP".as_ptr(), c"NO".as_ptr())
    })?;
    Ok(LoadedRuntime { api, core, library, version })
}

impl LoadedRuntime {
    /// Frees a model's intermediate buffers, with `ov::CompiledModel::release_memory`, which the C API lacks.
    ///
    /// # Safety
    /// None of its requests is running, or the call throws.
    pub(crate) unsafe fn release_memory(&self, compiled: &OwnedHandle<OpaqueCompiledModel>) {
        type FreeFn = unsafe extern "C" fn(*mut c_void);
        // SAFETY: the method takes only its object, and the C handle is a `shared_ptr`, which starts with that.
        unsafe {
            if let Ok(release) = self.library.function::<FreeFn>("_ZN2ov13CompiledModel14release_memoryEv") {
                release(compiled.raw().cast::<*mut c_void>().read());
            }
        }
    }

    pub(crate) fn add_extension(&self, path: &Path) -> Result<()> {
        type AddExtensionFn = unsafe extern "C" fn(*const OpaqueCore, *const c_char) -> StatusCode;
        // SAFETY: this is its type in the releases that have it.
        let add = unsafe { self.library.function::<AddExtensionFn>("ov_core_add_extension") }.map_err(|_| {
            Error::unsupported(format!("the C API of OpenVINO {} cannot load extensions", self.version))
        })?;
        // SAFETY: the core is alive.
        self.api.check(unsafe { add(self.core.raw(), c_path(path)?.as_ptr()) })
    }
}

impl Api {
    pub(crate) fn check(&self, status: StatusCode) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the call returns null, or a string that we must free.
        let message = unsafe { self.take_text((self.ov_get_last_err_msg)()) };
        // Each layer of OpenVINO adds a line that only gives a source location. Those lines are dropped.
        let is_location = |line: &&str| line.starts_with("Exception from ") && line.ends_with(':');
        let lines: Vec<_> =
            message.lines().map(str::trim).filter(|line| !line.is_empty() && !is_location(line)).collect();
        Err(Error::internal(match &lines[..] {
            [] => format!("OpenVINO: error {status}"),
            lines => format!("OpenVINO: {}", lines.join(" ")),
        }))
    }

    /// # Safety
    /// On success `make` stores a new object, which `free` frees.
    pub(crate) unsafe fn create<T>(
        &self,
        free: unsafe extern "C" fn(*mut T),
        make: impl FnOnce(*mut *mut T) -> StatusCode,
    ) -> Result<OwnedHandle<T>> {
        let mut raw = ptr::null_mut();
        // SAFETY: the caller's promise.
        self.check(make(&mut raw)).map(|()| unsafe { OwnedHandle::new(raw, free) })
    }

    /// # Safety
    /// On success `get` stores a string that OpenVINO allocated.
    pub(crate) unsafe fn text(&self, get: impl FnOnce(*mut *mut c_char) -> StatusCode) -> Option<String> {
        let mut text = ptr::null_mut();
        // SAFETY: the caller's promise.
        (get(&mut text) == 0).then(|| unsafe { self.take_text(text) })
    }

    /// # Safety
    /// `text` is null, or a string that OpenVINO allocated and that nobody else will free.
    unsafe fn take_text(&self, text: *mut c_char) -> String {
        if text.is_null() {
            return String::new();
        }
        // SAFETY: the caller's promise, and the text is copied before its owner is dropped.
        unsafe { CStr::from_ptr(OwnedHandle::new(text, self.ov_free).raw()).to_string_lossy().into_owned() }
    }
}

/// A copy of a C array, which may be null when it is empty.
///
/// # Safety
/// `start` leads to `length` elements.
pub(crate) unsafe fn copied<T: Clone>(start: *const T, length: usize) -> Vec<T> {
    // SAFETY: the caller's promise.
    if length == 0 { Vec::new() } else { unsafe { slice::from_raw_parts(start, length) }.to_vec() }
}
