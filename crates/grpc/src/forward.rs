//! Forwards the methods other than inference to the TypeScript layer. Their messages cross as protobuf's JSON, with the
//! field names of the `.proto` files.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use nereid_engine::Engine;
use nereid_status::{Error, Result};
use prost::Message;
use prost_reflect::{DeserializeOptions, DynamicMessage, MessageDescriptor, MethodDescriptor, SerializeOptions};
use tokio::sync::oneshot;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

use crate::proto::RepositoryModelLoadRequest;
use crate::proto::model_repository_parameter::ParameterChoice;
use crate::server::ShutdownSignal;
use crate::{closing, to_status};

const WATCH_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) async fn unary(engine: Arc<Engine>, method: MethodDescriptor, request: Bytes) -> Result<Bytes> {
    let (answer, reply) = oneshot::channel();
    let output = method.output();
    let (request, files) = take_files(&method, request)?;
    let json = to_json(&method, request)?;
    engine.control_plane.ask_with(method.name(), json, files, Box::new(move |reply| drop(answer.send(reply))));
    let json = reply.await.map_err(|_| closing())??;
    Ok(from_json(output, &json)?.encode_to_vec().into())
}

pub(crate) fn from_json(message: MessageDescriptor, json: &str) -> Result<DynamicMessage> {
    // The same JSON answers HTTP, so it may have fields that the message lacks.
    let options = DeserializeOptions::new().deny_unknown_fields(false);
    DynamicMessage::deserialize_with_options(message, &mut serde_json::Deserializer::from_str(json), &options)
        .map_err(|error| Error::internal(format!("bug in Nereid: JSON does not fit its message: {error}")))
}

/// Serves a server-streaming method, such as the health `Watch`, by polling and sending each reply that has changed.
pub(crate) fn watch(
    engine: Arc<Engine>,
    method: MethodDescriptor,
    request: Bytes,
    shutdown: ShutdownSignal,
) -> BoxStream<'static, Result<Bytes, Status>> {
    let next = move |(last, was_closing): (Option<Bytes>, bool)| {
        let engine = engine.clone();
        let method = method.clone();
        let request = request.clone();
        let shutdown = shutdown.clone();
        async move {
            if was_closing {
                return Err(to_status(closing()));
            }
            loop {
                let is_closing = shutdown.has_begun();
                let reply = unary(engine.clone(), method.clone(), request.clone()).await.map_err(to_status)?;
                if is_closing || last.as_ref() != Some(&reply) {
                    return Ok(Some((reply.clone(), (Some(reply), is_closing))));
                }
                let _ = tokio::time::timeout(WATCH_INTERVAL, shutdown.clone().begun()).await;
            }
        }
    };
    stream::try_unfold((None, false), next).boxed()
}

/// Takes the uploaded files out of a load request, so that a whole model is not converted to JSON.
fn take_files(method: &MethodDescriptor, request: Bytes) -> Result<(Bytes, Vec<(String, Bytes)>)> {
    if method.name() != "RepositoryModelLoad" {
        return Ok((request, Vec::new()));
    }
    let mut load = RepositoryModelLoadRequest::decode(request).map_err(|error| Error::invalid(error.to_string()))?;
    let mut files = Vec::new();
    load.parameters.retain(|key, value| {
        let Some(ParameterChoice::BytesParam(bytes)) = &value.parameter_choice else { return true };
        files.push((key.clone(), bytes.clone()));
        false
    });
    Ok((load.encode_to_vec().into(), files))
}

fn to_json(method: &MethodDescriptor, request: Bytes) -> Result<String> {
    let message = DynamicMessage::decode(method.input(), request).map_err(|error| Error::invalid(error.to_string()))?;
    let options =
        SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false).skip_default_fields(false);
    let json = message.serialize_with_options(serde_json::value::Serializer, &options);
    json.map(|json| json.to_string()).map_err(|error| Error::invalid(error.to_string()))
}

/// A codec that passes messages through as bytes, without decoding them.
pub(crate) struct PassThroughCodec;

impl Codec for PassThroughCodec {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for PassThroughCodec {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, to: &mut EncodeBuf) -> Result<(), Status> {
        to.put(message);
        Ok(())
    }
}

impl Decoder for PassThroughCodec {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, from: &mut DecodeBuf) -> Result<Option<Bytes>, Status> {
        Ok(Some(from.copy_to_bytes(from.remaining())))
    }
}
