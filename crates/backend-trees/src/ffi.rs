//! Treelite's C API.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::ptr;

use nereid_backend::{RuntimeInfo, RuntimeLibraryCell, open_library};
use nereid_status::{Error, Result};

/// Treelite's view of one of a model's arrays.
#[repr(C)]
pub(crate) struct BufferFrame {
    data: *const u8,
    format: *const c_char,
    item_size: usize,
    count: usize,
}

impl BufferFrame {
    pub(crate) fn of_doubles(values: &[f64]) -> Self {
        Self { data: values.as_ptr().cast(), format: c"=d".as_ptr(), item_size: size_of::<f64>(), count: values.len() }
    }
}

nereid_backend::c_api! {
    TreeliteGetLastError() -> *const c_char;
    TreeliteRegisterLogCallback(unsafe extern "C" fn(*const c_char)) -> c_int;
    TreeliteRegisterWarningCallback(unsafe extern "C" fn(*const c_char)) -> c_int;
    TreeliteLoadXGBoostModelLegacyBinary(*const c_char, *const c_char, *mut *mut c_void) -> c_int;
    TreeliteLoadXGBoostModelJSON(*const c_char, *const c_char, *mut *mut c_void) -> c_int;
    TreeliteLoadXGBoostModelUBJSON(*const c_char, *const c_char, *mut *mut c_void) -> c_int;
    TreeliteLoadLightGBMModelFromString(*const c_char, *const c_char, *mut *mut c_void) -> c_int;
    TreeliteDeserializeModelFromFile(*const c_char, *mut *mut c_void) -> c_int;
    TreeliteFreeModel(*mut c_void);
    TreeliteQueryNumTree(*mut c_void, *mut usize) -> c_int;
    TreeliteGetInputType(*mut c_void, *mut *const c_char) -> c_int;
    TreeliteGetHeaderField(*mut c_void, *const c_char, *mut BufferFrame) -> c_int;
    TreeliteSetHeaderField(*mut c_void, *const c_char, BufferFrame) -> c_int;
    TreeliteGetTreeField(*mut c_void, u64, *const c_char, *mut BufferFrame) -> c_int;
    TreeliteGTILParseConfig(*const c_char, *mut *mut c_void) -> c_int;
    TreeliteGTILDeleteConfig(*mut c_void);
    TreeliteGTILPredict(*mut c_void, *const c_void, *const c_char, u64, *mut c_void, *mut c_void) -> c_int;
}

pub(crate) static RUNTIME: RuntimeLibraryCell<Api> = RuntimeLibraryCell::new("Treelite");

pub fn load_runtime(path: &Path) -> Result<RuntimeInfo> {
    let library = open_library(path)?;
    // SAFETY: the symbol is a constant that points to a C string.
    let version = unsafe { CStr::from_ptr(*library.function::<*const *const c_char>("TREELITE_VERSION")?) };
    let version = version.to_string_lossy().replace("TREELITE_VERSION_", "");
    RUNTIME.load(path, |_| {
        Api::load(&library).map_err(|error| error.about(format_args!("Treelite {version} is older than 4.3")))
    })?;
    Ok(RuntimeInfo { version, has_cuda: false })
}

thread_local! {
    /// What Treelite has logged on this thread.
    static LOGGED: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// One of Treelite's messages, without the time and the source line that it puts first.
///
/// # Safety
/// `text` is a C string.
unsafe fn read_message(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
    text.split_once(": ").filter(|_| text.starts_with('[')).map_or(&*text, |(_, rest)| rest).trim().to_owned()
}

impl Api {
    /// Runs `work`, and returns what Treelite would have printed meanwhile. That often has the cause of an error.
    pub(crate) fn capture_log<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<String>) {
        unsafe extern "C" fn keep(text: *const c_char) {
            // SAFETY: Treelite passes a C string.
            LOGGED.with_borrow_mut(|lines| lines.push(unsafe { read_message(text) }));
        }
        // SAFETY: the callback is static. Treelite keeps one for each thread.
        unsafe {
            (self.TreeliteRegisterLogCallback)(keep);
            (self.TreeliteRegisterWarningCallback)(keep);
        }
        let result = work();
        let mut lines = LOGGED.take();
        lines.dedup();
        (result, lines)
    }

    /// Turns a call's status into its error.
    pub(crate) fn check(&self, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the text belongs to this thread, and lasts until its next call.
        Err(Error::invalid(unsafe { read_message((self.TreeliteGetLastError)()) }))
    }

    /// Copies the array that `get` describes. `decode` reads one element from its bytes.
    ///
    /// # Safety
    /// If `get` succeeds, it has filled the frame with an array that outlives this call.
    pub(crate) unsafe fn read_array<T>(
        &self,
        get: impl FnOnce(*mut BufferFrame) -> c_int,
        decode: fn(&[u8]) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut frame = BufferFrame { data: ptr::null(), format: ptr::null(), item_size: 0, count: 0 };
        self.check(get(&raw mut frame))?;
        if frame.count == 0 {
            return Ok(Vec::new());
        }
        // SAFETY: the caller's promise.
        let bytes = unsafe { std::slice::from_raw_parts(frame.data, frame.count * frame.item_size) };
        let elements = bytes.chunks_exact(frame.item_size).map(decode).collect::<Option<_>>();
        elements.ok_or_else(|| Error::internal("one of Treelite's arrays has an unexpected type"))
    }
}

/// Decodes an integer or a flag of any of Treelite's widths.
pub(crate) fn integer(bytes: &[u8]) -> Option<i64> {
    match *bytes {
        [byte] => Some(byte.into()),
        [a, b, c, d] => Some(i32::from_ne_bytes([a, b, c, d]).into()),
        _ => bytes.try_into().ok().map(i64::from_ne_bytes),
    }
}

/// Decodes a float of either width.
pub(crate) fn float(bytes: &[u8]) -> Option<f64> {
    match *bytes {
        [a, b, c, d] => Some(f32::from_ne_bytes([a, b, c, d]).into()),
        _ => bytes.try_into().ok().map(f64::from_ne_bytes),
    }
}
