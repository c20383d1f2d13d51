use std::error::Error as _;
use std::path::Path;

use libloading::os::unix;
use nereid_status::{Error, Result};

/// A shared library that is never unloaded, since runtimes keep threads and registries.
pub struct SharedLibrary(unix::Library);

/// Opens a shared library. Symbols are bound lazily, since a bridge's Node symbols are absent outside Node.
pub fn open_library(path: &Path) -> Result<SharedLibrary> {
    let flags = libc::RTLD_LAZY | libc::RTLD_LOCAL | libc::RTLD_NODELETE;
    // SAFETY: the user chose this library, and with that its initialisers.
    unsafe { unix::Library::open(Some(path), flags) }.map(SharedLibrary).map_err(failure)
}

impl SharedLibrary {
    /// # Safety
    /// `F` is the type of a pointer to that function.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller's promise, and the library stays.
        Ok(*unsafe { self.0.get::<F>(name) }.map_err(failure)?)
    }

    /// Calls a C function that has no arguments.
    ///
    /// # Safety
    /// `function` is such a function, and returns a `T`.
    pub unsafe fn call<T>(&self, function: &str) -> Result<T> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.function::<extern "C" fn() -> T>(function) }?())
    }

    /// Returns the function table of a bridge, the C++ library through which we call a runtime that has no C API.
    ///
    /// # Safety
    /// `entry` is a C function with no arguments that returns a static `T`.
    pub unsafe fn table<T>(&self, entry: &str) -> Result<&'static T> {
        // SAFETY: the caller's promise, and the library stays.
        Ok(unsafe { &*self.call::<*const T>(entry)? })
    }
}

fn failure(error: libloading::Error) -> Error {
    Error::unavailable(error.source().map_or_else(|| error.to_string(), ToString::to_string))
}
