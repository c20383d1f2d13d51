//! Inference requests and replies as bytes: HTTP bodies and WebSocket messages.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use napi::Env;
use napi_derive::napi;
use nereid_engine::{
    Engine, EngineShared, FrontEndRequest, LoadedModelVersion, MIN_COUNTED_RESPONSE_BYTES, QueueMemoryReservation,
    RequestTargetAndOrigin, StreamedResponseCallback,
};
use nereid_status::{Result, contain_panic};
use nereid_wire::{
    BodyFormat, DecoupledResponseMode, ForwardedHeaders, Request, RequestBody, RequestSizeLimits, Response,
    ResponseEncoder, SingleResponseCollector,
};
use parking_lot::Mutex;

use crate::engine::EngineWithSharedState;
use crate::failure::thrown;
use crate::handle::EngineHandle;
use crate::legacy::LegacyRequestHeaders;
use crate::replies::{AnswerTiming, PackedReply, pack};
use crate::ticket::{AsyncCallTicket, TicketResultSender};

/// A request body that is arriving in chunks, each of which is copied as it is appended.
#[napi]
pub struct IncomingBody(pub(crate) RequestBody);

#[napi]
impl IncomingBody {
    /// `jsonLength` is from `Inference-Header-Content-Length`. Without it, the whole body is JSON.
    #[napi(constructor, catch_unwind)]
    pub fn new(expected_length: f64, json_length: Option<f64>) -> Self {
        Self(RequestBody::new(expected_length as usize, json_length.map(|length| length as usize)))
    }

    #[napi(catch_unwind)]
    pub fn append(&mut self, chunk: &[u8]) {
        self.0.append(chunk);
    }

    /// Frees the memory now. The garbage collector does not know its size, and would be in no hurry.
    #[napi(catch_unwind)]
    pub fn discard(&mut self) {
        self.0.take();
    }
}

/// The members of a WebSocket message that say where it goes. `fault` says why they could not be read.
#[napi(object, object_from_js = false)]
pub struct WebSocketRoutingFields {
    pub id: Option<String>,
    pub model_name: Option<String>,
    pub model_version: Option<String>,
    pub traceparent: Option<String>,
    pub cancel: Option<String>,
    pub fault: Option<String>,
}

/// Reads a WebSocket message's routing members, without decoding its tensors.
#[napi(catch_unwind)]
pub fn read_envelope(json: &[u8], max_depth: u32) -> WebSocketRoutingFields {
    let nereid_wire::WebSocketRoutingFields { id, model_name, model_version, traceparent, cancel, fault } =
        nereid_wire::WebSocketRoutingFields::read(
            json,
            &RequestSizeLimits { max_depth: max_depth as usize, ..RequestSizeLimits::default() },
        );
    WebSocketRoutingFields {
        id,
        model_name,
        model_version,
        traceparent,
        cancel,
        fault: fault.map(|error| error.to_string()),
    }
}

/// The queue budget that is reserved for a body while it is being read.
#[napi]
pub struct BodyReservation {
    engine: Weak<Engine>,
    reservation: QueueMemoryReservation,
    is_revoked: Arc<AtomicBool>,
}

#[napi]
impl BodyReservation {
    /// Reserves `bytes` of a body that will have `expected`, or throws if the queues are full. While the body
    /// `isArriving`, a stalled sender's reservation may be revoked, after which this throws too.
    #[napi(catch_unwind)]
    pub fn resize(&mut self, env: &Env, bytes: f64, expected: f64, is_arriving: bool) -> napi::Result<()> {
        let Some(engine) = self.engine.upgrade() else { return Ok(()) };
        if is_arriving {
            let is_revoked = Arc::clone(&self.is_revoked);
            self.reservation.begin_upload(Box::new(move || is_revoked.store(true, Relaxed)));
        } else {
            self.reservation.end_upload().map_err(thrown(env))?;
        }
        engine.resize_reservation(&mut self.reservation, bytes as usize, expected as usize).map_err(thrown(env))
    }

