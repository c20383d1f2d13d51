//! Parses HTTP request heads with httparse, for the connections in `ts/api/http`.

use std::mem::MaybeUninit;

use httparse::{Request, Status};
use napi::Env;
use napi::bindgen_prelude::Uint32ArraySlice;
use napi_derive::napi;
use nereid_status::Error;

use crate::failure::thrown;

#[napi]
pub const MAX_HEADERS: u32 = 128;

const COMMON_HEADERS: [&str; 9] = [
    "host",
    "content-length",
    "content-type",
    "user-agent",
    "accept",
    "accept-encoding",
    "connection",
    "authorization",
    "inference-header-content-length",
];

/// The header names that `parseHead` gives by their position here, which spares JavaScript making and hashing a string.
#[napi(catch_unwind)]
pub fn common_headers() -> Vec<&'static str> {
    COMMON_HEADERS.into()
}

/// Returns the length of the request head that `bytes` begin with, or 0 if more must come. `spans` then holds the minor
/// version, the number of headers, and the start and end of the method, the target, and each name and value. A
/// common name has its position in `commonHeaders` as its start, and 0 as its end.
#[napi(catch_unwind)]
pub fn parse_head(env: &Env, bytes: &[u8], mut spans: Uint32ArraySlice) -> napi::Result<u32> {
    let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS as usize];
    let mut request = Request::new(&mut []);
    let parsed = request.parse_with_uninit_headers(bytes, &mut headers);
    let Status::Complete(length) = parsed.map_err(to_error).map_err(thrown(env))? else {
        return Ok(0);
    };
    let span = |part: &[u8]| {
        // An empty value need not point into `bytes`.
        let start = if part.is_empty() { 0 } else { part.as_ptr().addr().wrapping_sub(bytes.as_ptr().addr()) };
        [start, start + part.len()]
    };
    let name_span = |name: &str| match COMMON_HEADERS.iter().position(|common| common.eq_ignore_ascii_case(name)) {
        Some(position) => [position, 0],
        None => span(name.as_bytes()),
    };
    let line = [request.method, request.path].map(|part| span(part.unwrap_or_default().as_bytes()));
    let headers = request.headers.iter().flat_map(|header| [name_span(header.name), span(header.value)]);
    let offsets = line.into_iter().chain(headers).flatten();
    let values = [request.version.unwrap_or_default().into(), request.headers.len()].into_iter().chain(offsets);
    // SAFETY: the caller's array is apart from `bytes`, and no JavaScript runs until this returns.
    unsafe { spans.as_mut() }.iter_mut().zip(values).for_each(|(slot, value)| *slot = value as u32);
    Ok(length as u32)
}

fn to_error(cause: httparse::Error) -> Error {
    let error = Error::invalid(cause.to_string());
    if cause == httparse::Error::TooManyHeaders { error.with_reason("too-many-headers") } else { error }
}
