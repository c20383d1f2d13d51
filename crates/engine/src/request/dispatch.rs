//! Takes a request from any front end to its model: finds the model or waits for it to load, decodes the request,
//! submits it and replies.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use compact_str::CompactString;
use nereid_status::{Error, ErrorCode, Result, contain_panic};
use nereid_wire::{Request, Response};
use parking_lot::Mutex;

use crate::activity::ActivityGuard;
use crate::models::catalog::RoutedVersion;
use crate::request::job::OVERHEAD_BYTES;
use crate::telemetry::trace::OpenTrace;
use crate::{
    CallerContext, CancelToken, Engine, FailureReason, LoadedModelVersion, PinnedModels, QueueMemoryReservation,
    ReplyCallback, RequestTrace, StepSpans, StreamedResponseCallback,
};

/// Above this size, a request is hashed or copied out of shared memory on the offload pool, as that outweighs the
/// hand-off.
const MAX_INLINE_BYTES: usize = 1 << 20;

/// How often one request may trigger a load. A model can be evicted between its load and that request, but hardly
/// several times in a row.
const MAX_LOADS_PER_REQUEST: usize = 3;

/// The `protocol` of a request that one model makes to another.
const INTERNAL_PROTOCOL: &str = "model";

/// The `protocol` of a request that an HTTP call makes.
pub const HTTP_PROTOCOL: &str = "http";

/// The model and version that a request is for, and where the request came from.
#[derive(Clone, Debug, Default)]
pub struct RequestTargetAndOrigin {
    pub model: String,
    /// The model version. With `None`, the model's traffic shares choose, or else it is the highest.
    pub version: Option<String>,
    /// Set on the requests of one call, so that all of them and their steps go to the same version of each model.
    pub traffic_draw: Option<f64>,
    /// The protocol that the request arrived by, which is recorded in its trace.
    pub protocol: &'static str,
    /// The `X-Request-Id` of the call that makes the request, if it came over a network.
    pub call_id: CompactString,
    /// The caller's W3C trace context.
    pub traceparent: Option<String>,
    pub tracestate: Option<String>,
}

impl RequestTargetAndOrigin {
    /// The target of an internal request, which one model makes to another. Such requests are still served while the
    /// engine drains.
    pub fn internal(model: String, version: Option<String>) -> Self {
        Self { model, version, protocol: INTERNAL_PROTOCOL, ..Self::default() }
    }
}

/// A request in its front end's own encoding, together with the means to reply to it. Its methods run on any thread.
pub trait FrontEndRequest: Send + 'static {
    /// The bytes of memory that the request holds until it is decoded.
    fn size(&self) -> usize;

    /// Whether decoding is slow enough to be moved off the thread that received the request.
    fn is_slow_to_decode(&self) -> bool {
        false
    }

    /// The models to use in place of the catalog's, if the request is a step of an ensemble that runs in parts.
    fn pinned_models(&self) -> Option<&PinnedModels> {
        None
    }

    /// The trace that the request joins, if it is a step of an ensemble.
    fn ensemble_spans(&self) -> Option<&StepSpans> {
        None
    }

    /// Decodes the request for `model`. It is called at most once.
    fn decode(&mut self, model: &LoadedModelVersion) -> Result<Request>;

    /// Returns the callback for streamed responses. It is called after decoding if the model is decoupled, and fails if
    /// this caller can take only one response.
    fn response_sink(&mut self) -> Result<StreamedResponseCallback>;

    /// Whether encoding this response is slow enough to be moved off the instance's thread.
    fn is_slow_to_reply(&self, _: &Response) -> bool {
        false
    }

    fn reply(self, outcome: Result<Response>);
}

/// A request that is already decoded, with its reply callbacks.
pub struct RequestWithCallbacks {
    pub request: Request,
    pub response_sink: Option<StreamedResponseCallback>,
    pub reply: ReplyCallback,
}

impl FrontEndRequest for RequestWithCallbacks {
    fn size(&self) -> usize {
        self.request.inputs.iter().map(|(_, tensor)| tensor.byte_size()).sum()
    }

    fn decode(&mut self, _: &LoadedModelVersion) -> Result<Request> {
        Ok(mem::take(&mut self.request))
    }

