//! Reads and writes on a socket that Node owns, for `ts/api/http/transport/direct-io.ts`.
//!
//! They never wait, and report a failure as no bytes moved. Node's own next read or write then meets it.

use std::io::{IoSlice, Write};
use std::iter;
use std::mem::ManuallyDrop;
use std::net::TcpStream;
use std::os::fd::FromRawFd;

use napi_derive::napi;

use crate::bodies::IncomingBody;
use crate::replies::LongReply;
use crate::values::Latin1String;

/// The most bytes that one call moves, so that a fast peer cannot keep the event loop to itself.
const MAX_READ_BYTES: usize = 1 << 20;
const MAX_WRITE_BYTES: usize = 8 << 20;

/// Appends to `body` what has already arrived, up to `maxBytes`. Returns the number of bytes.
#[napi(catch_unwind)]
pub fn read_socket(descriptor: i32, body: &mut IncomingBody, max_bytes: f64) -> u32 {
    body.0.read_from(&*borrow(descriptor), MAX_READ_BYTES.min(max_bytes as usize)) as u32
}

/// Writes as much of `text`, and then of `reply`, as the kernel takes at once. Returns how much of `text` that was, and
/// removes the written bytes from `reply`.
#[napi(catch_unwind)]
pub fn write_socket(
    descriptor: i32,
    #[napi(ts_arg_type = "string")] text: Latin1String,
    reply: Option<&mut LongReply>,
) -> u32 {
    let Latin1String(text) = text;
    let mut socket = borrow(descriptor);
    let Some(reply) = reply else { return socket.write(&text).unwrap_or(0) as u32 };
    let slices: Vec<_> = iter::once(IoSlice::new(&text)).chain(reply.peek(MAX_WRITE_BYTES)).collect();
    let written = socket.write_vectored(&slices).unwrap_or(0);
    reply.take(written.saturating_sub(text.len())).for_each(drop);
    written.min(text.len()) as u32
}

fn borrow(descriptor: i32) -> ManuallyDrop<TcpStream> {
    // SAFETY: the caller's socket is open, only its own thread can close it, and this stream is never dropped.
    ManuallyDrop::new(unsafe { TcpStream::from_raw_fd(descriptor) })
}