    #[napi(catch_unwind)]
    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Relaxed)
    }

    /// Gives the budget back. Call it when the body is submitted or dropped.
    #[napi(catch_unwind)]
    pub fn release(&mut self) {
        self.reservation = self.reservation.sibling();
    }
}

/// What an encoded request may have besides its model, its dialect and its body.
#[napi(object)]
#[derive(Default)]
pub struct EncodedRequestOptions {
    pub version: Option<String>,
    pub traceparent: Option<String>,
    pub tracestate: Option<String>,
    /// The connection's id from `beginSession`, if its sequences end with it.
    pub session: Option<f64>,
    /// The request's headers. Set only if some may be forwarded.
    pub headers: Option<Vec<(String, String)>>,
    /// Set for a request of the old API, whose body has no JSON.
    pub legacy: Option<LegacyRequestHeaders>,
}

#[napi]
impl EngineHandle {
    /// Throws if the JSON is too deep or has too many members to be parsed safely.
    #[napi(catch_unwind)]
    pub fn check_json(&self, env: &Env, json: &[u8]) -> napi::Result<()> {
        self.engine().and_then(|engine| engine.shared.limits.check_tree(json)).map_err(thrown(env))
    }

    /// Makes an empty reservation for a body, against the budget of `model` if that is known yet.
    #[napi(catch_unwind)]
    pub fn reserve_body(&self, env: &Env, model: Option<String>) -> napi::Result<BodyReservation> {
        let engine = self.engine().map_err(thrown(env))?;
        Ok(BodyReservation {
            engine: Arc::downgrade(engine),
            reservation: engine.new_reservation(model.as_deref()),
            is_revoked: Arc::default(),
        })
    }

    /// The bytes of the responses that their callers have yet to read.
    #[napi(catch_unwind)]
    pub fn unread_bytes(&self) -> f64 {
        self.engine().map_or(0, |engine| engine.shared.responses.used_bytes()) as f64
    }

    /// Whether the budget for unread responses is running short, so that stalled readers should be dropped.
    #[napi(catch_unwind)]
    pub fn is_response_budget_contended(&self) -> bool {
        self.engine().is_ok_and(|engine| engine.shared.responses.is_contended())
    }

    /// How many requests are waiting for `model`.
    #[napi(catch_unwind)]
    pub fn waiting_for(&self, model: String) -> f64 {
        self.engine().map_or(0, |engine| engine.waiting_for(&model)) as f64
    }

    /// Submits a request, taking the body's contents. Its model may not be woken until `flush`. The default
    /// `dialect` is `infer`.
    #[napi(catch_unwind)]
    pub fn submit_body(
        &mut self,
        model: String,
        dialect: Option<String>,
        call_id: String,
        options: Option<EncodedRequestOptions>,
        body: &mut IncomingBody,
    ) -> AsyncCallTicket<PackedReply, PackedReply> {
        let EncodedRequestOptions { version, traceparent, tracestate, session, headers, legacy } =
            options.unwrap_or_default();
        let body = body.0.take();
        let dialect = dialect.as_deref().map_or(BodyFormat::Infer, BodyFormat::named);
        let mut wakeups = mem::take(&mut self.wakeups);
        let start = |engine: &Arc<EngineWithSharedState>, reply| {
            let target = RequestTargetAndOrigin {
                model,
                version,
                traffic_draw: None,
                protocol: dialect.protocol(),
                call_id: call_id.into(),
                traceparent,
                tracestate,
            };
            if let Some(legacy) = legacy {
                return Ok(Some(engine.infer(target, legacy.exchange(body.into_binary(), reply)?)));
            }
            let shared = Arc::clone(&engine.shared);
            let session = session.map(|session| session as u64);
            let pairs = headers.iter().flatten().map(|(name, value)| (name.as_str(), value.as_bytes()));
            let headers = engine.shared.http_header_pattern.select(pairs);
            let exchange =
                BodyRequestAdapter { body, dialect, session, headers, shared, encoder: None, single: None, reply };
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
        model: String,
        dialect: Option<String>,
        call_id: String,
        options: Option<EncodedRequestOptions>,
        bytes: &[u8],
        json_length: Option<f64>,
    ) -> AsyncCallTicket<PackedReply, PackedReply> {
        let mut body = IncomingBody::new(bytes.len() as f64, json_length);
        body.append(bytes);
        self.submit_body(model, dialect, call_id, options, &mut body)
    }

    /// Wakes the models for which bodies have been submitted.
    #[napi(catch_unwind)]
    pub fn flush(&mut self) {
        self.wakeups.send();
    }
}

/// One encoded request, from its body to the JavaScript values of its responses.
struct BodyRequestAdapter {
    body: RequestBody,
    dialect: BodyFormat,
    session: Option<u64>,
    headers: ForwardedHeaders,
    shared: Arc<EngineShared>,
    /// Set once the body is decoded.
    encoder: Option<ResponseEncoder>,
    /// Set if the model is decoupled and the dialect takes only one response.
    single: Option<Arc<Mutex<SingleResponseCollector>>>,
    reply: TicketResultSender<PackedReply, PackedReply>,
}

impl FrontEndRequest for BodyRequestAdapter {
    fn size(&self) -> usize {
        self.body.byte_size()
    }

