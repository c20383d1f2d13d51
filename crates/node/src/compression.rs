//! HTTP's content codings. `node:zlib` will not do: a thread that ends while it makes a stream aborts the process.

use std::io::{self, Read};
use std::sync::Arc;

use flate2::Compression;
use flate2::bufread::{GzEncoder, ZlibEncoder};
use napi_derive::napi;
use nereid_status::Error;
use nereid_wire::Decompressor;
use parking_lot::Mutex;

use crate::handle::EngineHandle;
use crate::ticket::Ticket;
use crate::values::Copied;

/// Below this, the work costs less than handing it to another thread.
const MAX_INLINE_BYTES: usize = 8192;

/// A copy of a compressed body, and how far it has been read.
#[napi]
pub struct Expansion {
    /// `None` once it is over.
    expander: Arc<Mutex<Option<Decompressor>>>,
    coding: String,
    is_slow: bool,
}

#[napi]
impl Expansion {
    #[napi(constructor, catch_unwind)]
    pub fn new(body: &[u8], #[napi(ts_arg_type = "'gzip' | 'deflate'")] coding: String) -> Self {
        let expander =
            if coding == "gzip" { Decompressor::gzip(body.to_vec()) } else { Decompressor::zlib(body.to_vec()) };
        Self { expander: Arc::new(Mutex::new(Some(expander))), coding, is_slow: body.len() > MAX_INLINE_BYTES }
    }

    /// Ask only between steps, or it waits for one.
    #[napi(catch_unwind)]
    pub fn is_over(&self) -> bool {
        self.expander.lock().is_none()
    }

    /// As `Body.discard`.
    #[napi(catch_unwind)]
    pub fn discard(&mut self) {
        self.expander = Arc::default();
    }
}

#[napi]
impl EngineHandle {
    /// The ticket's value is an `ArrayBuffer` of what one step gave, which may be nothing.
    #[napi(catch_unwind)]
    pub fn expand(&mut self, expansion: &Expansion) -> Ticket<Copied> {
        let (expander, coding) = (Arc::clone(&expansion.expander), expansion.coding.clone());
        self.run_coding(expansion.is_slow, move || {
            let (mut expander, mut bytes) = (expander.lock(), Vec::new());
            let is_over =
                expander.as_mut().map_or(Ok(true), |expander| expander.step(&mut bytes)).map_err(|error| {
                    Error::invalid(format!("Content-Encoding is {coding}, but the body does not decompress: {error}"))
                })?;
            expander.take_if(|_| is_over);
            Ok(Copied(bytes.into()))
        })
    }

    #[napi(catch_unwind)]
    pub fn compress(
        &mut self,
        body: &[u8],
        #[napi(ts_arg_type = "'gzip' | 'deflate'")] coding: String,
    ) -> Ticket<Copied> {
        // Tensors shrink little further at the other levels, for several times the work.
        let (body, level) = (body.to_vec(), Compression::fast());
        self.run_coding(body.len() > MAX_INLINE_BYTES, move || {
            let compressed = match &*coding {
                "gzip" => read_all(GzEncoder::new(&body[..], level)),
                _ => read_all(ZlibEncoder::new(&body[..], level)),
            };
            compressed.map_err(|error| Error::internal(error.to_string()))
        })
    }
}

fn read_all(mut reader: impl Read) -> io::Result<Copied> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    Ok(Copied(bytes.into()))
}
