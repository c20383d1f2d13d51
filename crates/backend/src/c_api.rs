//! Helpers for runtimes that are called through a C API.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use nereid_status::{Error, Result};
use parking_lot::Mutex;

/// Declares `Api`, a table of a library's C functions. `Api::load` names the first that the library lacks.
#[macro_export]
macro_rules! c_api {
    ($($name:ident $arguments:tt $(-> $result:ty)?;)*) => {
        #[allow(non_snake_case)]
        pub(crate) struct Api {
            $(pub(crate) $name: unsafe extern "C" fn $arguments $(-> $result)?,)*
        }

        impl Api {
            pub(crate) fn load(library: &$crate::SharedLibrary) -> ::nereid_status::Result<Self> {
                // SAFETY: each type restates a declaration in the library's headers.
                unsafe { Ok(Self { $($name: library.function(stringify!($name))?,)* }) }
            }
        }
    };
}

/// A C object, and the function that frees it.
pub struct OwnedHandle<T> {
    raw: *mut T,
    free: unsafe extern "C" fn(*mut T),
}

// SAFETY: the caller of `new` promises that the object is tied to no thread.
unsafe impl<T> Send for OwnedHandle<T> {}
// SAFETY: a shared reference only gives out a raw pointer, and its users are responsible for their calls.
unsafe impl<T> Sync for OwnedHandle<T> {}

impl<T> OwnedHandle<T> {
    /// # Safety
    /// `raw` is null, or a live object that is tied to no thread and that nobody else will free.
    pub unsafe fn new(raw: *mut T, free: unsafe extern "C" fn(*mut T)) -> Self {
        Self { raw, free }
    }

    pub fn raw(&self) -> *mut T {
        self.raw
    }
}

impl<T> Drop for OwnedHandle<T> {
    fn drop(&mut self) {
        if !self.raw.is_null() {
            // SAFETY: this is the object's one owner.
            unsafe { (self.free)(self.raw) }
        }
    }
}

/// A runtime library that a process loads at most once, and never unloads.
pub struct RuntimeLibraryCell<T> {
    title: &'static str,
    loading: Mutex<()>,
    loaded: OnceLock<(PathBuf, T)>,
}

impl<T> RuntimeLibraryCell<T> {
    pub const fn new(title: &'static str) -> Self {
        Self { title, loading: Mutex::new(()), loaded: OnceLock::new() }
    }

    /// Loads the runtime on the first call. After one success, later calls must name the same file.
    pub fn load(&self, library: &Path, load: impl FnOnce(&Path) -> Result<T>) -> Result<&T> {
        let _loading = self.loading.lock();
        match self.loaded.get() {
            Some((path, runtime)) if path == library => Ok(runtime),
            Some((path, _)) => Err(Error::unavailable(format!(
                "this process already uses the {} at {}, and can hold only one",
                self.title,
                path.display()
            ))),
            None => load(library).map(|runtime| &self.loaded.get_or_init(|| (library.into(), runtime)).1),
        }
    }

    pub fn get(&self) -> Result<&T> {
        let runtime = self.loaded.get().map(|(_, runtime)| runtime);
        runtime.ok_or_else(|| Error::internal(format!("{} has not been loaded", self.title)))
    }
}

pub fn c_string(text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text).map_err(|_| Error::invalid("a name has a NUL byte"))
}

pub fn c_path(path: &Path) -> Result<CString> {
    c_string(path.as_os_str().as_bytes())
}