    fn response_sink(&mut self) -> Result<StreamedResponseCallback> {
        self.response_sink
            .take()
            .ok_or_else(|| Error::unsupported("the model is decoupled, but was called for one response"))
    }

    fn reply(self, outcome: Result<Response>) {
        (self.reply)(outcome);
    }
}

/// A request that has entered the engine and has not been decoded yet.
struct UndecodedRequest<E> {
    target: RequestTargetAndOrigin,
    front_end_request: E,
    arrived: Instant,
    cancel_token: CancelToken,
    /// Keeps a drain waiting for a client's request. `None` for an internal request.
    active: Option<ActivityGuard>,
}

impl Engine {
    /// Submits a request, and returns the handle that cancels it. The request is replied to exactly once, perhaps
    /// before this returns.
    pub fn infer(
        self: &Arc<Self>,
        target: RequestTargetAndOrigin,
        front_end_request: impl FrontEndRequest,
    ) -> CancelToken {
        let cancel_token = CancelToken::default();
        let active = (target.protocol != INTERNAL_PROTOCOL).then(|| self.client_requests.begin());
        let incoming = UndecodedRequest {
            target,
            front_end_request,
            arrived: Instant::now(),
            cancel_token: cancel_token.clone(),
            active,
        };
        if incoming.active.is_some() && self.is_draining.load(Relaxed) {
            self.reject(FailureReason::Closing.name(), incoming, Error::unavailable("the server is shutting down"));
        } else {
            self.find(incoming, MAX_LOADS_PER_REQUEST);
        }
        cancel_token
    }

    fn find<E: FrontEndRequest>(self: &Arc<Self>, incoming: UndecodedRequest<E>, loads_left: usize) {
        let RequestTargetAndOrigin { model, version, traffic_draw, .. } = &incoming.target;
        let found = match incoming.front_end_request.pinned_models() {
            Some(pinned) => {
                pinned.find(&self.catalog, model, version.as_deref(), *traffic_draw).map(|model| (model, None))
            }
            None => self.catalog.route(model, version.as_deref(), *traffic_draw),
        };
        match found {
            Ok(routed) => match self.reserve_for(&incoming, Arc::clone(&routed.0.plan().name)) {
                Ok(reservation) => self.decode(routed, incoming, reservation),
                Err(error) => self.fail(incoming, error),
            },
            Err(_) if self.loads_on_demand && loads_left > 0 && !self.catalog.is_serving(model) => {
                match self.reserve_for(&incoming, model.as_str().into()) {
                    Ok(reservation) => self.await_load(incoming, reservation, loads_left - 1),
                    Err(error) => self.fail(incoming, error),
                }
            }
            Err(error) => self.reject("unknown_model", incoming, error),
        }
    }

    /// Reserves queue budget for a request. This comes before decoding, so that a rejection costs little.
    fn reserve_for<E: FrontEndRequest>(
        &self,
        incoming: &UndecodedRequest<E>,
        model: Arc<str>,
    ) -> Result<QueueMemoryReservation> {
        let mut reservation = self.shared.queue_budget.new_reservation(Some(model), incoming.active.is_none());
        let size = incoming.front_end_request.size() + OVERHEAD_BYTES;
        self.resize_reservation(&mut reservation, size, size).map(|()| reservation)
    }

    fn await_load<E: FrontEndRequest>(
        self: &Arc<Self>,
        incoming: UndecodedRequest<E>,
        reservation: QueueMemoryReservation,
        loads_left: usize,
    ) {
        let engine = Arc::clone(self);
        let model = incoming.target.model.clone();
        let cancel_token = incoming.cancel_token.clone();
        let waiting = Mutex::new(Some((incoming, reservation)));
        // Both the end of the load and a cancellation call this. Only the first call has an effect.
        let resume = Arc::new(move |loaded: Option<Result<String>>| {
            let Some((incoming, reservation)) = waiting.lock().take() else { return };
            drop(reservation);
            match loaded {
                Some(Ok(_)) => engine.find(incoming, loads_left),
                Some(Err(error)) => engine.reject("unknown_model", incoming, error),
                None => engine.fail(incoming, Error::cancelled()),
            }
        });
        let on_cancel = Arc::downgrade(&resume);
        cancel_token.on_cancel(Box::new(move || {
            if let Some(resume) = on_cancel.upgrade() {
                resume(None);
            }
        }));
        self.control_plane.load_on_demand(&model, Box::new(move |loaded| resume(Some(loaded))));
    }

