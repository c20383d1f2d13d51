//! The old API's HTTP messages, as `nereid_grpc::legacy::http` makes them.

use napi::Env;
use napi_derive::napi;
use nereid_engine::FrontEndRequest;
use nereid_grpc::legacy::http::{self, LegacyHttpInferReply, ProtobufEncoding};
use nereid_status::{Error, Result};
use nereid_tensor::Bytes;
use nereid_wire::EncodedResponse;

use crate::failure::{Failure, thrown};
use crate::handle::EngineHandle;
use crate::replies::{AnswerTiming, PackedReply, pack};
use crate::ticket::{AsyncCallTicket, TicketResultSender};
use crate::values::BytesCopiedToJs;

/// A message with less JSON than this is converted at once, since that costs less than handing it to another thread.
const MAX_INLINE_BYTES: usize = 8192;

/// What the HTTP headers say of an inference request of the old TensorRT Inference Server API.
#[napi(object)]
pub struct LegacyRequestHeaders {
    /// The JSON of an `InferRequestHeader`.
    pub header: String,
    /// The format of the response header that follows the outputs.
    #[napi(ts_type = "'binary' | 'text' | 'json'")]
    pub format: String,
}

impl LegacyRequestHeaders {
    pub(crate) fn exchange(
        self,
        body: Bytes,
        reply: TicketResultSender<PackedReply, PackedReply>,
    ) -> Result<impl FrontEndRequest> {
        let encode = |LegacyHttpInferReply { header, body, model_version, stages }| {
            let answer = Some(AnswerTiming::new(model_version, stages));
            pack(EncodedResponse { json: Vec::new(), binary: body }, stages, answer, Some(header), Bytes::from)
        };
        http::exchange(self.header, body, named(&self.format), move |outcome| reply.send(outcome.map(encode)))
    }
}

/// The value of the old API's `NV-Status` header, for a success or for `failure`.
#[napi(catch_unwind)]
pub fn legacy_status(env: &Env, server_id: String, failure: Option<Failure>) -> napi::Result<String> {
    let error = failure.map(Error::from);
    http::status_header(&server_id, error).map_err(thrown(env))
}

#[napi]
impl EngineHandle {
    /// Converts the old API's protobuf message called `name` from JSON to `format`.
    #[napi(catch_unwind)]
    pub fn encode_legacy(
        &mut self,
        name: String,
        json: String,
        #[napi(ts_arg_type = "LegacyRequestHeaders['format']")] format: String,
    ) -> AsyncCallTicket<BytesCopiedToJs> {
        self.run_compression(json.len() > MAX_INLINE_BYTES, move || {
            http::encode(&name, &json, named(&format)).map(|bytes| BytesCopiedToJs(bytes.into()))
        })
    }
}

fn named(format: &str) -> ProtobufEncoding {
    match format {
        "binary" => ProtobufEncoding::Binary,
        "json" => ProtobufEncoding::Json,
        _ => ProtobufEncoding::Text,
    }
}
