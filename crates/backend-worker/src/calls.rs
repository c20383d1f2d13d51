//! The server's side of the calls that a worker makes to other models and to the control plane.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use nereid_engine::{
    CancelToken, Engine, FrontEndRequest, LoadedModelVersion, RequestTargetAndOrigin, RequestWithCallbacks,
    StreamedResponseCallback,
};
use nereid_status::{Error, Result};
use nereid_tensor::{Bytes, DataType};
use nereid_wire::{Request, Response, decode_elements};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::message::{PackedInferResponse, PackedRequest, ToWorker, UntypedInput};
use crate::payload::OutgoingPayload;
use crate::worker::{OutgoingQueue, last_reply};

/// One worker's calls that are in progress. Dropping this cancels them.
pub(crate) struct PendingCallsFromWorker<'a> {
    engine: &'a Weak<Engine>,
    mailbox: &'a OutgoingQueue,
    /// Each call's cancel token, by id. It is `None` until `Engine::infer` returns, since the reply may come before
    /// that.
    open: Arc<Mutex<HashMap<u64, Option<CancelToken>>>>,
}

impl<'a> PendingCallsFromWorker<'a> {
    pub(crate) fn new(engine: &'a Weak<Engine>, mailbox: &'a OutgoingQueue) -> Self {
        Self { engine, mailbox, open: Arc::default() }
    }

    pub(crate) fn infer(
        &self,
        id: u64,
        target: RequestTargetAndOrigin,
        is_stream: bool,
        mut request: PackedRequest,
        payload: &Bytes,
    ) {
        let untyped = std::mem::take(&mut request.untyped);
        let (engine, request) = match self.engine().and_then(|engine| Ok((engine, request.unpack(payload)?))) {
            Ok(both) => both,
            Err(error) => return self.mailbox.reply(id, Err(error)),
        };
        let mailbox = self.mailbox.clone();
        let response_sink: StreamedResponseCallback = Box::new(move |response, receipt| {
            let mut payload = OutgoingPayload::default();
            let part = ToWorker::Reply { value: pack(&response, &mut payload), error: None, is_last: false };
            mailbox.post_with(id, part, payload, Some(receipt));
        });
        let mailbox = self.mailbox.clone();
        let open = Arc::clone(&self.open);
        let reply = Box::new(move |outcome: Result<Response>| {
            open.lock().remove(&id);
            let mut payload = OutgoingPayload::default();
            let last = last_reply(outcome.map(|response| pack(&response, &mut payload)));
            mailbox.post_with(id, last, payload, None);
        });
        self.open.lock().insert(id, None);
        let direct = RequestWithCallbacks { request, response_sink: is_stream.then_some(response_sink), reply };
        let call = engine.infer(target, RequestWithUntypedInputs { direct, untyped });
        self.open.lock().entry(id).and_modify(|slot| *slot = Some(call));
    }

    pub(crate) fn cancel(&self, id: u64) {
        let call = self.open.lock().remove(&id).flatten();
        if let Some(call) = call {
            call.cancel();
        }
    }

    pub(crate) fn ask(&self, id: u64, method: &str, arguments: &Value) {
        let mailbox = self.mailbox.clone();
        let answer = move |json: Result<String>| {
            mailbox.reply(id, json.map(|json| serde_json::from_str(&json).unwrap_or_default()));
        };
        match self.engine() {
            Ok(engine) => engine.control_plane.ask(method, arguments.to_string(), Box::new(answer)),
            Err(error) => answer(Err(error)),
        }
    }

    fn engine(&self) -> Result<Arc<Engine>> {
        self.engine.upgrade().ok_or_else(|| Error::unavailable("the server is closed"))
    }
}

impl Drop for PendingCallsFromWorker<'_> {
    fn drop(&mut self) {
        let open = std::mem::take(&mut *self.open.lock());
        open.values().flatten().for_each(CancelToken::cancel);
    }
}

fn pack(response: &Response, payload: &mut OutgoingPayload) -> Value {
    json!(PackedInferResponse::new(response, payload))
}

/// A request from a worker, some of whose inputs take their data type from the model that is called.
struct RequestWithUntypedInputs {
    direct: RequestWithCallbacks,
    untyped: Vec<UntypedInput>,
}

impl FrontEndRequest for RequestWithUntypedInputs {
    fn size(&self) -> usize {
        self.direct.size() + self.untyped.iter().map(|input| input.json.len()).sum::<usize>()
    }

    fn decode(&mut self, model: &LoadedModelVersion) -> Result<Request> {
        let mut request = self.direct.decode(model)?;
        for UntypedInput { name, shape, json } in self.untyped.drain(..) {
            // The engine refuses an unknown input by name, whatever its type.
            let configured = model.plan().inputs.iter().map(|it| &it.tensor).find(|it| *it.name == name);
            let tensor = decode_elements(&json, configured.map_or(DataType::Fp64, |it| it.datatype), shape.into());
            let tensor = tensor.map_err(|error| error.about(format!("input '{name}'")))?;
            request.inputs.push((name, tensor));
        }
        Ok(request)
    }

    fn response_sink(&mut self) -> Result<StreamedResponseCallback> {
        self.direct.response_sink()
    }

    fn reply(self, outcome: Result<Response>) {
        self.direct.reply(outcome);
    }
}
