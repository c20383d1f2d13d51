//! `GRPCService`, which reports a failure inside its response.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use nereid_engine::{Engine, Target};
use nereid_status::Result;
use prost::Message;
use prost_reflect::MethodDescriptor;
use tokio::sync::oneshot;
use tonic::{Request, Status, Streaming};

use super::infer::{Answer, LegacyExchange, Payload};
use super::proto::{InferRequest, InferResponse, InferResponseHeader, ModelControlResponse};
use super::request_status;
use crate::codec::Raw;
use crate::infer::{Leaving, text};
use crate::server::Closing;
use crate::stream::{self, Event, Reporter};
use crate::{closing, forward};

impl Raw for InferRequest {
    fn tensors(&mut self) -> &mut [Bytes] {
        &mut self.raw_input
    }
}

#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) engine: Arc<Engine>,
    pub(crate) server_id: Arc<str>,
}

impl Service {
    pub(crate) async fn infer(&self, call: Request<InferRequest>) -> Result<InferResponse> {
        let ((metadata, _, request), (reply, response)) = (call.into_parts(), oneshot::channel());
        let _call = self.start(request, text(&metadata, "traceparent"), |response| drop(reply.send(response)));
        response.await.map_err(|_| closing())
    }

    pub(crate) fn stream(
        &self,
        call: Request<Streaming<InferRequest>>,
        server: Closing,
    ) -> BoxStream<'static, Result<InferResponse, Status>> {
        let (service, traceparent) = (self.clone(), text(call.metadata(), "traceparent"));
        stream::serve(Arc::clone(&self.engine), call.into_inner(), server, move |request, reporter: Reporter<_>| {
            service.start(request, traceparent.clone(), move |response| reporter.post(Event::Ended(Ok(response))))
        })
    }

    pub(crate) async fn forward(&self, method: MethodDescriptor, request: Bytes) -> Bytes {
        let (rest, error) = split(forward::unary(Arc::clone(&self.engine), method, request).await);
        // Every response begins with this field, and messages that are put end to end merge.
        let status = ModelControlResponse { request_status: Some(request_status(&self.server_id, error)) };
        [&status.encode_to_vec()[..], &rest].concat().into()
    }

    fn start(
        &self,
        InferRequest { model_name, model_version, meta_data, raw_input }: InferRequest,
        traceparent: Option<String>,
        reply: impl FnOnce(InferResponse) + Send + 'static,
    ) -> Leaving {
        let version = (model_version >= 0).then(|| model_version.to_string());
        let header = meta_data.unwrap_or_default();
        let (id, server_id) = (header.id, Arc::clone(&self.server_id));
        let respond = move |outcome: Result<Answer>| {
            let ((header, raw_output), error) = split(outcome);
            // A stream's client finds its request by the id, after a failure too.
            let meta_data = Some(InferResponseHeader { id, ..header });
            reply(InferResponse { request_status: Some(request_status(&server_id, error)), meta_data, raw_output });
        };
        let exchange = LegacyExchange::new(header, Payload::Separate(raw_input.into_iter()), respond);
        Leaving(self.engine.infer(Target { model: model_name, version, protocol: "grpc", traceparent }, exchange))
    }
}

fn split<T: Default>(outcome: Result<T>) -> (T, Option<nereid_status::Error>) {
    outcome.map_or_else(|error| (T::default(), Some(error)), |value| (value, None))
}
