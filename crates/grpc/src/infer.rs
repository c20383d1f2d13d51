//! `ModelInfer` and `ModelStreamInfer`.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use http::HeaderMap;
use nereid_engine::{CancelToken, Engine, FrontEndRequest, LoadedModelVersion, StreamedResponseCallback};
use nereid_status::{Error, Result};
use nereid_wire::{ForwardedHeaders, QueueAndCompute, Request, Response};
use prost::Message;
use tokio::sync::oneshot;
use tonic::{Status, Streaming};

use crate::call_record::{CallOrigin, CallRecord};
use crate::codec::HasRawTensors;
use crate::proto::{ModelInferRequest, ModelInferResponse, ModelStreamInferResponse};
use crate::response_body::DecoupledRequests;
use crate::server::ShutdownSignal;
use crate::stream::{self, ReplyEventSender, StreamReplyEvent};
use crate::{closing, message, to_status, wakeups};

/// Creates the sink for a decoupled model's streamed responses, given the names of the outputs in shared memory.
type ResponseSinkFactory = Box<dyn FnOnce(Vec<String>) -> Result<StreamedResponseCallback> + Send>;

type TimedResponse = (ModelInferResponse, QueueAndCompute);

impl HasRawTensors for ModelInferRequest {
    fn tensors(&mut self) -> &mut [Bytes] {
        &mut self.raw_input_contents
    }
}

pub(crate) async fn unary(
    engine: &Arc<Engine>,
    request: ModelInferRequest,
    metadata: &HeaderMap,
    record: &mut CallRecord,
) -> Result<ModelInferResponse> {
    let (reply, outcome) = oneshot::channel();
    let id = request.id.clone();
    let problem = "ModelInfer RPC doesn't support models with decoupled transaction policy; use ModelStreamInfer";
    let refuse = Box::new(move |_| Err(Error::unsupported(problem)));
    let _call = start(engine, request, metadata, &record.origin, refuse, |outcome| drop(reply.send(outcome)));
    record.is_submitted = true;
    let (response, stages) = outcome.await.map_err(|_| closing())??;
    record.stages = Some(stages);
    Ok(ModelInferResponse { id, ..response })
}

pub(crate) fn streaming(
    engine: Arc<Engine>,
    call: tonic::Request<Streaming<ModelInferRequest>>,
    origin: CallOrigin,
    shutdown: ShutdownSignal,
    decoupled: DecoupledRequests,
) -> BoxStream<'static, Result<ModelStreamInferResponse, Status>> {
    let (metadata, _, requests) = call.into_parts();
    let ends_on_error = metadata.get("triton_grpc_error").is_some_and(|value| value == "true");
    stream::serve(Arc::clone(&engine), requests, shutdown, move |request, events| {
        let response_sink = stream_parts(&request, events.clone(), decoupled.clone());
        let id = request.id.clone();
        let model_name = request.model_name.clone();
        let wants_empty_final = message::wants_empty_final(&request);
        let last_event = move |outcome: Result<ModelInferResponse>| match outcome {
            Ok(last) if last.outputs.is_empty() && last.parameters.is_empty() && !wants_empty_final => {
                StreamReplyEvent::EndedEmpty(stream_reply(id, last, true))
            }
            Ok(last) => StreamReplyEvent::Ended(Ok(stream_reply(id, last, true))),
            Err(error) if ends_on_error => StreamReplyEvent::Ended(Err(to_status(error))),
            Err(error) => {
                let about = stream_reply(id, ModelInferResponse { model_name, ..ModelInferResponse::default() }, true);
                StreamReplyEvent::Ended(Ok(ModelStreamInferResponse { error_message: error.to_string(), ..about }))
            }
        };
        let reply = move |outcome: Result<TimedResponse>| events.post(last_event(outcome.map(|(last, _)| last)));
        start(&engine, request, metadata.as_ref(), &origin, response_sink, reply)
    })
}

fn stream_parts(
    request: &ModelInferRequest,
    events: ReplyEventSender<ModelStreamInferResponse>,
    decoupled: DecoupledRequests,
) -> ResponseSinkFactory {
    let id = request.id.clone();
    let model = request.model_name.clone();
    Box::new(move |shared| {
        events.post(StreamReplyEvent::Unordered);
        let request = decoupled.add(model);
        Ok(Box::new(move |response, receipt| {
            request.has_begun.store(true, Relaxed);
            events.post(StreamReplyEvent::Part(
                stream_reply(id.clone(), message::encode(response, &shared), false),
                receipt,
            ));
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

fn start(
    engine: &Arc<Engine>,
    mut request: ModelInferRequest,
    metadata: &HeaderMap,
    origin: &CallOrigin,
    response_sink: ResponseSinkFactory,
    reply: impl FnOnce(Result<TimedResponse>) + Send + 'static,
) -> CancelOnDrop {
    let version = Some(mem::take(&mut request.model_version)).filter(|version| !version.is_empty());
    let pairs = metadata.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let headers = engine.shared.grpc_header_pattern.select(pairs);
    let target = origin.target(mem::take(&mut request.model_name), version);
    let adapter =
        GrpcRequestAdapter { request, headers, shared: Vec::new(), response_sink: Some(response_sink), reply };
    CancelOnDrop(wakeups::defer(|| engine.infer(target, adapter)))
}

/// Cancels an engine request when dropped, as happens when its gRPC call is cancelled or passes its deadline.
pub(crate) struct CancelOnDrop(pub(crate) CancelToken);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// Adapts one gRPC inference request, and its reply, to the engine's [`FrontEndRequest`].
struct GrpcRequestAdapter<R> {
    request: ModelInferRequest,
    headers: ForwardedHeaders,
    /// The outputs that go to shared memory.
    shared: Vec<String>,
    response_sink: Option<ResponseSinkFactory>,
    reply: R,
}

impl<R: FnOnce(Result<TimedResponse>) + Send + 'static> FrontEndRequest for GrpcRequestAdapter<R> {
    fn size(&self) -> usize {
        self.request.encoded_len()
    }

    fn decode(&mut self, _: &LoadedModelVersion) -> Result<Request> {
        let mut request = message::decode(mem::take(&mut self.request))?;
        mem::take(&mut self.headers).add_to(&mut request.context)?;
        let shared = request.outputs.iter().filter(|output| output.window.is_some());
        self.shared = shared.map(|output| output.name.clone()).collect();
        Ok(request)
    }

    fn response_sink(&mut self) -> Result<StreamedResponseCallback> {
        self.response_sink.take().expect("it is asked for once")(self.shared.clone())
    }

    fn reply(self, outcome: Result<Response>) {
        (self.reply)(outcome.map(|response| {
            let stages = response.queue_and_compute();
            (message::encode(response, &self.shared), stages)
        }));
    }
}
