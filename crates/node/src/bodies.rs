//! Inference requests and replies as bytes: HTTP bodies and WebSocket messages.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use napi::Env;
use napi_derive::napi;
use nereid_engine::{
    Engine, FrontEndRequest, MIN_COUNTED_RESPONSE_BYTES, Model, QueueReservation, RequestTarget, ResponseBudget,
    ResponseSink,
};
use nereid_status::{Error, Result, contain_panic};
use nereid_wire::{
    EncodedResponse, Limits, ReplyFormat, Request, Response, decode_request, encode_response, generate, predict,
};
use parking_lot::Mutex;

use crate::engine::SharedEngine;
use crate::failure::thrown;
use crate::handle::EngineHandle;
use crate::legacy::LegacyRequest;
use crate::replies::EncodedReply;
use crate::ticket::{ReplyChannel, Ticket};

// Each is some hundreds of microseconds of work, beside which a hand-off to another thread is cheap.
const MAX_INLINE_JSON_BYTES: usize = 128 << 10;
const MAX_INLINE_JSON_ELEMENTS: usize = 16 << 10;
/// About what a number takes as JSON, unless its type is narrow.
const JSON_BYTES_PER_ELEMENT: usize = 12;
const JSON_BYTES_PER_BYTE: usize = 4;

/// A request's body. Each chunk is copied as it is appended, and binary tensors are then slices of the copy.
#[napi]
pub struct Body {
    json: Vec<u8>,
    binary: Vec<u8>,
    /// From `Inference-Header-Content-Length`. Without it, the whole body is JSON.
    json_length: Option<usize>,
}

#[napi]
impl Body {
    #[napi(constructor, catch_unwind)]
    pub fn new(expected_length: f64, json_length: Option<f64>) -> Self {
        let (expected, json_length) = (expected_length as usize, json_length.map(|length| length as usize));
        let in_json = json_length.unwrap_or(expected).min(expected);
        // The length is only a claim, so failing to make room for it must not end the process.
        let [json, binary] = [in_json, expected - in_json].map(|size| {
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(size).unwrap_or_default();
            bytes
        });
        Self { json, binary, json_length }
    }

    #[napi(catch_unwind)]
    pub fn append(&mut self, chunk: &[u8]) {
        let room = self.json_length.map_or(usize::MAX, |length| length - self.json.len());
        let (json, binary) = chunk.split_at(room.min(chunk.len()));
        self.json.extend_from_slice(json);
        self.binary.extend_from_slice(binary);
    }

    /// Frees the memory now. The garbage collector does not know of it, and would be in no hurry.
    #[napi(catch_unwind)]
    pub fn discard(&mut self) {
        self.take();
    }
}

impl Body {
    fn take(&mut self) -> Self {
        Self { json: mem::take(&mut self.json), binary: mem::take(&mut self.binary), json_length: self.json_length }
    }

    fn decode_v2(self, model: &Model, limits: &Limits) -> Result<(Request, ReplyFormat)> {
        match self.json_length {
            Some(0) => Ok((model.raw_request(self.binary.into())?, ReplyFormat::all_binary())),
            Some(length) if length > self.json.len() => Err(Error::invalid(format!(
                "Inference-Header-Content-Length is {length}, but the whole body has {} bytes",
                self.json.len()
            ))),
            _ => decode_request(&self.json, self.binary.into(), limits),
        }
    }
}

/// As `nereid_wire::Envelope`.
#[napi(object, object_from_js = false)]
pub struct Envelope {
    pub id: Option<String>,
    pub model_name: Option<String>,
    pub model_version: Option<String>,
    pub traceparent: Option<String>,
    pub cancel: Option<String>,
    pub fault: Option<String>,
}

#[napi(catch_unwind)]
pub fn read_envelope(json: &[u8], max_depth: u32) -> Envelope {
    let nereid_wire::Envelope { id, model_name, model_version, traceparent, cancel, fault } =
        nereid_wire::Envelope::read(json, &Limits { max_depth: max_depth as usize, ..Limits::default() });
    Envelope { id, model_name, model_version, traceparent, cancel, fault: fault.map(|error| error.message) }
}

/// Counts a body that is being read towards the bounds on waiting requests.
#[napi]
pub struct BodyHold {
    engine: Weak<Engine>,
    hold: QueueReservation,
    is_revoked: Arc<AtomicBool>,
}

#[napi]
impl BodyHold {
    /// As `Engine::resize_reservation`. While the body `isArriving`, its room may be revoked, and this then fails.
    #[napi(catch_unwind)]
    pub fn resize(&mut self, env: &Env, bytes: f64, expected: f64, is_arriving: bool) -> napi::Result<()> {
        let Some(engine) = self.engine.upgrade() else { return Ok(()) };
        if is_arriving {
            let is_revoked = Arc::clone(&self.is_revoked);
            self.hold.begin_upload(Box::new(move || is_revoked.store(true, Relaxed)));
        } else {
            self.hold.end_upload().map_err(thrown(env))?;
        }
        engine.resize_reservation(&mut self.hold, bytes as usize, expected as usize).map_err(thrown(env))
    }