    fn reject<E: FrontEndRequest>(&self, reason: &str, incoming: UndecodedRequest<E>, error: Error) {
        self.count_refusal(reason);
        self.fail(incoming, error);
    }

    /// Fails a request that has reached no model.
    fn fail<E: FrontEndRequest>(&self, incoming: UndecodedRequest<E>, error: Error) {
        if incoming.active.is_some() {
            self.report_refusal(incoming.target, incoming.arrived, &error);
        }
        incoming.front_end_request.reply(Err(error));
    }

    /// Logs and keeps a client's inference request that was refused before it reached a model.
    pub fn report_refusal(&self, target: RequestTargetAndOrigin, arrived: Instant, error: &Error) {
        self.shared.report(&RequestTrace::refused(target, arrived, error));
    }

    /// Decodes a request and submits it. The `Arc` keeps `model` accepting, so the request is served even if the model
    /// has just been replaced.
    fn decode<E: FrontEndRequest>(
        &self,
        (mut model, split): RoutedVersion,
        incoming: UndecodedRequest<E>,
        reservation: QueueMemoryReservation,
    ) {
        let UndecodedRequest { target, mut front_end_request, arrived, cancel_token, active } = incoming;
        let plan = model.plan();
        let traffic_draw = target.traffic_draw;
        let mut trace = OpenTrace::begin(self, plan, target, arrived, front_end_request.ensemble_spans());
        // Requests and replies whose order matters must not overtake each other in the offload pool.
        let is_ordered = plan.preserve_ordering || plan.is_stateful;
        let is_slow =
            front_end_request.is_slow_to_decode() || (plan.caches && front_end_request.size() > MAX_INLINE_BYTES);
        let is_slow = is_slow && !plan.is_stateful;
        self.shared.offload.run_if(is_slow, move || {
            let mut response_sink = None;
            let request = contain_panic(|| {
                if is_slow && cancel_token.is_cancelled() {
                    return Err(Error::cancelled());
                }
                let request = front_end_request.decode(&model)?;
                response_sink = model.plan().is_decoupled.then(|| front_end_request.response_sink()).transpose()?;
                Ok(request)
            });
            if let Ok(Request { context, .. }) = &request {
                trace.set_request_id(&context.id);
                // A request's sequence is known only now.
                if let Some(split) = split {
                    model = split.follow_sequence(model, context);
                    trace.set_version(model.plan().version);
                }
            }
            let step_spans = (!model.plan().ensemble.steps.is_empty()).then(|| trace.step_spans()).flatten();
            let pinned_models = front_end_request.pinned_models().cloned();
            let shared = Arc::clone(&model.shared);
            let reply_token = cancel_token.clone();
            let responder = Box::new(move |mut outcome: Result<Response>| {
                if active.is_some() {
                    outcome = outcome.and_then(|response| shared.responses.admit(response));
                }
                trace.end(&outcome, &shared, active.is_some());
                let is_slow =
                    !is_ordered && outcome.as_ref().is_ok_and(|response| front_end_request.is_slow_to_reply(response));
                shared.offload.run_if(is_slow, move || {
                    // The response of a cancelled request is not encoded, since that would use response budget that
                    // others need.
                    front_end_request.reply(if is_slow && reply_token.is_cancelled() {
                        Err(Error::cancelled())
                    } else {
                        outcome
                    });
                    drop(active);
                });
            });
            let caller = CallerContext {
                responder,
                response_sink,
                cancel_token,
                step_spans,
                reservation: Some(reservation),
                shares_cancel_token: false,
                pinned_models,
                traffic_draw,
            };
            match request {
                Err(error) if error.code == ErrorCode::Cancelled => {
                    model.reject(FailureReason::Cancelled, error, caller)
                }
                Err(error) => model.reject(FailureReason::Invalid, error, caller),
                Ok(request)
                    if !is_ordered
                        && model.shared.regions.is_slow_to_read(&request.shared_inputs, MAX_INLINE_BYTES) =>
                {
                    Arc::clone(&model.shared).offload.run_if(true, move || model.submit(request, caller));
                }
                Ok(request) => model.submit(request, caller),
            }
        });
    }
}
