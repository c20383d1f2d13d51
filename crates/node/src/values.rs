//! The three ways in which bytes enter JavaScript.

use std::ffi::c_void;
use std::ptr;

use napi::bindgen_prelude::ToNapiValue;
use napi::{check_status, sys};
use nereid_tensor::Bytes;

/// A copy in an `ArrayBuffer` of its own, which is all that users' code ever gets.
pub struct Copied(pub(crate) Bytes);

impl ToNapiValue for Copied {
    unsafe fn to_napi_value(env: sys::napi_env, Self(bytes): Self) -> napi::Result<sys::napi_value> {
        let (mut data, mut value) = (ptr::null_mut(), ptr::null_mut());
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

/// Part of a reply, for our own socket writers.
pub enum ReplyPart {
    /// A copy, one character per byte. Node writes a short string together with the headers, and it costs the
    /// garbage collector less than a buffer.
    Latin1(Vec<u8>),
    /// The memory itself, until `release`. It must not be written to.
    Lent(Bytes),
}

impl ToNapiValue for ReplyPart {
    unsafe fn to_napi_value(env: sys::napi_env, part: Self) -> napi::Result<sys::napi_value> {
        unsafe extern "C" fn give_back(_: sys::napi_env, _: *mut c_void, owner: *mut c_void) {
            // SAFETY: Node calls this once, with the box made below.
            drop(unsafe { Box::from_raw(owner.cast::<Bytes>()) });
        }

        let mut value = ptr::null_mut();
        // SAFETY: Node copies a string. Lent bytes are kept alive by their box until Node gives it back.
        check_status!(unsafe {
            match part {
                Self::Latin1(bytes) => {
                    sys::napi_create_string_latin1(env, bytes.as_ptr().cast(), bytes.len() as isize, &mut value)
                }
                Self::Lent(bytes) => {
                    let (data, length) = (bytes.as_ptr().cast_mut().cast(), bytes.len());
                    let owner = Box::into_raw(Box::new(bytes)).cast();
                    sys::napi_create_external_arraybuffer(env, data, length, Some(give_back), owner, &mut value)
                }
            }
        })?;
        Ok(value)
    }
}
