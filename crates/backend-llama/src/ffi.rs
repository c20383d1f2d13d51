//! Mirrors `bridge/bridge.h`, which has the contracts.

use std::ffi::{CStr, c_char, c_void};

use nereid_status::{Error, Result};

pub(crate) const ENTRY: &str = "nereid_llama_api_v1";
pub(crate) const DEVICE_CPU: i32 = -1;
pub(crate) const DEVICE_ALL: i32 = -2;

pub(crate) type OpaqueModel = c_void;
pub(crate) type OpaqueContext = c_void;

/// The text of a failed call's error, or null.
#[repr(transparent)]
#[must_use]
pub(crate) struct ErrorText(*const c_char);

impl ErrorText {
    /// Call it before the thread's next call to the bridge.
    pub(crate) fn check(self) -> Result<()> {
        if self.0.is_null() {
            return Ok(());
        }
        // SAFETY: only the bridge makes this type, from a C string that lasts until its next call.
        Err(Error::internal(unsafe { CStr::from_ptr(self.0) }.to_string_lossy().trim()))
    }
}

#[repr(C)]
pub(crate) struct ModelSettings {
    pub(crate) path: *const c_char,
    pub(crate) device: i32,
    pub(crate) gpu_layers: i32,
    pub(crate) maps_weights: bool,
}

#[repr(C)]
pub(crate) struct ModelTraits {
    pub(crate) vocabulary_size: i32,
    pub(crate) first_token: i32,
    pub(crate) is_generator: bool,
    pub(crate) can_rewind: bool,
    pub(crate) suppressed: *const i32,
    pub(crate) suppressed_count: i32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct TokenTraits {
    pub(crate) is_special: bool,
    /// llama.cpp finds such a token in any text, even when it is told to find no special one.
    pub(crate) is_user_defined: bool,
    pub(crate) ends_generation: bool,
    pub(crate) strips_left: bool,
    pub(crate) strips_right: bool,
}

#[repr(C)]
pub(crate) struct ContextSettings {
    pub(crate) cells: u32,
    pub(crate) slots: u32,
    pub(crate) step_tokens: u32,
    pub(crate) threads: i32,
}

#[repr(C)]
pub(crate) struct BatchToken {
    pub(crate) token: i32,
    pub(crate) position: i32,
    pub(crate) slot: i32,
    pub(crate) wants_logits: bool,
}

#[repr(C)]
pub(crate) struct BridgeFunctionTable {
    pub(crate) initialize: extern "C" fn() -> ErrorText,
    pub(crate) version: extern "C" fn() -> *const c_char,
    pub(crate) has_cuda: extern "C" fn() -> bool,
    pub(crate) quantize: unsafe extern "C" fn(*const c_char, *const c_char, *const c_char) -> ErrorText,
    pub(crate) load_model: unsafe extern "C" fn(&ModelSettings, &mut *mut OpaqueModel) -> ErrorText,
    pub(crate) free_model: unsafe extern "C" fn(*mut OpaqueModel),
    pub(crate) model_traits: unsafe extern "C" fn(*const OpaqueModel) -> ModelTraits,
    pub(crate) token_traits: unsafe extern "C" fn(*const OpaqueModel, i32) -> TokenTraits,
    pub(crate) token_bytes: unsafe extern "C" fn(*const OpaqueModel, i32, *mut u8, i32) -> i32,
    pub(crate) tokenize:
        unsafe extern "C" fn(*const OpaqueModel, *const u8, i32, bool, *mut i32, &mut i32) -> ErrorText,
    pub(crate) create_context:
        unsafe extern "C" fn(*mut OpaqueModel, &ContextSettings, &mut *mut OpaqueContext) -> ErrorText,
    pub(crate) free_context: unsafe extern "C" fn(*mut OpaqueContext),
    pub(crate) truncate: unsafe extern "C" fn(*mut OpaqueContext, i32, i32) -> ErrorText,
    pub(crate) share: unsafe extern "C" fn(*mut OpaqueContext, i32, i32, i32),
    pub(crate) decode: unsafe extern "C" fn(*mut OpaqueContext, *const BatchToken, i32, i32) -> ErrorText,
    pub(crate) logits: unsafe extern "C" fn(*mut OpaqueContext, i32) -> *mut f32,
}
