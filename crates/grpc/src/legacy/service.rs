//! The old API's `GRPCService`. It reports errors in each response's `request_status`, and not as a gRPC status.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use nereid_engine::Engine;
use nereid_status::Result;
use nereid_wire::QueueAndCompute;
use prost::Message;
use prost_reflect::MethodDescriptor;
use tokio::sync::oneshot;
use tonic::{Request, Status, Streaming};

use super::infer::{LegacyRequestAdapter, LegacyResponse, RawInputBytes};
use super::proto::{InferRequest, InferResponse, InferResponseHeader, ModelControlResponse};
use super::request_status;
use crate::call_record::{CallOrigin, CallRecord};
use crate::codec::HasRawTensors;
use crate::infer::CancelOnDrop;
use crate::server::ShutdownSignal;
use crate::stream::{self, ReplyEventSender, StreamReplyEvent};
use crate::{closing, forward};

impl HasRawTensors for InferRequest {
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
    pub(crate) async fn infer(&self, request: InferRequest, record: &mut CallRecord) -> Result<InferResponse> {
        let (reply, outcome) = oneshot::channel();
        let _call = self.start(request, &record.origin, |response, stages| drop(reply.send((response, stages))));
        record.is_submitted = true;
        let (response, stages) = outcome.await.map_err(|_| closing())?;
        record.stages = stages;
        Ok(response)
    }

    pub(crate) fn stream(
        &self,
        call: Request<Streaming<InferRequest>>,
        origin: CallOrigin,
        shutdown: ShutdownSignal,
    ) -> BoxStream<'static, Result<InferResponse, Status>> {
        let service = self.clone();
        let submit = move |request, events: ReplyEventSender<_>| {
            service.start(request, &origin, move |response, _| events.post(StreamReplyEvent::Ended(Ok(response))))
        };
        stream::serve(Arc::clone(&self.engine), call.into_inner(), shutdown, submit)
    }

    pub(crate) async fn forward(&self, method: MethodDescriptor, request: Bytes) -> Bytes {
        let (rest, error) = split(forward::unary(Arc::clone(&self.engine), method, request).await);
        // `request_status` is the first field of every response, and concatenated protobuf messages merge into one.
        let status = ModelControlResponse { request_status: Some(request_status(&self.server_id, error)) };
        [&status.encode_to_vec()[..], &rest].concat().into()
    }

    fn start(
        &self,
        InferRequest { model_name, model_version, meta_data, raw_input }: InferRequest,
        origin: &CallOrigin,
        reply: impl FnOnce(InferResponse, Option<QueueAndCompute>) + Send + 'static,
    ) -> CancelOnDrop {
        let version = (model_version >= 0).then(|| model_version.to_string());
        let header = meta_data.unwrap_or_default();
        let id = header.id;
        let server_id = Arc::clone(&self.server_id);
        let respond = move |outcome: Result<LegacyResponse>| {
            let (LegacyResponse { header, data: raw_output, stages }, error) = split(outcome);
            let stages = error.is_none().then_some(stages);
            // The id is set after a failure too, since a streaming client matches responses to requests by it.
            let meta_data = Some(InferResponseHeader { id, ..header });
            reply(
                InferResponse { request_status: Some(request_status(&server_id, error)), meta_data, raw_output },
                stages,
            );
        };
        let exchange = LegacyRequestAdapter::new(header, RawInputBytes::Separate(raw_input.into_iter()), respond);
        CancelOnDrop(self.engine.infer(origin.target(model_name, version), exchange))
    }
}

fn split<T: Default>(outcome: Result<T>) -> (T, Option<nereid_status::Error>) {
    outcome.map_or_else(|error| (T::default(), Some(error)), |value| (value, None))
}
