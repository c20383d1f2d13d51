use std::ffi::c_char;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::Arc;

use nereid_backend::{LogCallback, LogSeverity, open_library};
use nereid_status::{Error, Result, contain_panic};
use parking_lot::Mutex;

use crate::ffi::{self, c_string, check};

static LOADED: Mutex<Option<(PathBuf, &'static ffi::BridgeFunctionTable)>> = Mutex::new(None);
/// TensorRT has one logger for the process, so the server that asked for it last gets its messages.
static LOG: Mutex<Option<LogCallback>> = Mutex::new(None);

/// Reads a TensorRT library's major, minor, patch and build numbers. It needs no bridge, so it can pick the headers for
/// one.
pub fn library_version(library: &Path) -> Result<[i32; 4]> {
    let library = open_library(library)?;
    // SAFETY: it takes nothing and returns an int32.
    let version: i32 = unsafe { library.call("getInferLibVersion") }?;
    // SAFETY: as above. Releases before 10.1 lack it.
    let build = unsafe { library.call("getInferLibBuildVersion") };
    // Before 10.0, the major version was multiplied by 1,000 and not 10,000.
    let unit = if version < 10_000 { 1000 } else { 10_000 };
    Ok([version / unit, version % unit / 100, version % 100, build.unwrap_or(0)])
}

/// Opens a compiled bridge. A process can hold only one, so later calls must name the same file.
///
/// `plugins` is the library of TensorRT's own plugins, where it has one.
pub fn load_runtime(bridge: &Path, plugins: Option<&Path>, log: &LogCallback) -> Result<()> {
    *LOG.lock() = Some(Arc::clone(log));
    let mut loaded = LOADED.lock();
    match &*loaded {
        Some((path, _)) if path == bridge => return Ok(()),
        Some(_) => return Err(Error::unavailable("this process already uses another TensorRT, and can hold only one")),
        None => {}
    }
    let plugins = plugins.map(|path| c_string(path.as_os_str().as_bytes())).transpose()?;
    // SAFETY: the entry's name carries the version of its table, and the path outlives the call.
    unsafe {
        let api: &ffi::BridgeFunctionTable = open_library(bridge)?.table(ffi::ENTRY)?;
        check((api.start)(forward_log, plugins.as_ref().map_or(ptr::null(), |path| path.as_ptr())))?;
        *loaded = Some((bridge.into(), api));
    }
    Ok(())
}

/// Registers a user's plugins for the whole process, once.
pub fn load_plugins(library: &Path) -> Result<()> {
    static DONE: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    let mut done = DONE.lock();
    if !done.iter().any(|path| path == library) {
        // SAFETY: the path outlives the call.
        unsafe { check((api()?.load_plugins)(c_string(library.as_os_str().as_bytes())?.as_ptr())) }?;
        done.push(library.into());
    }
    Ok(())
}

pub(crate) fn api() -> Result<&'static ffi::BridgeFunctionTable> {
    LOADED.lock().as_ref().map(|&(_, api)| api).ok_or_else(|| Error::internal("TensorRT has not been loaded"))
}

unsafe extern "C" fn forward_log(severity: i32, message: *const c_char) {
    // SAFETY: the bridge passes a C string.
    let message = unsafe { ffi::text(message) };
    let level = [LogSeverity::Error, LogSeverity::Error, LogSeverity::Warning]
        .get(severity as usize)
        .copied()
        .unwrap_or(LogSeverity::Verbose);
    let _ = contain_panic(|| {
        if let Some(log) = &*LOG.lock() {
            log(level, &format!("TensorRT: {message}"));
        }
        Ok(())
    });
}
