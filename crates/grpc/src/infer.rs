//! `ModelInfer` and `ModelStreamInfer`.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use nereid_engine::{Call, Engine, Exchange, Model, Parts, Target};
use nereid_status::{Error, Result};
use nereid_wire::{Request, Response};
use prost::Message;
use tokio::sync::oneshot;
use tonic::metadata::MetadataMap;
use tonic::{Status, Streaming};

use crate::codec::Raw;
use crate::proto::{ModelInferRequest, ModelInferResponse, ModelStreamInferResponse};
use crate::server::Closing;
use crate::stream::{self, Event, Reporter};
use crate::unread::DecoupledRequests;
use crate::{closing, message, to_status};

/// Called if the model is decoupled, with the outputs that go to shared memory.
type OpenParts = Box<dyn FnOnce(Vec<String>) -> Result<Parts> + Send>;

impl Raw for ModelInferRequest {
    fn tensors(&mut self) -> &mut [Bytes] {
        &mut self.raw_input_contents
    }
}

pub(crate) async fn unary(engine: Arc<Engine>, call: tonic::Request<ModelInferRequest>) -> Result<ModelInferResponse> {
    let ((metadata, _, request), (reply, outcome)) = (call.into_parts(), oneshot::channel());
    let id = request.id.clone();
    let problem = "ModelInfer RPC doesn't support models with decoupled transaction policy; use ModelStreamInfer";
    let refuse = Box::new(move |_| Err(Error::unsupported(problem)));
    let _call = start(&engine, request, text(&metadata, "traceparent"), refuse, |outcome| drop(reply.send(outcome)));
    Ok(ModelInferResponse { id, ..outcome.await.map_err(|_| closing())?? })
}

pub(crate) fn streaming(
    engine: Arc<Engine>,
    call: tonic::Request<Streaming<ModelInferRequest>>,
    server: Closing,
    decoupled: DecoupledRequests,
) -> BoxStream<'static, Result<ModelStreamInferResponse, Status>> {
    let (metadata, _, requests) = call.into_parts();
    let traceparent = text(&metadata, "traceparent");
    let ends_on_error = text(&metadata, "triton_grpc_error").is_some_and(|value| value == "true");
    stream::serve(Arc::clone(&engine), requests, server, move |request, reporter| {
        let parts = stream_parts(&request, reporter.clone(), decoupled.clone());
        let (id, model_name) = (request.id.clone(), request.model_name.clone());
        let wants_empty_final = message::wants_empty_final(&request);
        let last_event = move |outcome: Result<ModelInferResponse>| match outcome {
            Ok(last) if last.outputs.is_empty() && last.parameters.is_empty() && !wants_empty_final => {
                Event::EndedEmpty(stream_reply(id, last, true))
            }
            Ok(last) => Event::Ended(Ok(stream_reply(id, last, true))),
            Err(error) if ends_on_error => Event::Ended(Err(to_status(error))),
            Err(error) => {
                let about = stream_reply(id, ModelInferResponse { model_name, ..ModelInferResponse::default() }, true);
                Event::Ended(Ok(ModelStreamInferResponse { error_message: error.message, ..about }))
            }
        };
        start(&engine, request, traceparent.clone(), parts, move |outcome| reporter.post(last_event(outcome)))
    })
}

fn stream_parts(
    request: &ModelInferRequest,
    reporter: Reporter<ModelStreamInferResponse>,
    decoupled: DecoupledRequests,
) -> OpenParts {
    let (id, model) = (request.id.clone(), request.model_name.clone());
    Box::new(move |shared| {
        reporter.post(Event::Unordered);
        let request = decoupled.add(model);
        Ok(Box::new(move |response, receipt| {
            request.has_begun.store(true, Relaxed);
            reporter.post(Event::Part(stream_reply(id.clone(), message::encode(response, &shared), false), receipt));
        }))
    })
}

fn stream_reply(id: String, mut response: ModelInferResponse, is_final: bool) -> ModelStreamInferResponse {
    message::mark_final(&mut response, is_final);
    ModelStreamInferResponse {
        error_message: String::new(),
        infer_response: Some(ModelInferResponse { id, ..response }),
    }
}

pub(crate) fn text(metadata: &MetadataMap, key: &str) -> Option<String> {
    Some(metadata.get(key)?.to_str().ok()?.into())
}

fn start(
    engine: &Arc<Engine>,
    mut request: ModelInferRequest,
    traceparent: Option<String>,
    parts: OpenParts,
    reply: impl FnOnce(Result<ModelInferResponse>) + Send + 'static,
) -> Leaving {
    let version = Some(mem::take(&mut request.model_version)).filter(|version| !version.is_empty());
    let target = Target { model: mem::take(&mut request.model_name), version, protocol: "grpc", traceparent };
    Leaving(engine.infer(target, GrpcExchange { request, shared: Vec::new(), parts: Some(parts), reply }))
}

/// Dropping it cancels the request, which is what a cancelled call or a passed deadline does.
pub(crate) struct Leaving(pub(crate) Call);

impl Drop for Leaving {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

struct GrpcExchange<R> {
    request: ModelInferRequest,
    /// The outputs that go to shared memory.
    shared: Vec<String>,
    parts: Option<OpenParts>,
    reply: R,
}

impl<R: FnOnce(Result<ModelInferResponse>) + Send + 'static> Exchange for GrpcExchange<R> {
    fn size(&self) -> usize {
        self.request.encoded_len()
    }

    fn decode(&mut self, _: &Model) -> Result<Request> {
        let request = message::decode(mem::take(&mut self.request))?;
        let shared = request.outputs.iter().filter(|output| output.window.is_some());
        self.shared = shared.map(|output| output.name.clone()).collect();
        Ok(request)
    }

    fn parts(&mut self) -> Result<Parts> {
        self.parts.take().expect("it is asked for once")(self.shared.clone())
    }

    fn reply(self, outcome: Result<Response>) {
        (self.reply)(outcome.map(|response| message::encode(response, &self.shared)));
    }
}
