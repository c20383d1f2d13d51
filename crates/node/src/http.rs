//! Inference requests and replies as HTTP bodies.

use std::sync::Arc;
use std::{iter, mem};

use napi::bindgen_prelude::ArrayBuffer;
use napi_derive::napi;
use nereid_engine::Model;
use nereid_status::{Error, Result, contain_panic};
use nereid_tensor::Bytes;
use nereid_wire::{Encoded, ReplyFormat, Request, Response, decode_request, encode_response};

use crate::offload::Offload;
use crate::outbox::Outbox;
use crate::port::Port;
use crate::values::ReplyPart;

// Each is some hundreds of microseconds of work, beside which a hand-off to another thread is cheap.
const MAX_INLINE_JSON_BYTES: usize = 128 << 10;
const MAX_INLINE_JSON_ELEMENTS: usize = 16 << 10;
/// Below this a copy is cheaper than a loan.
const MAX_COPIED_REPLY_BYTES: usize = 16 << 10;

/// A request's body. Each chunk is copied as it is appended, and binary tensors are then slices of the copy.
#[napi]
pub struct Body {
    json: Vec<u8>,
    binary: Vec<u8>,
    /// From `Inference-Header-Content-Length`. Without it, the whole body is JSON.
    json_length: Option<usize>,
}

#[napi]
impl Body {
    #[napi(constructor, catch_unwind)]
    pub fn new(expected_length: f64, json_length: Option<f64>) -> Self {
        let (expected, json_length) = (expected_length as usize, json_length.map(|length| length as usize));
        let in_json = json_length.unwrap_or(expected).min(expected);
        Self { json: Vec::with_capacity(in_json), binary: Vec::with_capacity(expected - in_json), json_length }
    }

    #[napi(catch_unwind)]
    pub fn append(&mut self, chunk: &[u8]) {
        let room = self.json_length.map_or(usize::MAX, |length| length - self.json.len());
        let (json, binary) = chunk.split_at(room.min(chunk.len()));
        self.json.extend_from_slice(json);
        self.binary.extend_from_slice(binary);
    }

    /// Frees the memory now. The garbage collector does not know of it, and would be in no hurry.
    #[napi(catch_unwind)]
    pub fn discard(&mut self) {
        self.take();
    }
}

impl Body {
    fn take(&mut self) -> Self {
        Self { json: mem::take(&mut self.json), binary: mem::take(&mut self.binary), json_length: self.json_length }
    }

    fn decode(self, model: &Model, max_input_size: usize) -> Result<(Request, ReplyFormat)> {
        match self.json_length {
            Some(0) => Ok((model.raw_request(self.binary.into())?, ReplyFormat::all_binary())),
            Some(length) if length > self.json.len() => Err(Error::invalid(format!(
                "Inference-Header-Content-Length is {length}, but the whole body has {} bytes",
                self.json.len()
            ))),
            _ => decode_request(&self.json, self.binary.into(), max_input_size),
        }
    }
}

#[napi(object, object_from_js = false)]
pub struct HttpReply {
    /// Latin-1 strings, and lent buffers to `release` once they are written.
    #[napi(ts_type = "(string | ArrayBuffer)[]")]
    pub parts: Vec<ReplyPart>,
    /// Set if binary tensors follow the JSON.
    pub json_length: Option<f64>,
}

impl From<Encoded> for HttpReply {
    fn from(Encoded { mut json, binary }: Encoded) -> Self {
        let json_length = (!binary.is_empty()).then_some(json.len() as f64);
        if json.len() + binary.iter().map(Bytes::len).sum::<usize>() > MAX_COPIED_REPLY_BYTES {
            return Self { parts: iter::once(json.into()).chain(binary).map(ReplyPart::Lent).collect(), json_length };
        }
        binary.iter().for_each(|tensor| json.extend_from_slice(tensor));
        Self { parts: vec![ReplyPart::Latin1(json)], json_length }
    }
}

/// Frees a buffer's memory now, or ends its loan, and leaves it empty. No write may still be reading it.
#[napi(catch_unwind)]
pub fn release(buffer: ArrayBuffer) -> napi::Result<()> {
    buffer.detach()
}

#[napi]
impl Port {
    /// Takes the body's contents. The ticket's value is an `HttpReply`.
    #[napi(catch_unwind)]
    pub fn submit_body(&mut self, model: String, version: Option<String>, body: &mut Body) -> u32 {
        self.submit_http(&model, version.as_deref(), body.take())
    }

    /// As `submitBody`, for a body that came in one piece. It is copied before this returns.
    #[napi(catch_unwind)]
    pub fn submit_bytes(
        &mut self,
        model: String,
        version: Option<String>,
        bytes: &[u8],
        json_length: Option<f64>,
    ) -> u32 {
        let mut body = Body::new(bytes.len() as f64, json_length);
        body.append(bytes);
        self.submit_http(&model, version.as_deref(), body)
    }
}

impl Port {
    fn submit_http(&mut self, name: &str, version: Option<&str>, body: Body) -> u32 {
        self.call(|engine, outbox, ticket, call| {
            let model = engine.catalog.find(name, version)?;
            let (outbox, max_input_size) = (Arc::clone(outbox), engine.max_input_size);
            // Answers that are kept in order must not race each other through the pool.
            let offload = (!model.plan().preserve_ordering).then(|| engine.offload.clone());
            let is_large = body.json.len() > MAX_INLINE_JSON_BYTES;
            let submit = move || match contain_panic(|| body.decode(&model, max_input_size)) {
                Ok((request, format)) => {
                    let replier = Replier { outbox, ticket, format, offload };
                    call.submit(&model, request, Box::new(move |outcome| replier.reply(outcome)));
                }
                Err(error) => outbox.fail(ticket, error),
            };
            if is_large {
                engine.offload.run(submit)
            } else {
                submit()
            }
            Ok(())
        })
    }
}

struct Replier {
    outbox: Arc<Outbox>,
    ticket: u32,
    format: ReplyFormat,
    offload: Option<Offload>,
}

impl Replier {
    fn reply(self, outcome: Result<Response>) {
        let Self { outbox, ticket, format, offload } = self;
        let is_large = outcome.as_ref().is_ok_and(|response| format.json_elements(response) > MAX_INLINE_JSON_ELEMENTS);
        let encode = move || {
            outbox.post(ticket, contain_panic(|| encode_response(&outcome?, &format).map(HttpReply::from)));
        };
        match offload {
            Some(offload) if is_large => offload.run(encode),
            _ => encode(),
        }
    }
}
