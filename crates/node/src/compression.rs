//! HTTP's content codings. `node:zlib` will not do: a thread that ends while it makes a stream aborts the process.

use std::sync::Arc;

use napi_derive::napi;
use nereid_status::Error;
use nereid_wire::{ContentCoding, Decompressor};
use parking_lot::Mutex;

use crate::handle::EngineHandle;
use crate::ticket::AsyncCallTicket;
use crate::values::BytesCopiedToJs;

/// For a body below this size, the work costs less than handing it to another thread.
const MAX_INLINE_BYTES: usize = 8192;

/// A copy of a compressed body, and how far it has been read.
#[napi]
pub struct BodyDecompressor {
    /// `None` once the whole body has been read.
    decompressor: Arc<Mutex<Option<Decompressor>>>,
    coding: String,
    is_slow: bool,
}

#[napi]
impl BodyDecompressor {
    #[napi(constructor, catch_unwind)]
    pub fn new(body: &[u8], #[napi(ts_arg_type = "'gzip' | 'deflate'")] coding: String) -> Self {
        let decompressor = ContentCoding::named(&coding).decompressor(body.to_vec());
        Self { decompressor: Arc::new(Mutex::new(Some(decompressor))), coding, is_slow: body.len() > MAX_INLINE_BYTES }
    }

    /// Whether the whole body has been read. It blocks while a step is running.
    #[napi(catch_unwind)]
    pub fn is_done(&self) -> bool {
        self.decompressor.lock().is_none()
    }

    /// Frees the memory now, without waiting for the garbage collector.
    #[napi(catch_unwind)]
    pub fn discard(&mut self) {
        self.decompressor = Arc::default();
    }
}

#[napi]
impl EngineHandle {
    /// Decompresses one more step of the body. The result may be empty.
    #[napi(catch_unwind)]
    pub fn decompress(&mut self, decompression: &BodyDecompressor) -> AsyncCallTicket<BytesCopiedToJs> {
        let decompressor = Arc::clone(&decompression.decompressor);
        let coding = decompression.coding.clone();
        self.run_compression(decompression.is_slow, move || {
            let mut decompressor = decompressor.lock();
            let mut bytes = Vec::new();
            let is_done = decompressor
                .as_mut()
                .map_or(Ok(true), |decompressor| decompressor.step(&mut bytes))
                .map_err(|error| {
                    Error::invalid(format!("Content-Encoding is {coding}, but the body does not decompress: {error}"))
                })?;
            decompressor.take_if(|_| is_done);
            Ok(BytesCopiedToJs(bytes.into()))
        })
    }

    /// Compresses a copy of `body`.
    #[napi(catch_unwind)]
    pub fn compress(
        &mut self,
        body: &[u8],
        #[napi(ts_arg_type = "'gzip' | 'deflate'")] coding: String,
    ) -> AsyncCallTicket<BytesCopiedToJs> {
        let body = body.to_vec();
        let coding = ContentCoding::named(&coding);
        self.run_compression(body.len() > MAX_INLINE_BYTES, move || {
            let compressed = coding.compress(&body).map_err(|error| Error::internal(error.to_string()))?;
            Ok(BytesCopiedToJs(compressed.into()))
        })
    }
}
