//! A worker's calls to other models, and to the engine's owner.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use nereid_engine::{CancelToken, DecodedRequest, Engine, FrontEndRequest, Model, RequestTarget, ResponseSink};
use nereid_status::{Error, Result};
use nereid_tensor::{Bytes, DataType};
use nereid_wire::{Request, Response, decode_elements};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::message::{CallResponse, PackedRequest, ToWorker, UntypedInput};
use crate::payload::Payload;
use crate::worker::{Mailbox, last_reply};

/// Those still under way are cancelled when it is dropped.
pub(crate) struct Calls<'a> {
    engine: &'a Weak<Engine>,
    mailbox: &'a Mailbox,
    /// `None` while a call is being made, since it may be answered before that returns.
    open: Arc<Mutex<HashMap<u64, Option<CancelToken>>>>,
}

impl<'a> Calls<'a> {
    pub(crate) fn new(engine: &'a Weak<Engine>, mailbox: &'a Mailbox) -> Self {
        Self { engine, mailbox, open: Arc::default() }
    }

    pub(crate) fn infer(
        &self,
        id: u64,
        target: RequestTarget,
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
        let response_sink: ResponseSink = Box::new(move |response, receipt| {
            let mut payload = Payload::default();
            let part = ToWorker::Reply { value: pack(&response, &mut payload), error: None, is_last: false };
            mailbox.post_with(id, part, payload, Some(receipt));
        });
        let (mailbox, open) = (self.mailbox.clone(), Arc::clone(&self.open));
        let reply = Box::new(move |outcome: Result<Response>| {
            open.lock().remove(&id);
            let mut payload = Payload::default();
            let last = last_reply(outcome.map(|response| pack(&response, &mut payload)));
            mailbox.post_with(id, last, payload, None);
        });
        self.open.lock().insert(id, None);
        let direct = DecodedRequest { request, response_sink: is_stream.then_some(response_sink), reply };
        let call = engine.infer(target, PartlyTyped { direct, untyped });
        self.open.lock().entry(id).and_modify(|slot| *slot = Some(call));
    }

    pub(crate) fn cancel(&self, id: u64) {
        let call = self.open.lock().remove(&id).flatten();
        call.iter().for_each(CancelToken::cancel);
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

impl Drop for Calls<'_> {
    fn drop(&mut self) {
        let open = std::mem::take(&mut *self.open.lock());
        open.values().flatten().for_each(CancelToken::cancel);
    }
}

fn pack(response: &Response, payload: &mut Payload) -> Value {
    json!(CallResponse::new(response, payload))
}

struct PartlyTyped {
    direct: DecodedRequest,
    untyped: Vec<UntypedInput>,
}

impl FrontEndRequest for PartlyTyped {
    fn size(&self) -> usize {
        self.direct.size() + self.untyped.iter().map(|input| input.json.len()).sum::<usize>()
    }

    fn decode(&mut self, model: &Model) -> Result<Request> {
        let mut request = self.direct.decode(model)?;
        for UntypedInput { name, shape, json } in self.untyped.drain(..) {
            // The engine refuses an unknown input by name, whatever its type.
            let planned = model.plan().inputs.iter().map(|it| &it.tensor).find(|it| *it.name == name);
            let tensor = decode_elements(&json, planned.map_or(DataType::Fp64, |it| it.datatype), shape.into());
            let tensor = tensor.map_err(|error| error.about(format!("input '{name}'")))?;
            request.inputs.push((name, tensor));
        }
        Ok(request)
    }

    fn response_sink(&mut self) -> Result<ResponseSink> {
        self.direct.response_sink()
    }

    fn reply(self, outcome: Result<Response>) {
        self.direct.reply(outcome);
    }
}
