//! HTTP's content codings. `node:zlib` will not do: a thread that ends while it makes a stream aborts the process.

use std::io::{self, Cursor, Read};
use std::sync::Arc;

use flate2::Compression;
use flate2::bufread::{GzEncoder, MultiGzDecoder, ZlibDecoder, ZlibEncoder};
use napi_derive::napi;
use nereid_status::Error;
use parking_lot::Mutex;

use crate::port::Port;
use crate::values::Copied;

/// Below this, compressing costs less than handing the work to another thread.
const MAX_INLINE_BYTES: usize = 8192;

/// How far a body expands before it is counted towards its limits again.
#[napi]
pub const EXPANSION_STEP_BYTES: u32 = 1 << 20;

/// A copy of a compressed body, and how far it has been read.
#[napi]
pub struct Expansion {
    decoder: Arc<Mutex<Box<dyn Read + Send>>>,
    coding: String,
}

#[napi]
impl Expansion {
    #[napi(constructor, catch_unwind)]
    pub fn new(body: &[u8], #[napi(ts_arg_type = "'gzip' | 'deflate'")] coding: String) -> Self {
        let body = Cursor::new(body.to_vec());
        let decoder: Box<dyn Read + Send> = match &*coding {
            "gzip" => Box::new(MultiGzDecoder::new(body)),
            _ => Box::new(ZlibDecoder::new(body)),
        };
        Self { decoder: Arc::new(Mutex::new(decoder)), coding }
    }

    /// As `Body.discard`.
    #[napi(catch_unwind)]
    pub fn discard(&mut self) {
        self.decoder = Arc::new(Mutex::new(Box::new(io::empty())));
    }
}

#[napi]
impl Port {
    /// The ticket's value is an `ArrayBuffer` of the next `EXPANSION_STEP_BYTES`, or of fewer at the end.
    #[napi(catch_unwind)]
    pub fn expand(&mut self, expansion: &Expansion) -> u32 {
        let (decoder, coding) = (Arc::clone(&expansion.decoder), expansion.coding.clone());
        self.offload(true, move || {
            read_all(decoder.lock().by_ref().take(EXPANSION_STEP_BYTES.into())).map_err(|error| {
                Error::invalid(format!("Content-Encoding is {coding}, but the body does not decompress: {error}"))
            })
        })
    }

    /// The ticket's value is an `ArrayBuffer`.
    #[napi(catch_unwind)]
    pub fn compress(&mut self, body: &[u8], #[napi(ts_arg_type = "'gzip' | 'deflate'")] coding: String) -> u32 {
        // Tensors shrink little further at the other levels, for several times the work.
        let (body, level) = (body.to_vec(), Compression::fast());
        self.offload(body.len() > MAX_INLINE_BYTES, move || {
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
