//! Mirrors `bridge/bridge.h`, which has the contracts.

use std::ffi::{CStr, CString, c_char, c_void};

use nereid_status::{Error, Result};

pub(crate) const ENTRY: &str = "nereid_tensorrt_api_v1";

pub(crate) type ErrorMessagePtr = *const c_char;
pub(crate) type OpaqueEngine = c_void;
pub(crate) type OpaqueExecutionContext = c_void;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Dims {
    rank: i32,
    sizes: [i64; 8],
}

impl Dims {
    pub(crate) fn new(sizes: &[i64]) -> Result<Self> {
        let mut dims = Self { rank: sizes.len() as i32, ..Self::default() };
        let used =
            dims.sizes.get_mut(..sizes.len()).ok_or_else(|| Error::invalid("TensorRT takes at most 8 dimensions"))?;
        used.copy_from_slice(sizes);
        Ok(dims)
    }

    pub(crate) fn sizes(&self) -> &[i64] {
        &self.sizes[..self.rank as usize]
    }
}

#[repr(C)]
pub(crate) struct TensorInfo {
    pub(crate) name: *const c_char,
    pub(crate) datatype: i32,
    pub(crate) is_input: bool,
    pub(crate) is_shape: bool,
    pub(crate) on_host: bool,
    pub(crate) is_linear: bool,
    pub(crate) dims: Dims,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct ShapeRange {
    pub(crate) min: Dims,
    pub(crate) opt: Dims,
    pub(crate) max: Dims,
}

#[repr(C)]
pub(crate) struct ProfileInputRange {
    pub(crate) profile: i32,
    pub(crate) input: *const c_char,
    pub(crate) range: ShapeRange,
}

#[repr(C)]
pub(crate) struct BuildArguments {
    pub(crate) parser_library: *const c_char,
    pub(crate) onnx: *const c_char,
    pub(crate) entries: *const ProfileInputRange,
    pub(crate) entry_count: usize,
    pub(crate) precision: i32,
    pub(crate) workspace_bytes: i64,
    pub(crate) optimization_level: i32,
    pub(crate) for_current_gpu: bool,
    pub(crate) progress: unsafe extern "C" fn(*const c_void, *const c_char, i32, i32),
    pub(crate) deliver: unsafe extern "C" fn(*const c_void, *const u8, usize),
    pub(crate) context: *const c_void,
    pub(crate) is_operator_refused: *mut bool,
}

#[repr(C)]
pub(crate) struct OutputAllocator {
    pub(crate) allocate: unsafe extern "C" fn(*mut c_void, i32, u64) -> usize,
    pub(crate) context: *mut c_void,
}

/// The bridge's function table. Device addresses and streams are `usize` here, and pointers in C.
#[repr(C)]
pub(crate) struct BridgeFunctionTable {
    pub(crate) start: unsafe extern "C" fn(unsafe extern "C" fn(i32, *const c_char), *const c_char) -> ErrorMessagePtr,
    pub(crate) load_plugins: unsafe extern "C" fn(*const c_char) -> ErrorMessagePtr,
    pub(crate) build: unsafe extern "C" fn(*const BuildArguments) -> ErrorMessagePtr,
    pub(crate) deserialize: unsafe extern "C" fn(*const u8, usize, bool, *mut *mut OpaqueEngine) -> ErrorMessagePtr,
    pub(crate) free_engine: unsafe extern "C" fn(*mut OpaqueEngine),
    pub(crate) tensor_count: unsafe extern "C" fn(*const OpaqueEngine) -> i32,
    pub(crate) tensor_info: unsafe extern "C" fn(*const OpaqueEngine, i32, *mut TensorInfo),
    pub(crate) profile_count: unsafe extern "C" fn(*const OpaqueEngine) -> i32,
    pub(crate) range: unsafe extern "C" fn(*const OpaqueEngine, i32, i32, *mut ShapeRange),
    pub(crate) scratch_bytes: unsafe extern "C" fn(*const OpaqueEngine, i32) -> usize,
    pub(crate) create_context: unsafe extern "C" fn(
        *mut OpaqueEngine,
        i32,
        bool,
        usize,
        usize,
        *mut *mut OpaqueExecutionContext,
    ) -> ErrorMessagePtr,
    pub(crate) free_context: unsafe extern "C" fn(*mut OpaqueExecutionContext),
    pub(crate) set_input: unsafe extern "C" fn(*mut OpaqueExecutionContext, i32, *const Dims, usize) -> ErrorMessagePtr,
    pub(crate) output_shape: unsafe extern "C" fn(*mut OpaqueExecutionContext, i32, bool, *mut Dims) -> ErrorMessagePtr,
    pub(crate) set_output: unsafe extern "C" fn(*mut OpaqueExecutionContext, i32, usize) -> ErrorMessagePtr,
    pub(crate) enqueue: unsafe extern "C" fn(*mut OpaqueExecutionContext, usize, OutputAllocator) -> ErrorMessagePtr,
    pub(crate) can_capture: unsafe extern "C" fn(*const OpaqueExecutionContext, usize) -> bool,
}

pub(crate) fn c_string(text: impl AsRef<[u8]>) -> Result<CString> {
    CString::new(text.as_ref()).map_err(|_| Error::invalid("a name or path has a NUL byte"))
}

/// # Safety
/// `text` is a C string.
pub(crate) unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller passes a valid C string.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().trim().into()
}

/// # Safety
/// `failure` has just been returned by the bridge, on this thread.
pub(crate) unsafe fn check(failure: ErrorMessagePtr) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe { check_verbatim(failure) }.map_err(|error| error.about("TensorRT"))
}

/// As [`check`], with only TensorRT's words in the message. It is for errors that a diagnostic quotes.
///
/// # Safety
/// As for [`check`].
pub(crate) unsafe fn check_verbatim(failure: ErrorMessagePtr) -> Result<()> {
    if failure.is_null() {
        return Ok(());
    }
    // SAFETY: the bridge's error text is valid until this thread's next call to it.
    Err(Error::internal(unsafe { text(failure) }).with_reason("tensorrt-error"))
}
