//! The messages as HTTP's headers and bodies carry them.

use bytes::Bytes;
use nereid_engine::Exchange;
use nereid_status::{Error, Result, contain_panic};
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor};

use super::infer::{Answer, LegacyExchange, Payload};
use super::{PACKAGE, request_status, text};
use crate::{POOL, forward};

/// Proxies allow a reply's headers about 4 KiB.
const MAX_MESSAGE_BYTES: usize = 1000;

#[derive(Clone, Copy)]
pub enum Format {
    Binary,
    Text,
    Json,
}

pub struct InferReply {
    /// For `NV-InferResponse`.
    pub header: String,
    /// The outputs, and then the header again.
    pub body: Vec<Bytes>,
}

/// For `NV-Status`.
pub fn status_header(server_id: &str, error: Option<Error>) -> Result<String> {
    let mut status = request_status(server_id, error);
    status.msg.truncate(status.msg.floor_char_boundary(MAX_MESSAGE_BYTES));
    Ok(text::line(&reflect("RequestStatus", &status)?))
}

/// From the JSON of the message with this name.
pub fn encode(name: &str, json: &str, format: Format) -> Result<Vec<u8>> {
    write(&forward::from_json(descriptor(name)?, json)?, format)
}

/// `header` is the JSON of an `InferRequestHeader`.
pub fn exchange(
    header: String,
    body: Bytes,
    format: Format,
    reply: impl FnOnce(Result<InferReply>) + Send + 'static,
) -> Result<impl Exchange> {
    let header = forward::from_json(descriptor("InferRequestHeader")?, &header)?.transcode_to().map_err(bug)?;
    let respond = move |outcome: Result<Answer>| reply(contain_panic(|| infer_reply(outcome?, format)));
    Ok(LegacyExchange::new(header, Payload::EndToEnd(body), respond))
}

fn infer_reply((mut header, mut body): Answer, format: Format) -> Result<InferReply> {
    body.push(write(&reflect("InferResponseHeader", &header)?, format)?.into());
    // They could outgrow a header, and clients read them from the body.
    header.output.iter_mut().for_each(|output| output.batch_classes.clear());
    Ok(InferReply { header: text::line(&reflect("InferResponseHeader", &header)?), body })
}

fn write(message: &DynamicMessage, format: Format) -> Result<Vec<u8>> {
    match format {
        Format::Binary => Ok(message.encode_to_vec()),
        Format::Text => Ok(text::lines(message).into()),
        Format::Json => serde_json::to_vec(message).map_err(bug),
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
