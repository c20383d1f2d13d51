//! Encoded inference replies, on their way to a socket.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::iter;

use napi::bindgen_prelude::{ArrayBuffer, Either};
use napi_derive::napi;
use nereid_tensor::Bytes;
use nereid_wire::{EncodedResponse, QueueAndCompute};

use crate::activity::milliseconds;
use crate::values::{BytesLentToJs, Latin1String};

/// A reply up to this size is copied, which is cheaper than lending its memory to JavaScript.
const MAX_COPIED_REPLY_BYTES: usize = 16 << 10;

/// An inference response as the bytes to send.
#[napi(object, object_from_js = false)]
pub struct EncodedReply {
    /// A short reply as a Latin-1 string. A long one stays in Rust's memory.
    #[napi(ts_type = "string | LongReply")]
    pub body: Either<Latin1String, LongReply>,
    /// The length of the JSON, if binary tensors follow it.
    pub json_length: Option<f64>,
    /// The value of the old API's `NV-InferResponse` header.
    pub legacy_header: Option<String>,
    /// The value of `Server-Timing`.
    #[napi(ts_type = "string")]
    pub server_timing: Latin1String,
    /// Absent unless the request log or a header needs it.
    pub answer: Option<AnswerTiming>,
}

/// Which version answered a request, and how long the request had waited and run by then.
#[napi(object, object_from_js = false)]
pub struct AnswerTiming {
    pub model_version: String,
    pub queue_ms: f64,
    pub compute_ms: f64,
}

impl AnswerTiming {
    pub(crate) fn new(model_version: i64, QueueAndCompute { queue, compute }: QueueAndCompute) -> Self {
        Self {
            model_version: model_version.to_string(),
            queue_ms: milliseconds(queue),
            compute_ms: milliseconds(compute),
        }
    }
}

/// A reply on its way to JavaScript. One that is only short JSON is a string of the JSON, a line feed and the value of
/// `Server-Timing`, since Node-API takes several times as long to make an object.
#[napi]
pub type PackedReply = Either<Latin1String, EncodedReply>;

/// Copies a short reply and lends a long one, whose JSON `share` first turns into shared bytes.
pub(crate) fn pack(
    EncodedResponse { mut json, binary }: EncodedResponse,
    stages: QueueAndCompute,
    answer: Option<AnswerTiming>,
    legacy_header: Option<String>,
    share: impl FnOnce(Vec<u8>) -> Bytes,
) -> PackedReply {
    let json_length = (!binary.is_empty()).then_some(json.len() as f64);
    let is_short = json.len() + binary.iter().map(Bytes::len).sum::<usize>() <= MAX_COPIED_REPLY_BYTES;
    if is_short && binary.is_empty() && answer.is_none() && legacy_header.is_none() {
        json.push(b'\n');
        stages.write_header(&mut json);
        return Either::A(Latin1String(json));
    }
    let body = if is_short {
        binary.iter().for_each(|tensor| json.extend_from_slice(tensor));
        Either::A(Latin1String(json))
    } else {
        Either::B(LongReply { chunks: iter::once(share(json)).chain(binary).collect() })
    };
    let mut timing = Vec::with_capacity(QueueAndCompute::HEADER_BYTES);
    stages.write_header(&mut timing);
    Either::B(EncodedReply { body, json_length, legacy_header, server_timing: Latin1String(timing), answer })
}

/// The unsent part of a long reply, which JavaScript sees a fragment at a time, if at all. V8 counts every buffer that it
/// is shown, and whole replies of megabytes would make it start a full collection for every few of them.
#[napi]
pub struct LongReply {
    chunks: VecDeque<Bytes>,
}

impl LongReply {
    /// The next bytes, up to `most`, which stay in the reply.
    pub(crate) fn peek(&self, mut most: usize) -> impl Iterator<Item = IoSlice<'_>> {
        self.chunks.iter().map(move |chunk| {
            let length = chunk.len().min(most);
            most -= length;
            IoSlice::new(&chunk[..length])
        })
    }

    /// Removes the next bytes, up to `most`, as the iterator is advanced.
    pub(crate) fn take(&mut self, mut most: usize) -> impl Iterator<Item = Bytes> {
        iter::from_fn(move || {
            let next = self.chunks.front_mut().filter(|_| most > 0)?;
            let taken = if next.len() > most { next.split_to(most) } else { self.chunks.pop_front()? };
            most -= taken.len();
            Some(taken)
        })
    }
}

#[napi]
impl LongReply {
    /// The bytes that have not been lent or written yet.
    #[napi(catch_unwind)]
    pub fn byte_length(&self) -> f64 {
        self.chunks.iter().map(Bytes::len).sum::<usize>() as f64
    }

    /// Lends up to `maxBytes`, without a copy. Give each buffer to `release` once it is written.
    #[napi(catch_unwind, ts_return_type = "ArrayBuffer[]")]
    pub fn lend(&mut self, max_bytes: u32) -> Vec<BytesLentToJs> {
        self.take(max_bytes as usize).map(BytesLentToJs).collect()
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