    fn is_slow_to_decode(&self) -> bool {
        self.body.is_slow_to_decode()
    }

    fn decode(&mut self, model: &LoadedModelVersion) -> Result<Request> {
        let (mut request, encoder) = self.body.take().decode(self.dialect, model, &self.shared.limits)?;
        request.context.session = self.session;
        mem::take(&mut self.headers).add_to(&mut request.context)?;
        self.encoder = Some(encoder);
        Ok(request)
    }

    fn response_sink(&mut self) -> Result<StreamedResponseCallback> {
        let reply = self.reply.clone();
        Ok(match self.encoder.as_ref().expect("a request is decoded before it streams").streaming()? {
            DecoupledResponseMode::EachResponse(encoder) => {
                let shared = Arc::clone(&self.shared);
                Box::new(move |response, receipt| {
                    reply.send_part(contain_panic(|| encode(&encoder, &response, &shared)), Some(receipt));
                })
            }
            DecoupledResponseMode::SingleResponse => {
                let single = Arc::clone(self.single.insert(Arc::default()));
                Box::new(move |response, _| {
                    if let Err(error) = single.lock().keep(response) {
                        reply.clone().send(Err(error));
                    }
                })
            }
        })
    }

    fn is_slow_to_reply(&self, response: &Response) -> bool {
        self.encoder.as_ref().is_some_and(|encoder| encoder.is_slow_to_encode(response))
    }

    fn reply(self, outcome: Result<Response>) {
        let outcome = match self.single {
            Some(single) => outcome.and_then(|last| single.lock().finish(last)),
            None => outcome,
        };
        let encode = |response| encode(&self.encoder.expect("a request that ran was decoded"), &response, &self.shared);
        self.reply.send(contain_panic(|| outcome.and_then(encode)));
    }
}

/// Encodes a response. A large one reserves response budget for its JSON first, and holds it until it is released.
fn encode(encoder: &ResponseEncoder, response: &Response, shared: &EngineShared) -> Result<PackedReply> {
    let budget = &shared.responses;
    let is_large = response.byte_size() >= MIN_COUNTED_RESPONSE_BYTES;
    let _reservation = is_large.then(|| budget.reserve(encoder.estimate_json_bytes(response))).transpose()?;
    let share = |json: Vec<u8>| budget.count(json.len()).attach(json.into());
    let stages = response.queue_and_compute();
    let needs_answer = shared.request_log.is_on() || !encoder.names_version();
    let answer = needs_answer.then(|| AnswerTiming::new(response.model_version, stages));
    Ok(pack(encoder.encode(response)?, stages, answer, None, share))
}
