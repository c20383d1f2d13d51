//! Encoded inference replies, on their way to a socket.

use std::collections::VecDeque;
use std::iter;

use napi::bindgen_prelude::{ArrayBuffer, Either};
use napi_derive::napi;
use nereid_tensor::Bytes;
use nereid_wire::EncodedResponse;

use crate::values::{Latin1String, LentBytes};

/// A reply up to this size is copied, which is cheaper than lending its memory to JavaScript.
const MAX_COPIED_REPLY_BYTES: usize = 16 << 10;
const FRAGMENT_BYTES: usize = 1 << 20;

/// An inference response as the bytes to send.
#[napi(object, object_from_js = false)]
pub struct EncodedReply {
    /// A short reply as a Latin-1 string, or else its first fragment, in lent buffers to `release` once written.
    #[napi(ts_type = "string | ArrayBuffer[]")]
    pub head: Either<Latin1String, Vec<LentBytes>>,
    /// The rest of a reply that is longer than one fragment.
    pub tail: Option<ReplyTail>,
    /// The length of the JSON, if binary tensors follow it.
    pub json_length: Option<f64>,
    /// The value of the old API's `NV-InferResponse` header.
    pub legacy_header: Option<String>,
}

impl From<EncodedResponse> for EncodedReply {
    fn from(encoded: EncodedResponse) -> Self {
        Self::new(encoded, Bytes::from)
    }
}

impl EncodedReply {
    /// Copies a short reply and lends a long one, whose JSON `share` first turns into shared bytes.
    pub(crate) fn new(
        EncodedResponse { mut json, binary }: EncodedResponse,
        share: impl FnOnce(Vec<u8>) -> Bytes,
    ) -> Self {
        let json_length = (!binary.is_empty()).then_some(json.len() as f64);
        if json.len() + binary.iter().map(Bytes::len).sum::<usize>() <= MAX_COPIED_REPLY_BYTES {
            binary.iter().for_each(|tensor| json.extend_from_slice(tensor));
            return Self { head: Either::A(Latin1String(json)), tail: None, json_length, legacy_header: None };
        }
        let mut tail = ReplyTail { chunks: iter::once(share(json)).chain(binary).collect() };
        let head = Either::B(tail.lend_fragment());
        Self { head, tail: (!tail.chunks.is_empty()).then_some(tail), json_length, legacy_header: None }
    }
}

/// The rest of a long reply, which JavaScript sees a fragment at a time. V8 counts every buffer that it is shown, and
/// whole replies of megabytes would make it start a full collection for every few of them.
#[napi]
pub struct ReplyTail {
    chunks: VecDeque<Bytes>,
}

#[napi]
impl ReplyTail {
    /// The bytes that have not been lent yet.
    #[napi(catch_unwind)]
    pub fn byte_length(&self) -> f64 {
        self.chunks.iter().map(Bytes::len).sum::<usize>() as f64
    }

    /// Lends the next fragment, without a copy. Give each buffer to `release` once it is written.
    #[napi(catch_unwind, ts_return_type = "ArrayBuffer[]")]
    pub fn lend_fragment(&mut self) -> Vec<LentBytes> {
        let mut lent = Vec::new();
        let mut wanted = FRAGMENT_BYTES;
        while wanted > 0
            && let Some(mut chunk) = self.chunks.pop_front()
        {
            if chunk.len() > wanted {
                self.chunks.push_front(chunk.split_off(wanted));
            }
            wanted -= chunk.len();
            lent.push(LentBytes(chunk));
        }
        lent
    }

    /// Frees the rest now, so that it stops counting as unread.
    #[napi(catch_unwind)]
    pub fn discard(&mut self) {
        self.chunks.clear();
    }
}

/// Gives a lent buffer back to Rust, and leaves it empty. No write may still be reading it.
#[napi(catch_unwind)]
pub fn release(buffer: ArrayBuffer) -> napi::Result<()> {
    buffer.detach()
}