    #[napi(catch_unwind)]
    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Relaxed)
    }

    /// Call it when the body is submitted or dropped.
    #[napi(catch_unwind)]
    pub fn release(&mut self) {
        self.hold = self.hold.sibling();
    }
}

#[napi(object)]
pub struct Destination {
    pub model: String,
    pub version: Option<String>,
    /// The form of the body and its reply.
    #[napi(ts_type = "'infer' | 'websocket' | 'generate' | 'generate_stream' | 'predict'")]
    pub dialect: String,
    pub traceparent: Option<String>,
    /// From `beginSession`.
    pub session: Option<f64>,
    /// Makes it a request of the old API, whose body has no JSON.
    pub legacy: Option<LegacyRequest>,
}

#[napi]
impl EngineHandle {
    /// As `nereid_wire::Limits::check_tree`.
    #[napi(catch_unwind)]
    pub fn check_json(&self, env: &Env, json: &[u8]) -> napi::Result<()> {
        self.engine().and_then(|engine| engine.shared.limits.check_tree(json)).map_err(thrown(env))
    }

    #[napi(catch_unwind)]
    pub fn hold_body(&self, env: &Env, model: Option<String>) -> napi::Result<BodyHold> {
        let engine = self.engine().map_err(thrown(env))?;
        Ok(BodyHold {
            engine: Arc::downgrade(engine),
            hold: engine.new_reservation(model.as_deref()),
            is_revoked: Arc::default(),
        })
    }

    /// The bytes of the responses that their callers have yet to read.
    #[napi(catch_unwind)]
    pub fn unread_bytes(&self) -> f64 {
        self.engine().map_or(0, |engine| engine.shared.responses.used_bytes()) as f64
    }

    /// As `ResponseBudget::is_contended`.
    #[napi(catch_unwind)]
    pub fn is_response_room_needed(&self) -> bool {
        self.engine().is_ok_and(|engine| engine.shared.responses.is_contended())
    }

    /// As `Engine::waiting_for`.
    #[napi(catch_unwind)]
    pub fn waiting_for(&self, model: String) -> f64 {
        self.engine().map_or(0, |engine| engine.waiting_for(&model)) as f64
    }

    /// Takes the body's contents. The ticket's value and parts are `EncodedReply`s. It may not run until `flush`.
    #[napi(catch_unwind)]
    pub fn submit_body(&mut self, to: Destination, body: &mut Body) -> Ticket<EncodedReply, EncodedReply> {
        let (body, Destination { model, version, dialect, traceparent, session, legacy }) = (body.take(), to);
        let mut wakeups = mem::take(&mut self.wakeups);
        let start = |engine: &Arc<SharedEngine>, reply| {
            let protocol = if dialect == "websocket" { "websocket" } else { "http" };
            let target = RequestTarget { model, version, protocol, traceparent };
            if let Some(legacy) = legacy {
                return Ok(Some(engine.infer(target, legacy.exchange(body.binary.into(), reply)?)));
            }
            let (limits, responses) = (engine.shared.limits, Arc::clone(&engine.shared.responses));
            let session = session.map(|session| session as u64);
            let exchange =
                BodyExchange { body, dialect, session, limits, responses, encoding: None, only: None, reply };
            Ok(Some(engine.infer(target, exchange)))
        };
        let ticket = wakeups.defer(|| self.begin(start));
        self.wakeups = wakeups;
        ticket
    }

    /// As `submitBody`, for a body that came in one piece. It is copied before this returns.
    #[napi(catch_unwind)]
    pub fn submit_bytes(
        &mut self,
        to: Destination,
        bytes: &[u8],
        json_length: Option<f64>,
    ) -> Ticket<EncodedReply, EncodedReply> {
        let mut body = Body::new(bytes.len() as f64, json_length);
        body.append(bytes);
        self.submit_body(to, &mut body)
    }

    /// Tells the models of the bodies that have been submitted.
    #[napi(catch_unwind)]
    pub fn flush(&mut self) {
        self.wakeups.send();
    }
}

struct BodyExchange {
    body: Body,
    dialect: String,
    session: Option<u64>,
    limits: Limits,
    responses: Arc<ResponseBudget>,
    /// Known once the body is decoded.
    encoding: Option<Encoding>,
    /// Where `generate` keeps a decoupled model's response.
    only: Option<Arc<Mutex<Option<Response>>>>,
    reply: ReplyChannel<EncodedReply, EncodedReply>,
}

