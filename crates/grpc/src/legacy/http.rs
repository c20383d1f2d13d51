//! The old API over HTTP: its protobuf messages in headers and bodies.

use bytes::Bytes;
use nereid_engine::FrontEndRequest;
use nereid_status::{Error, Result, contain_panic};
use nereid_wire::QueueAndCompute;
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor};

use super::infer::{LegacyRequestAdapter, LegacyResponse, RawInputBytes};
use super::{PACKAGE, request_status, text};
use crate::{POOL, forward};

/// The longest error message in `NV-Status`, since proxies allow a response's headers about 4 KiB.
const MAX_MESSAGE_BYTES: usize = 1000;

/// The encoding of a protobuf message in an HTTP body.
#[derive(Clone, Copy)]
pub enum ProtobufEncoding {
    Binary,
    Text,
    Json,
}

/// The HTTP response to an inference request of the old API.
pub struct LegacyHttpInferReply {
    /// The value of the `NV-InferResponse` header.
    pub header: String,
    /// The body's chunks: the outputs' data, and then the encoded `InferResponseHeader`.
    pub body: Vec<Bytes>,
    pub model_version: i64,
    pub stages: QueueAndCompute,
}

/// Builds the value of the `NV-Status` header.
pub fn status_header(server_id: &str, error: Option<Error>) -> Result<String> {
    let mut status = request_status(server_id, error);
    status.msg.truncate(status.msg.floor_char_boundary(MAX_MESSAGE_BYTES));
    Ok(text::line(&reflect("RequestStatus", &status)?))
}

/// Converts the JSON of the old API's message `name` to `format`.
pub fn encode(name: &str, json: &str, format: ProtobufEncoding) -> Result<Vec<u8>> {
    write(&forward::from_json(descriptor(name)?, json)?, format)
}

/// Wraps an HTTP inference request for the engine. `header` is the JSON of an `InferRequestHeader`.
pub fn exchange(
    header: String,
    body: Bytes,
    format: ProtobufEncoding,
    reply: impl FnOnce(Result<LegacyHttpInferReply>) + Send + 'static,
) -> Result<impl FrontEndRequest> {
    let header = forward::from_json(descriptor("InferRequestHeader")?, &header)?.transcode_to().map_err(bug)?;
    let respond = move |outcome: Result<LegacyResponse>| reply(contain_panic(|| infer_reply(outcome?, format)));
    Ok(LegacyRequestAdapter::new(header, RawInputBytes::Concatenated(body), respond))
}

fn infer_reply(response: LegacyResponse, format: ProtobufEncoding) -> Result<LegacyHttpInferReply> {
    let LegacyResponse { mut header, data: mut body, stages } = response;
    body.push(write(&reflect("InferResponseHeader", &header)?, format)?.into());
    // The classes could outgrow an HTTP header, and clients read them from the body anyway.
    header.output.iter_mut().for_each(|output| output.batch_classes.clear());
    let model_version = header.model_version;
    Ok(LegacyHttpInferReply {
        header: text::line(&reflect("InferResponseHeader", &header)?),
        body,
        model_version,
        stages,
    })
}

fn write(message: &DynamicMessage, format: ProtobufEncoding) -> Result<Vec<u8>> {
    match format {
        ProtobufEncoding::Binary => Ok(message.encode_to_vec()),
        ProtobufEncoding::Text => Ok(text::lines(message).into()),
        ProtobufEncoding::Json => serde_json::to_vec(message).map_err(bug),
    }
}

fn descriptor(name: &str) -> Result<MessageDescriptor> {
    POOL.get_message_by_name(&format!("{PACKAGE}.{name}")).ok_or_else(|| bug(format!("there is no message {name}")))
}

fn reflect(name: &str, message: &impl Message) -> Result<DynamicMessage> {
    DynamicMessage::decode(descriptor(name)?, &message.encode_to_vec()[..]).map_err(bug)
}

fn bug(cause: impl std::fmt::Display) -> Error {
    Error::internal(format!("bug in Nereid: {cause}"))
}
