//! `ModelInfer` and `ModelStreamInfer`.

use std::future::ready;
use std::mem;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use nereid_engine::{Call, Engine, Exchange, Model, Target};
use nereid_status::Result;
use nereid_wire::{Request, Response};
use prost::Message;
use tokio::sync::oneshot;
use tonic::metadata::MetadataMap;
use tonic::{Status, Streaming};

use crate::proto::{ModelInferRequest, ModelInferResponse, ModelStreamInferResponse};
use crate::server::Closing;
use crate::{closing, message, to_status, too_large};

/// Beyond this a stream is not read until its replies are, so a slow reader costs bounded memory.
const MAX_UNANSWERED: usize = 1024;

pub(crate) async fn unary(engine: Arc<Engine>, call: tonic::Request<ModelInferRequest>) -> Result<ModelInferResponse> {
    let (metadata, _, request) = call.into_parts();
    let id = request.id.clone();
    let response = start(&engine, request, text(&metadata, "traceparent")).outcome().await?;
    Ok(ModelInferResponse { id, ..response })
}

pub(crate) fn stream(
    engine: Arc<Engine>,
    call: tonic::Request<Streaming<ModelInferRequest>>,
    server: Closing,
) -> BoxStream<'static, Result<ModelStreamInferResponse, Status>> {
    let (metadata, _, requests) = call.into_parts();
    let traceparent = text(&metadata, "traceparent");
    let ends_on_error = text(&metadata, "triton_grpc_error").is_some_and(|value| value == "true");
    let counter = Arc::clone(&engine);
    let requests = requests.map_err(move |status| too_large(&status, &counter).unwrap_or(status));
    let answer = move |request: ModelInferRequest| {
        let (id, model_name) = (request.id.clone(), request.model_name.clone());
        let pending = start(&engine, request, traceparent.clone());
        async move {
            let (response, error_message) = match pending.outcome().await {
                Ok(response) => (response, String::new()),
                Err(error) if ends_on_error => return Err(to_status(error)),
                Err(error) => (ModelInferResponse { model_name, ..ModelInferResponse::default() }, error.message),
            };
            let infer_response = Some(ModelInferResponse { id, parameters: message::final_marker(), ..response });
            Ok(ModelStreamInferResponse { error_message, infer_response })
        }
    };
    // An open stream would hold up a shutdown, so it ends once all that was read has been answered.
    let farewell = stream::once(ready(server.clone())).filter_map(|server| ready(server.has_begun().then(closing)));
    let replies = requests.take_until(server.begun()).map_ok(answer).try_buffered(MAX_UNANSWERED);
    replies.chain(farewell.map(|error| Err(to_status(error)))).boxed()
}

fn text(metadata: &MetadataMap, key: &str) -> Option<String> {
    Some(metadata.get(key)?.to_str().ok()?.into())
}

fn start(engine: &Arc<Engine>, mut request: ModelInferRequest, traceparent: Option<String>) -> Pending {
    let version = Some(mem::take(&mut request.model_version)).filter(|version| !version.is_empty());
    let target = Target { model: mem::take(&mut request.model_name), version, protocol: "grpc", traceparent };
    let (reply, outcome) = oneshot::channel();
    let call = engine.infer(target, GrpcExchange { request, shared: Vec::new(), reply });
    Pending { call: Some(call), outcome }
}

/// Dropping it cancels the request, which is what a cancelled call or a passed deadline does.
struct Pending {
    call: Option<Call>,
    outcome: oneshot::Receiver<Result<ModelInferResponse>>,
}

impl Pending {
    async fn outcome(mut self) -> Result<ModelInferResponse> {
        let outcome = (&mut self.outcome).await;
        self.call = None;
        outcome.map_err(|_| closing())?
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.call.iter().for_each(Call::cancel);
    }
}

struct GrpcExchange {
    request: ModelInferRequest,
    /// The outputs that go to shared memory.
    shared: Vec<String>,
    reply: oneshot::Sender<Result<ModelInferResponse>>,
}

impl Exchange for GrpcExchange {
    fn size(&self) -> usize {
        self.request.encoded_len()
    }

    fn decode(&mut self, _: &Model) -> Result<Request> {
        let request = message::decode(mem::take(&mut self.request))?;
        let shared = request.outputs.iter().filter(|output| output.window.is_some());
        self.shared = shared.map(|output| output.name.clone()).collect();
        Ok(request)
    }

    fn reply(self, outcome: Result<Response>) {
        // It fails if the caller has left.
        let _ = self.reply.send(outcome.map(|response| message::encode(response, &self.shared)));
    }
}
