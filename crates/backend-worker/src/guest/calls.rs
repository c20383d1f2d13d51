//! An isolated model's calls to other models, which are forwarded to the server.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nereid_engine::{
    CancelToken, ReplyCallback, RequestTargetAndOrigin, RequestWithCallbacks, StreamedResponseCallback,
};
use nereid_status::{Error, Result};
use nereid_tensor::Bytes;
use nereid_wire::Response;
use parking_lot::Mutex;
use serde_json::Value;

use super::ServerConnection;
use crate::UntypedInput;
use crate::message::{FromWorker, PackedError, PackedInferResponse, PackedRequest};
use crate::payload::OutgoingPayload;

#[derive(Default)]
pub(super) struct PendingCallsToServer {
    last_id: AtomicU64,
    open: Mutex<HashMap<u64, (Option<StreamedResponseCallback>, ReplyCallback)>>,
}

impl PendingCallsToServer {
    /// Passes a reply to the call that awaits it. Only the socket's reader thread calls this, so it is safe to take the
    /// call out of the map meanwhile.
    pub(super) fn deliver(&self, id: u64, value: Value, error: Option<PackedError>, is_last: bool, payload: &Bytes) {
        let Some((mut response_sink, reply)) = self.open.lock().remove(&id) else { return };
        match (error.map_or_else(|| unpack(value, payload), |error| Err(error.into())), &mut response_sink) {
            (Ok(response), Some(send)) if !is_last => {
                send(response, Arc::new(()));
                self.open.lock().insert(id, (response_sink, reply));
            }
            (outcome, _) => reply(outcome),
        }
    }
}

impl ServerConnection {
    /// Calls another model, as `Engine::infer` does. The server gives the `untyped` inputs the data types of that
    /// model.
    pub fn infer(
        self: &Arc<Self>,
        target: RequestTargetAndOrigin,
        exchange: RequestWithCallbacks,
        untyped: Vec<UntypedInput>,
    ) -> CancelToken {
        let RequestWithCallbacks { request, response_sink, reply } = exchange;
        let RequestTargetAndOrigin { model, version, traceparent, .. } = target;
        let id = self.calls.last_id.fetch_add(1, Relaxed);
        let is_stream = response_sink.is_some();
        let mut payload = OutgoingPayload::default();
        let request = Box::new(PackedRequest::of_call(request, untyped, &mut payload));
        self.calls.open.lock().insert(id, (response_sink, reply));
        if let Err(error) =
            self.send(&FromWorker::Infer { id, model, version, traceparent, is_stream, request }, &payload)
        {
            let unsent = self.calls.open.lock().remove(&id);
            if let Some((_, reply)) = unsent {
                reply(Err(error));
            }
        }
        let call = CancelToken::default();
        let server = Arc::clone(self);
        call.on_cancel(Box::new(move || server.notify(&FromWorker::Cancel { id })));
        call
    }
}

fn unpack(value: Value, payload: &Bytes) -> Result<Response> {
    serde_json::from_value::<PackedInferResponse>(value)
        .map_err(|error| Error::internal(error.to_string()))?
        .unpack(payload)
}
