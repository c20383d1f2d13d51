//! `ModelInfer`, and the way into the engine that it shares with streams.

use std::mem;
use std::sync::Arc;

use nereid_engine::{Call, Engine, Exchange, Model, Parts, Target};
use nereid_status::{Error, Result};
use nereid_wire::{Request, Response};
use prost::Message;
use tokio::sync::oneshot;
use tonic::metadata::MetadataMap;

use crate::proto::{ModelInferRequest, ModelInferResponse};
use crate::{closing, message};

/// Called if the model is decoupled, with the outputs that go to shared memory.
type OpenParts = Box<dyn FnOnce(Vec<String>) -> Result<Parts> + Send>;

pub(crate) async fn unary(engine: Arc<Engine>, call: tonic::Request<ModelInferRequest>) -> Result<ModelInferResponse> {
    let ((metadata, _, request), (reply, outcome)) = (call.into_parts(), oneshot::channel());
    let id = request.id.clone();
    let problem = "ModelInfer RPC doesn't support models with decoupled transaction policy; use ModelStreamInfer";
    let refuse = Box::new(move |_| Err(Error::unsupported(problem)));
    let _call = start(&engine, request, text(&metadata, "traceparent"), refuse, |outcome| drop(reply.send(outcome)));
    Ok(ModelInferResponse { id, ..outcome.await.map_err(|_| closing())?? })
}

pub(crate) fn text(metadata: &MetadataMap, key: &str) -> Option<String> {
    Some(metadata.get(key)?.to_str().ok()?.into())
}

pub(crate) fn start(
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
pub(crate) struct Leaving(Call);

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
