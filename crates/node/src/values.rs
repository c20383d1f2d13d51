//! The three ways in which bytes cross between Rust and JavaScript.

use std::ffi::c_void;
use std::ptr;

use napi::bindgen_prelude::{FromNapiValue, ToNapiValue};
use napi::{check_status, sys};
use nereid_tensor::Bytes;

/// Bytes that are copied into a new `ArrayBuffer`. Users' code only ever gets bytes this way.
pub struct BytesCopiedToJs(pub(crate) Bytes);

impl ToNapiValue for BytesCopiedToJs {
    unsafe fn to_napi_value(env: sys::napi_env, Self(bytes): Self) -> napi::Result<sys::napi_value> {
        let mut data = ptr::null_mut();
        let mut value = ptr::null_mut();
        // SAFETY: the new buffer has the length that is copied into it.
        unsafe {
            check_status!(sys::napi_create_arraybuffer(env, bytes.len(), &mut data, &mut value))?;
            if !bytes.is_empty() {
                ptr::copy_nonoverlapping(bytes.as_ptr(), data.cast(), bytes.len());
            }
        }
        Ok(value)
    }
}

/// Bytes that are copied into a string, one character per byte. Node writes a short string together with the headers,
/// and it costs the garbage collector less than a buffer.
pub struct Latin1String(pub(crate) Vec<u8>);

impl ToNapiValue for Latin1String {
    unsafe fn to_napi_value(env: sys::napi_env, Self(bytes): Self) -> napi::Result<sys::napi_value> {
        let mut value = ptr::null_mut();
        // SAFETY: Node copies the bytes.
        check_status!(unsafe {
            sys::napi_create_string_latin1(env, bytes.as_ptr().cast(), bytes.len() as isize, &mut value)
        })?;
        Ok(value)
    }
}

impl FromNapiValue for Latin1String {
    unsafe fn from_napi_value(env: sys::napi_env, value: sys::napi_value) -> napi::Result<Self> {
        let mut length = 0;
        // SAFETY: the first call only measures. The second writes `length` bytes and a terminator, for which there is room.
        unsafe {
            check_status!(sys::napi_get_value_string_latin1(env, value, ptr::null_mut(), 0, &mut length))?;
            let mut bytes = Vec::<u8>::with_capacity(length + 1);
            check_status!(sys::napi_get_value_string_latin1(
                env,
                value,
                bytes.as_mut_ptr().cast(),
                length + 1,
                &mut length
            ))?;
            bytes.set_len(length);
            Ok(Self(bytes))
        }
    }
}

/// Bytes that JavaScript borrows as an `ArrayBuffer`, without a copy, until `release`. It must not write to them.
pub struct BytesLentToJs(pub(crate) Bytes);

impl ToNapiValue for BytesLentToJs {
    unsafe fn to_napi_value(env: sys::napi_env, Self(bytes): Self) -> napi::Result<sys::napi_value> {
        unsafe extern "C" fn give_back(_: sys::napi_env, _: *mut c_void, owner: *mut c_void) {
            // SAFETY: Node calls this once, with the box made below.
            drop(unsafe { Box::from_raw(owner.cast::<Bytes>()) });
        }

        let data = bytes.as_ptr().cast_mut().cast();
        let length = bytes.len();
        let owner = Box::into_raw(Box::new(bytes)).cast();
        let mut value = ptr::null_mut();
        // SAFETY: the bytes are kept alive by their box until Node gives it back.
        check_status!(unsafe {
            sys::napi_create_external_arraybuffer(env, data, length, Some(give_back), owner, &mut value)
        })?;
        Ok(value)
    }
}