#[derive(Clone)]
enum Encoding {
    V2(ReplyFormat),
    Generate { id: String, as_event: bool },
    Predict(predict::Layout),
}

impl Encoding {
    /// How many elements are printed as text.
    fn json_elements(&self, response: &Response) -> usize {
        match self {
            Self::V2(format) => format.json_elements(response),
            _ => ReplyFormat::default().json_elements(response),
        }
    }

    /// A large JSON needs room among the unread responses before it is made, and counts until it is released.
    fn reply(&self, response: &Response, responses: &Arc<ResponseBudget>) -> Result<EncodedReply> {
        let mut _room = None;
        if response.byte_size() >= MIN_COUNTED_RESPONSE_BYTES {
            let estimate = JSON_BYTES_PER_ELEMENT * self.json_elements(response);
            _room = Some(responses.reserve(estimate.min(JSON_BYTES_PER_BYTE * response.byte_size()))?);
        }
        Ok(EncodedReply::new(self.encode(response)?, |json| responses.count(json.len()).attach(json.into())))
    }

    fn encode(&self, response: &Response) -> Result<EncodedResponse> {
        let json = match self {
            Self::V2(format) => return encode_response(response, format),
            Self::Generate { id, as_event: false } => generate::encode(response, id)?,
            // Events have no end marker.
            Self::Generate { .. } if response.is_empty() => Vec::new(),
            Self::Generate { id, as_event: true } => {
                [b"data: ", &generate::encode(response, id)?[..], b"\n\n"].concat()
            }
            Self::Predict(layout) => predict::encode(response, *layout)?,
        };
        Ok(EncodedResponse { json, binary: Vec::new() })
    }
}

impl FrontEndRequest for BodyExchange {
    fn size(&self) -> usize {
        self.body.json.len() + self.body.binary.len()
    }

    fn is_slow_to_decode(&self) -> bool {
        self.body.json.len() > MAX_INLINE_JSON_BYTES
    }

    fn decode(&mut self, model: &Model) -> Result<Request> {
        let (body, limits) = (self.body.take(), &self.limits);
        let (mut request, encoding) = match &*self.dialect {
            "generate" | "generate_stream" => {
                let request = generate::decode(&body.json, &model.plan().expected_inputs(), limits)?;
                let encoding =
                    Encoding::Generate { id: request.context.id.clone(), as_event: self.dialect != "generate" };
                (request, encoding)
            }
            "predict" => {
                let (request, layout) = predict::decode(&body.json, &model.plan().expected_inputs(), limits)?;
                (request, Encoding::Predict(layout))
            }
            dialect => {
                let (request, mut format) = body.decode_v2(model, limits)?;
                format.is_final = dialect == "websocket";
                (request, Encoding::V2(format))
            }
        };
        (self.encoding, request.context.session) = (Some(encoding), self.session);
        Ok(request)
    }

    fn response_sink(&mut self) -> Result<ResponseSink> {
        let reply = self.reply.clone();
        let encoding = match self.encoding.clone() {
            Some(Encoding::V2(mut format)) if format.is_final => {
                format.is_final = false;
                Encoding::V2(format)
            }
            Some(encoding @ Encoding::Generate { as_event: true, .. }) => encoding,
            Some(Encoding::Generate { .. }) => {
                let only = Arc::clone(self.only.insert(Arc::default()));
                let keep = move |response, _| only.lock().replace(response).map(|_| reply.clone().send(Err(not_one())));
                return Ok(Box::new(move |response, receipt| keep(response, receipt).unwrap_or_default()));
            }
            _ => {
                let problem = "HTTP end point doesn't support models with decoupled transaction policy";
                return Err(Error::unsupported(format!(
                    "{problem}; use generate_stream, the WebSocket or a gRPC stream"
                )));
            }
        };
        let responses = Arc::clone(&self.responses);
        Ok(Box::new(move |response, receipt| {
            reply.send_part(contain_panic(|| encoding.reply(&response, &responses)), Some(receipt));
        }))
    }

    fn is_slow_to_reply(&self, response: &Response) -> bool {
        self.encoding.as_ref().is_some_and(|encoding| encoding.json_elements(response) > MAX_INLINE_JSON_ELEMENTS)
    }

    fn reply(self, outcome: Result<Response>) {
        let outcome = outcome.and_then(|last| match self.only.map(|only| (only.lock().take(), last.is_empty())) {
            None | Some((None, false)) => Ok(last),
            Some((Some(only), true)) => Ok(only),
            Some(_) => Err(not_one()),
        });
        let encode =
            |response| self.encoding.expect("a request that ran was decoded").reply(&response, &self.responses);
        self.reply.send(contain_panic(|| outcome.and_then(encode)));
    }
}

fn not_one() -> Error {
    Error::internal("generate expects model to produce exactly 1 response; use generate_stream")
}
